"""The drop-in against decord, and against a decode from the start where decord is missing."""

import collections
import gc
import importlib
import io
import multiprocessing
import os
import random
import shutil
import threading
import warnings

import numpy as np
import pytest
import torch

from pyvlpre import FallbackWarning, MediaError, set_num_threads
from pyvlpre.media.video import seeking
from pyvlpre.switch.differences import difference
from tests.support.clips import B_FRAMES, awkward_clips, decode_all, write_clip
from tests.support.helpers import assert_same, noise_image, run_python

pytestmark = [
    pytest.mark.needs("av", "decord"),
    pytest.mark.filterwarnings("error::pyvlpre.FallbackWarning"),
]
KINDS = {
    "closed.mp4": {},
    "open.mp4": {"encoder": {"x264-params": f"{B_FRAMES}:open-gop=1"}},
    "one group.mp4": {"group": 999},
    "hevc.mkv": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
}


@pytest.fixture(scope="module")
def decord():
    return importlib.import_module("decord")


@pytest.fixture(scope="module")
def ours():
    return importlib.import_module("pyvlpre.integrations.decord")


@pytest.fixture
def alone(ours, monkeypatch):
    """As where decord is not installed."""
    for module in (ours._arrays, ours._reader):
        monkeypatch.setattr(module, "decord", None)
    monkeypatch.setattr(ours._arrays, "bridge", ours._arrays._Bridge())
    return ours


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decord")
    options = {"ticks": range(300), "size": (64, 48), "group": 25}
    return {name: str(write_clip(folder / name, **options | it)) for name, it in KINDS.items()}


@pytest.fixture
def decoded(monkeypatch):
    """How often each packet has been given to a decoder."""
    counts, stock = collections.Counter(), seeking._decode_run

    class Counting:
        def __init__(self, real):
            vars(self)["real"] = real

        def __setattr__(self, name, value):
            setattr(self.real, name, value)

        def decode(self, packet):
            counts.update([packet.pts] if packet else [])
            return self.real.decode(packet)

    monkeypatch.setattr(seeking, "_decode_run", lambda it, *rest: stock(Counting(it), *rest))
    return counts


def finish_decoding_ahead():
    for thread in threading.enumerate():
        if thread.name == "pyvlpre-ahead":
            thread.join()


def wander(reader, seed):
    """Each step's outcome."""
    draw, count, at = random.Random(seed), len(reader), 0
    for _ in range(40):
        at = (
            draw.randrange(count)
            if draw.random() < 0.2
            else min(at + draw.choice([0, 1, 3, 40]), count - 1)
        )
        action = draw.choice(["index"] * 3 + ["batch", "slice", "next", "skip", "rewind"])
        try:
            if action == "index":
                yield reader[draw.choice([at, at - count, np.int64(at)])]
            elif action == "batch":
                yield reader.get_batch([draw.randrange(-count, count) for _ in range(5)] + [at, at])
            elif action == "slice":
                yield reader[at : at + draw.randint(1, 70) : draw.randint(1, 9)]
            else:
                reader.seek_accurate(at)
                {"next": int, "skip": reader.skip_frames, "rewind": lambda: reader.seek(0)}[
                    action
                ]()
                yield reader.next()
        except StopIteration:
            yield "the end"


@pytest.mark.parametrize("name", KINDS)
def test_any_order_of_calls(alone, clips, name, threads):
    class Plain:
        frames, position = np.stack(decode_all(clips[name])), 0
        __len__, __getitem__, get_batch = frames.__len__, frames.__getitem__, frames.__getitem__

        def seek(self, position):
            self.position = position

        seek_accurate = seek

        def skip_frames(self):
            self.position += 1

        def next(self):
            return next(iter(self.frames[self.position :]))

    for actual, expected in zip(
        wander(alone.VideoReader(clips[name]), name), wander(Plain(), name), strict=True
    ):
        assert not difference(actual if isinstance(actual, str) else actual.asnumpy(), expected)


def test_it_gives_what_decord_gives(ours, decord, clips):
    def everything(module, source):
        reader = module.VideoReader(source(), ctx=module.cpu(0), num_threads=1)
        about = len(reader), reader.get_avg_fps(), reader.get_key_indices()
        with module.bridge.use_torch():
            tensors = reader.get_batch([9, 2, 9]), reader.next()
        return (
            about,
            reader.get_frame_timestamp([0, 7, -1]),
            tensors,
            [*wander(reader, 0)],
            list(reader),
        )

    path = clips["closed.mp4"]
    for source in (lambda: path, lambda: io.BytesIO(open(path, "rb").read())):  # noqa: PTH123, SIM115
        assert not difference(everything(ours, source), everything(decord, source))
    reader = ours.VideoReader(path)
    for call in (lambda: reader[300], lambda: reader[-301], lambda: reader.get_batch([0, 300])):
        with pytest.raises(IndexError):
            call()


def test_without_decord_it_tells_the_same(alone, decord, clips):
    for path in (clips["closed.mp4"], clips["vp9.webm"]):
        actual, expected = (it.VideoReader(path) for it in (alone, decord))
        assert (len(actual), actual.get_avg_fps()) == (len(expected), expected.get_avg_fps())
        assert actual.get_key_indices() == expected.get_key_indices()
        assert_same(*(it.get_frame_timestamp(range(300)) for it in (actual, expected)))
    with alone._arrays.bridge.use_torch():
        assert type(actual[5]) is torch.Tensor
    actual.seek(30)
    assert_same(actual.next().asnumpy(), expected[25].asnumpy())
    assert alone.VideoReader(path, width=32, height=20)[3:5].shape == (2, 20, 32, 3)


def test_without_decord_it_imports_neither_that_nor_torch(clips):
    program = f"""
import sys
sys.modules["decord"] = None
from pyvlpre.integrations.decord import VideoReader, cpu
print(VideoReader({clips["closed.mp4"]!r}, cpu(0))[7].asnumpy().shape, "torch" in sys.modules)
"""
    assert run_python("-c", program) == "(48, 64, 3) False\n"


def test_without_decord_it_reads_any_video(alone, tmp_path):
    deep = write_clip(tmp_path / "deep.mp4", pix_fmt="yuv420p10le")
    counted = write_clip(tmp_path / "raw.h264")
    for path in (deep, counted):
        assert_same([it.asnumpy() for it in alone.VideoReader(path)], decode_all(path))
    first, *others = (noise_image(30, 20, it).convert("P") for it in range(4))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    assert_same(alone.VideoReader(tmp_path / "a.gif")[2].asnumpy(), others[1].convert("RGB"))
    with pytest.raises(MediaError, match="no such file"):
        alone.VideoReader(tmp_path / "missing.mp4")


@pytest.mark.parametrize("name", ["closed.mp4", "one group.mp4", "vp9.webm"])
@pytest.mark.parametrize("step", [1, 4, 60])
def test_rising_numbers_decode_nothing_twice(ours, clips, decoded, name, step, threads):
    for read in (lambda it, n: it[n], lambda it, n: it[n : n + step : 2]):
        reader = ours.VideoReader(clips[name])
        for number in range(0, 300, step):
            read(reader, number)
        finish_decoding_ahead()
        assert set(decoded.values()) == {1}
        decoded.clear()


def test_it_decodes_ahead_only_for_a_loop(ours, clips, decoded):
    set_num_threads(2)
    reader = ours.VideoReader(clips["one group.mp4"])
    reader[3]
    finish_decoding_ahead()
    assert max(decoded) < 16
    reader[6]
    finish_decoding_ahead()
    assert 32 < max(decoded) < 50


def test_a_damaged_video_never_gives_a_wrong_frame(alone, tmp_path, threads):
    path = write_clip(tmp_path / "a.mp4", size=(320, 240), ticks=range(60), group=60)
    whole, expected = path.read_bytes(), decode_all(path)
    middle = len(whole) // 2
    path.write_bytes(whole[:middle] + random.Random(0).randbytes(300) + whole[middle + 300 :])
    with pytest.raises(MediaError, match="damaged"):  # noqa: PT012
        for number, frame in enumerate(alone.VideoReader(path)):
            assert_same(frame.asnumpy(), expected[number], number)


def test_a_file_that_is_replaced_while_it_is_open(ours, decord, clips, tmp_path):
    reader = ours.VideoReader(path := shutil.copy(clips["closed.mp4"], tmp_path / "a.mp4"))
    write_clip(
        tmp_path / "b.mp4",
        ticks=range(300),
        size=(64, 48),
        draw=lambda *_: np.zeros((48, 64, 3), "u1"),
    ).replace(path)
    with pytest.warns(FallbackWarning, match="has changed"):
        assert not difference(reader[100], decord.VideoReader(clips["closed.mp4"])[100])


def test_an_inexact_seek_is_decords(ours, decord, clips):
    def frames(module):
        reader = module.VideoReader(clips["closed.mp4"])
        first = reader[60]
        reader.seek(30)
        return first, reader.next(), reader.next()

    with pytest.warns(FallbackWarning, match="inexact seek"):
        assert not difference(frames(ours), frames(decord))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forks_and_open_files(alone, clips):
    def open_files():
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    expected = decode_all(clips["one group.mp4"])
    gc.collect()
    before, reader = open_files(), alone.VideoReader(clips["one group.mp4"])
    reader[3], reader[5]
    child = multiprocessing.get_context("fork").Process(
        target=lambda it: os._exit(int(not np.array_equal(it[90].asnumpy(), expected[90]))),
        args=[reader],
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_same(reader[120].asnumpy(), expected[120])
    finish_decoding_ahead()
    child.close()
    del reader
    assert open_files() == before


@pytest.mark.slow
def test_awkward_clips(ours, decord, tmp_path):
    clips, left = awkward_clips(tmp_path), set()
    for name in sorted(
        clips.keys() - {"av1.mp4", "odd end.mkv", "one group.ts"}
    ):  # decord's limits
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            readers = (it.VideoReader(str(clips[name]), num_threads=1) for it in (ours, decord))
            assert not difference(*((it[2], it[5], it[7:20:4]) for it in readers)), name
        left |= {name for _ in caught}
    assert left == {it for it in clips if it.startswith("odd")} - {"odd count.mkv", "odd end.mkv"}
