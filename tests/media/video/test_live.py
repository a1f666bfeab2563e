"""`stream`, on pipes, streams and growing files."""

import contextlib
import io
import os
import socket
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pyvlpre import MediaError, Preprocessor
from pyvlpre.media.video.pyav import av
from tests.support import colours
from tests.support.clips import add_sound, write_clear_webm, write_clip
from tests.support.helpers import assert_same, noise, run_python

PRE = Preprocessor("deepseek-vl-1.3b", dtype=torch.uint8)
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}
KINDS = {
    "clip.ts": {},
    "clip.mp4": FRAGMENTS,
    "clip.mkv": {"live": "1", "cluster_time_limit": "200"},
}


class Trickle:
    """It cannot seek."""

    def __init__(self, data):
        self.read = io.BytesIO(data).read


def assert_as_video(path, batches, pre=PRE, **options):
    whole = pre.video(path, **options)
    assert [it for batch in batches for it in batch.frame_indices] == whole.frame_indices
    assert [it for batch in batches for it in batch.timestamps] == whole.timestamps
    assert [it for batch in batches for it in batch.geometry] == whole.geometry
    assert_same(torch.cat([it.pixel_values for it in batches]), whole.pixel_values)


def check(path, fps=2, window=1):
    batches = list(PRE.stream(Trickle(path.read_bytes()), fps=fps, window=window))
    assert_as_video(path, batches, fps=fps)
    return batches


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("fps", "window", "counts"),
    [(2, 1, [2, 2, 1]), (2.5, 0.7, [2, 2, 2]), (0.8, 0.5, [1, 1]), (30, 2, [60, 9])],
)
def test_the_batches_together_are_the_video(tmp_path, name, fps, window, counts):
    path = write_clip(tmp_path / name, ticks=range(57), muxer=KINDS[name], prepare=add_sound(2))
    assert [len(it.frame_indices) for it in check(path, fps, window)] == counts
    finished = list(PRE.stream(path, fps=fps, window=window))
    assert [len(it.frame_indices) for it in finished] == counts
    assert_as_video(path, finished, fps=fps)


def in_order_of_decoding(packets):
    for packet in packets:
        packet.pts = packet.dts = packet.dts + 2
    return packets


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hevc.ts", {"codec": "libx265"}),
        ("mpeg2.ts", {"codec": "mpeg2video"}),
        ("late.ts", {"ticks": range(900, 940)}),
        ("midway.ts", {"edit": lambda it: it[5:]}),
        ("jump.ts", {"ticks": [*range(20), *range(900, 920)]}),
        ("still.ts", {"ticks": [*range(20), *range(300, 320)], "prepare": add_sound(13)}),
        ("slowing.mkv", {"ticks": [*range(30), *range(30, 70, 4)]}),
        ("decoding times.mkv", {"edit": in_order_of_decoding}),
        ("vp9.webm", {"codec": "libvpx-vp9"}),
        ("one frame.mkv", {"ticks": [0]}),
        ("turned.mp4", {"muxer": FRAGMENTS, "turn": 90}),
        ("index first.mp4", {"muxer": {"movflags": "faststart"}}),
        ("trimmed.mp4", {"muxer": {"movflags": "faststart"}, "ticks": range(-5, 35)}),
    ],
)
def test_other_streams(tmp_path, name, options):
    check(write_clip(tmp_path / name, **options), fps=3)


def test_times_that_are_out_of_order_do_not_shift_later_ones(tmp_path):
    def swap(packets):
        packets[6].pts, packets[7].pts = packets[7].pts, packets[6].pts
        for packet in packets:
            packet.dts -= 3
        return packets

    check(write_clip(tmp_path / "clip.webm", "libvpx", edit=swap))


def test_transparency_and_hdr(tmp_path):
    check(write_clear_webm(tmp_path / "clear.webm"), fps=9)
    colours.write_hdr(path := tmp_path / "hlg.mkv", colours.HLG)
    check(path)


def test_a_change_of_size(tmp_path):
    parts = [write_clip(tmp_path / f"{it}.ts", size=(it, 64)).read_bytes() for it in (96, 160)]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    assert {it.source_size for batch in check(path) for it in batch.geometry} == {(96, 64)}


def test_qwen_pairs_and_a_budget_for_each_window(tmp_path):
    pre, path = (
        Preprocessor("qwen2.5-vl"),
        write_clip(tmp_path / "clip.ts", ticks=range(100), size=(640, 360)),
    )
    batches = list(pre.stream(Trickle(path.read_bytes()), fps=2, window=2))
    assert_as_video(path, batches, pre, fps=2)
    assert [it["second_per_grid_ts"].tolist() for it in batches] == [[1], [1]]
    for source in (path, Trickle(path.read_bytes())):
        batches = list(pre.stream(source, fps=8, window=2, max_tokens=300))
        assert [(len(it.frame_indices), 200 < it.num_tokens <= 300) for it in batches] == [
            (4, True)
        ] * 2
        assert 2 <= min(batches[1].timestamps) < max(batches[1].timestamps) < 4


@pytest.mark.parametrize("model", ["qwen2.5-vl", "internvl2"])
@pytest.mark.parametrize("budget", [None, 600])
def test_a_finished_file_gives_the_batches_of_a_pipe(tmp_path, model, budget):
    pre, path = Preprocessor(model), write_clip(tmp_path / "clip.ts", ticks=range(101))
    sources = path, Trickle(path.read_bytes())
    streams = [pre.stream(it, fps=4, window=2, max_tokens=budget) for it in sources]
    for finished, live in zip(*streams, strict=True):
        assert finished.frame_indices == live.frame_indices
        for name in live:
            assert_same(finished[name], live[name], name)


def places_of(path):
    """For each frame, by its time: the first byte of its packet."""
    with av.open(str(path)) as container:
        packets = [it for it in container.demux(video=0) if it.size]
        return {round((it.pts - packets[0].pts) * it.time_base * 25): it.pos for it in packets}


@contextlib.contextmanager
def written_in_parts(way, folder):
    """A source, a function that writes to it, and one that ends it."""
    if way == "pipe":
        out, into = os.pipe()
        source, writer = os.fdopen(out, "rb"), os.fdopen(into, "wb", 0)
    elif way == "socket":
        near, far = socket.socketpair()
        with near, far:  # their files keep them open
            source, writer = near.makefile("rb"), far.makefile("wb", 0)
    elif way == "named pipe":
        os.mkfifo(source := folder / "fifo")
        writer = os.fdopen(os.open(source, os.O_RDWR), "wb", 0)
    else:
        writer = (source := folder / "growing").open("wb", 0)
    with writer, source if hasattr(source, "read") else contextlib.nullcontext():
        yield source, writer


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("way", ["pipe", "socket", "named pipe", "file"])
def test_a_window_needs_no_data_from_after_its_end(tmp_path, name, way):
    options = {"ticks": range(100), "group": 25, "draw": lambda n, *size: noise(*size, n) // 4}
    path = write_clip(tmp_path / name, muxer=KINDS[name], **options)
    data, places, batches = path.read_bytes(), places_of(path), []
    following = {"follow": True, "timeout": 60} if way == "file" else {}
    with written_in_parts(way, tmp_path) as (source, writer), ThreadPoolExecutor(2) as pool:
        stream, start = PRE.stream(source, fps=2, window=1, **following), 0
        for end in (places[25], places[50], places[75]):
            writing, start = pool.submit(writer.write, data[start:end]), end
            batches.append(pool.submit(next, stream).result(30))
            writing.result(30)
        stream.close()
        assert not any(it.name == "pyvlpre-feed" for it in threading.enumerate())
    assert_as_video(path, batches, fps=2, end=3)
    assert {it.decoder for it in batches} == {"pyav-sequential"}


def test_a_followed_file_ends_with_its_timeout_and_may_not_shrink(tmp_path):
    path = write_clip(tmp_path / "clip.ts")
    with path.open("rb") as file:
        for source in (path, file):
            assert_as_video(
                path, list(PRE.stream(source, window=1, follow=True, timeout=0.05)), fps=2
            )
    stream = PRE.stream(path, window=1, follow=True)
    next(stream)
    path.write_bytes(b"")
    with pytest.raises(MediaError, match=r"clip\.ts: the file became shorter"):
        list(stream)


def test_an_error_of_the_source_comes_after_the_batches_before_it(tmp_path):
    data = io.BytesIO(write_clip(tmp_path / "clip.ts", ticks=range(100)).read_bytes())

    class Breaking:
        def read(self, size):
            if data.tell() > 0.6 * len(data.getvalue()):
                raise ConnectionResetError("reset by https://host/a?name=o'b&signature=SECRET")
            return data.read(size)

    stream = PRE.stream(Breaking(), window=1)
    assert next(stream).frame_indices == [0, 12]
    with pytest.raises(MediaError, match=r"\(file object\): reset by https://host/a$"):
        list(stream)


def test_damage(tmp_path):
    path = write_clip(tmp_path / "clip.ts", ticks=range(100), draw=lambda n, *size: noise(*size, n))
    data, at = path.read_bytes(), places_of(path)[36]
    damaged = data[: at + 376] + data[at + 1504 :]
    with pytest.raises(MediaError, match="the video is damaged near frame 3"):
        list(PRE.stream(Trickle(damaged), window=1))
    batches, whole = (
        list(PRE.stream(Trickle(damaged), window=1, on_damage="skip")),
        PRE.video(path, fps=2),
    )
    times = [it for batch in batches for it in batch.timestamps]
    assert times[3] < 1.44
    assert times[:3] + times[4:] == whole.timestamps[:3] + whole.timestamps[4:]
    assert_same(torch.cat([it.pixel_values for it in batches[2:]]), whole.pixel_values[4:])


@pytest.mark.parametrize("name", ["clip.mkv", "clip.mp4"])
def test_a_stream_that_ends_within_its_sound(tmp_path, name):
    path = write_clip(tmp_path / name, ticks=range(100), muxer=KINDS[name], prepare=add_sound(4))
    with av.open(str(path)) as container:
        places = [it.pos + it.size // 2 for it in container.demux(audio=0) if it.size]
    data = path.read_bytes()[: places[len(places) * 2 // 3]]
    stream = PRE.stream(Trickle(data), window=1)
    assert next(stream).frame_indices == [0, 12]
    with pytest.raises(MediaError, match="damaged"):
        list(stream)
    assert len(list(PRE.stream(Trickle(data), window=1, on_damage="skip"))) == 3


def test_a_lost_cluster_and_padding(tmp_path):
    path = write_clip(tmp_path / "clip.mkv", "mjpeg", pix_fmt="yuvj420p", muxer=KINDS["clip.mkv"])
    data = path.read_bytes()
    at = data.index(b"\x1f\x43\xb6\x75", len(data) // 2)
    with pytest.raises(MediaError, match="a part of the file is lost"):
        list(PRE.stream(Trickle(data[:at] + bytes(300) + data[at + 300 :])))
    assert_as_video(path, list(PRE.stream(Trickle(data + bytes(300)))), fps=2)


def test_a_response_that_ends_early(served):
    write_clip(served.folder / "clip.ts")
    served.fault = lambda *_: "dropped"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{served.url}/clip.ts") as response:  # noqa: SIM117
        with pytest.raises(MediaError, match=r"the connection closed [\d,]+ bytes early"):
            list(PRE.stream(response, on_damage="skip"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("clip.avi", "must be MPEG-TS, fragmented MP4 or Matroska, not avi"),
        ("clip.mp4", "must be fragmented"),
    ],
)
def test_files_that_cannot_be_streamed(tmp_path, name, cause):
    path = write_clip(tmp_path / name, draw=lambda n, *size: noise(*size, n))
    with pytest.raises(MediaError, match=cause):
        list(PRE.stream(Trickle(path.read_bytes())))
    assert_as_video(path, list(PRE.stream(path, window=1)), fps=2)


def test_bad_arguments(tmp_path):
    for source, cause in [
        (Trickle(b""), "no data"),
        (Trickle(b"text" * 99), "not a video"),
        (tmp_path / "none", "no such file"),
    ]:
        with pytest.raises(MediaError, match=cause):
            next(PRE.stream(source, follow=True))
    with pytest.raises(MediaError, match="binary mode"):
        next(PRE.stream(io.StringIO("text"), follow=True))
    out, into = os.pipe()
    os.close(into)
    with os.fdopen(out, "rb") as closed:
        pass
    with pytest.raises(MediaError, match="the file is closed"):
        next(PRE.stream(closed))
    for options in ({"fps": 0}, {"window": -1}, {"timeout": 1}, {"fps": 1e6}, {"on_damage": "no"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            PRE.stream(b"", **options)


def test_a_slow_caller_holds_the_reading_up(tmp_path):
    data = write_clip(
        tmp_path / "clip.ts", ticks=range(400), draw=lambda n, *size: noise(*size, n)
    ).read_bytes()
    source = Trickle(data)
    with contextlib.closing(PRE.stream(source, fps=2, window=1)) as stream:
        next(stream)
        time.sleep(0.3)
        assert source.read.__self__.tell() < len(data) / 2


@pytest.mark.slow
def test_a_program_can_end_while_its_pipe_is_silent(tmp_path):
    code = f"""
import os, pyvlpre
out, into = os.pipe()
os.write(into, open({str(write_clip(tmp_path / "clip.ts"))!r}, "rb").read())
batches = pyvlpre.Preprocessor("internvl2").stream(os.fdopen(out, "rb"), window=1)
print(next(batches).frame_indices)
"""
    assert run_python("-c", code, timeout=60) == "[0, 12]\n"
