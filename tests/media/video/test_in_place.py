"""Videos in seekable file objects, which are read only where they are needed."""

import gzip
import io
import logging
import os
import signal
import tarfile
import threading

import fsspec
import numpy as np
import pytest

import pyvlpre
from pyvlpre import MediaError, Preprocessor, probe, read_frames
from pyvlpre.media import in_place as reading_in_place
from pyvlpre.media.video.reading import open_video
from pyvlpre.runtime import cancellation
from tests.media import field
from tests.support.clips import X265, awkward_clips, joined, looped, write_clip
from tests.support.helpers import assert_same, noise
from tests.support.servers import files_served

PRE = Preprocessor("internvl2")
needs_a_table = pytest.mark.newer_pyav


def outcome(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except MediaError as error:
        return str(error).partition(": ")[2]


def assert_as_from_its_path(path):
    """Returns whether its own table served."""
    with path.open("rb") as file:
        info = outcome(probe, path)
        assert outcome(probe, file) == info, path.name
        if isinstance(info, str):
            return False
        count = info.num_frames
        for indices in (range(count), [count - 1], [count // 2, count // 3]):
            expected = read_frames(path, indices)
            assert_same(read_frames(file, indices), expected, path.name)
        for options in ({"indices": range(count)}, {"num_frames": 5, "snap": "keyframe"}):
            assert PRE.estimate_video(file, **options) == PRE.estimate_video(path, **options)
        packets = open_video(file).packets
        assert file.tell() == 0
    return bool(packets and packets.is_from_table)


@needs_a_table
@pytest.mark.slow
def test_awkward_files(in_place, tmp_path):
    clips = awkward_clips(tmp_path)
    open_groups = {"x265-params": f"{X265}:open-gop=1"}
    clips["open.mp4"] = write_clip(tmp_path / "open.mp4", "libx265", encoder=open_groups)
    clips["trimmed.mp4"] = write_clip(tmp_path / "trimmed.mp4", ticks=range(-30, 30))
    by_table = {name for name, path in clips.items() if assert_as_from_its_path(path)}
    expected = {it for it in clips if it.endswith((".mp4", ".mov"))}
    assert by_table == expected - {"mjpeg.mov", "odd change.mp4"}


@pytest.mark.slow
def test_the_fields_files(in_place, tmp_path):
    for name in field.build_videos(tmp_path):
        assert_as_from_its_path(tmp_path / name)


@needs_a_table
def test_a_table_that_proves_wrong_in_a_later_group(in_place, tmp_path, caplog):
    def flag(packets):
        packets[40].is_keyframe = True
        return packets

    encoder = {"x264-params": "bframes=0:scenecut=0"}
    path = write_clip(tmp_path / "clip.mp4", ticks=range(60), encoder=encoder, edit=flag)
    caplog.set_level(logging.DEBUG, "pyvlpre")
    with path.open("rb") as file:
        batch = PRE.video(file, indices=[42])
    assert "since its table proved wrong" in caplog.text
    assert batch.decoder == "pyav"
    assert_same(batch.pixel_values, PRE.video(path, indices=[42]).pixel_values)


@needs_a_table
def test_a_table_that_lacks_the_order_of_later_frames(in_place, tmp_path, caplog):
    kinds = ("bframes=0:scenecut=0", "bframes=3:b-adapt=0:scenecut=0")
    parts = [write_clip(tmp_path / f"{it}.h264", encoder={"x264-params": it}) for it in kinds]
    path = joined(parts, tmp_path / "clip.mp4")
    with path.open("rb") as file:
        for number in (41, 53):
            assert_same(read_frames(file, [number]), read_frames(path, [number]))
        caplog.set_level(logging.DEBUG, "pyvlpre")
        assert len(list(PRE.stream(file, fps=5, window=0.4))) == 8
    assert caplog.text.count("since its table proved wrong") == 1


@pytest.fixture(scope="module")
def ten_seconds(tmp_path_factory):
    """Of about 1.3 Mbit/s."""
    path = tmp_path_factory.mktemp("in_place") / "clip.mp4"
    options = {"size": (160, 96), "group": 250, "draw": lambda n, *size: noise(*size, n) // 2}
    return write_clip(path, ticks=range(250), encoder={"b": "1300k"}, **options)


@needs_a_table
@pytest.mark.slow
@pytest.mark.parametrize("flags", ["0", "faststart"])
def test_ten_seconds_of_24_minutes(served, ten_seconds, tmp_path, flags):
    path = looped(ten_seconds, str(tmp_path / "long.mp4"), 144, options={"movflags": flags})
    options = {"start": 705, "end": 715, "num_frames": 8}
    with fsspec.open(f"{served.url}/long.mp4") as file:
        batch = PRE.video(file, **options)
    assert len(served.requests) <= 20
    assert sum(size for _, size in served.requests) < 0.04 * os.path.getsize(path)  # noqa: PTH202
    expected = PRE.video(path, **options)
    assert (batch.frame_indices, batch.timestamps) == (expected.frame_indices, expected.timestamps)
    assert_same(batch.pixel_values, expected.pixel_values)
    os.remove(path)  # noqa: PTH107


def test_a_scan_keeps_little(in_place, ten_seconds, tmp_path, monkeypatch):
    monkeypatch.setattr(reading_in_place, "_MOST_READ", 1 << 17)
    monkeypatch.setattr(reading_in_place, "_MOST_KEPT", 1 << 18)
    path = looped(ten_seconds, str(tmp_path / "long.mkv"), 2)
    with open(path, "rb") as file:  # noqa: PTH123
        index = open_video(file)
        assert_same(read_frames(file, [499, 3]), read_frames(path, [499, 3]))
    assert index.num_frames == 500
    assert 0 < sum(map(len, index.source.shared._chunks.values())) <= 1 << 18


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["short", "dropped"])
@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.ts", "clip.avi"])
def test_a_failed_read_is_never_a_shorter_video(in_place, served, monkeypatch, name, fault):
    """Each request fails in its turn, and all those after it would succeed."""
    monkeypatch.setattr(reading_in_place, "_LEAST_READ", 1 << 14)
    write_clip(served.folder / name, draw=lambda n, *size: noise(*size, n))
    for on_damage in ("raise", "skip"):
        for turn in range(1, 99):
            served.requests.clear()
            served.fault = lambda *_, turn=turn: fault * (len(served.requests) == turn + 1)
            with fsspec.open(f"{served.url}/{name}?signature=SECRET") as file:
                found = outcome(read_frames, file, [39, 0], on_damage=on_damage)
            if len(served.requests) <= turn + 1:
                break
            assert found.startswith("cannot read bytes")
            assert "SECRET" not in found
        assert (turn > 2, len(found)) == (True, 2)


def test_a_small_file_that_comes_short(served):
    write_clip(served.folder / "clip.ts")
    with fsspec.open(f"{served.url}/clip.ts") as file:
        served.fault = lambda *_: "short"
        with pytest.raises(MediaError, match=r"/clip\.ts: only [\d,]+ of its [\d,]+ bytes came"):
            probe(file)


def test_files_that_cannot_be_read_in_place_are_read_whole(in_place, tmp_path):
    data = write_clip(tmp_path / "clip.mp4").read_bytes()
    with files_served(tmp_path) as address, fsspec.open(f"{address}/clip.mp4") as without_ranges:
        for file in (without_ranges, gzip.open(io.BytesIO(gzip.compress(data)))):  # noqa: SIM115
            assert open_video(file).source.content == data


def test_videos_takes_files_that_share_a_position(in_place, tmp_path):
    paths = [write_clip(tmp_path / f"{n}.mp4", ticks=range(20 + n)) for n in range(4)]
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for path in paths:
            archive.add(path, path.name)
    expected = np.stack([PRE.video(it, num_frames=2).pixel_values for it in paths])
    with tarfile.open(tmp_path / "all.tar") as archive, paths[0].open("rb") as twice:
        members = [archive.extractfile(it.name) for it in paths]
        for files, wanted in ((members, expected), ([twice] * 4, expected[[0] * 4])):
            assert_same(
                np.stack([it.pixel_values for it in PRE.videos(files, num_frames=2)]), wanted
            )

    def closing():
        for path in paths:
            with path.open("rb") as file:
                yield file

    for ahead in (None, 1 << 30):
        batches = PRE.videos(closing(), num_frames=2, max_bytes_ahead=ahead)
        assert_same(np.stack([it.pixel_values for it in batches]), expected)


def test_ctrl_c_during_a_read(in_place, tmp_path, monkeypatch):
    monkeypatch.setattr(reading_in_place, "_LEAST_READ", 1 << 14)
    path, released = (
        write_clip(tmp_path / "clip.ts", draw=lambda n, *size: noise(*size, n)),
        threading.Event(),
    )

    class Interrupted(io.FileIO):
        def read(self, size):
            if self.tell() == 1 << 16:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                released.wait(30)
            return super().read(size)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job may ignore it
    try:
        with Interrupted(path) as file, pytest.raises(KeyboardInterrupt):
            pyvlpre.probe(file)
    finally:
        released.set()
        signal.signal(signal.SIGINT, before)


def test_a_stop_does_not_wait_for_a_stalled_read():
    stop, released = cancellation.Stop(), threading.Event()

    def fetch(start, end):
        stop.set()
        assert released.wait(30)
        return bytes(end - start)

    file = reading_in_place.SharedFile("clip", 9, fetch)
    cancellation.obey(stop)
    try:
        assert file.chunk_at(0) == (0, b"")
    finally:
        cancellation.obey()
        released.set()
    assert file.chunk_at(0) == (0, bytes(9))
