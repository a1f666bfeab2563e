"""Budgets, bounds and times; lists of frames; and the index of a recent file."""

import os
import time

import numpy as np
import pytest
import torch
from PIL import Image

import pyvlpre
from pyvlpre import MediaError, Preprocessor
from pyvlpre.media.video import reading
from tests.support.clips import picture, write_clip
from tests.support.helpers import assert_same

PRE = Preprocessor("internvl2")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("sampling") / "clip.mp4")


@pytest.fixture(scope="module")
def ten_minutes(tmp_path_factory):
    path, grey = tmp_path_factory.mktemp("long") / "long.mp4", np.zeros((360, 640, 3), np.uint8)
    return write_clip(path, ticks=range(0, 15000, 150), size=(640, 360), draw=lambda *_: grey)


@pytest.mark.parametrize("model", ["qwen3-vl", "qwen2.5-vl"])
@pytest.mark.parametrize(("budget", "frames"), [(2000, 32), (1000, 16), (130, 2)])
def test_a_budget_drops_frames_before_they_become_illegible(ten_minutes, model, budget, frames):
    estimate = Preprocessor(model).estimate_video(ten_minutes, max_tokens=budget)
    assert estimate.tokens_per_item == [120, 0] * (frames // 2)
    assert estimate.timestamps[-1] >= 299


def test_the_floor_gives_way_to_what_the_caller_fixes(ten_minutes, clip):
    def tokens(path=ten_minutes, **options):
        return Preprocessor("qwen3-vl").estimate_video(path, **options).tokens_per_item

    assert tokens(max_tokens=2000, num_frames=100) == [40, 0] * 50
    assert tokens(max_tokens=50) == [50, 0]
    assert tokens(max_tokens=2000, min_pixels=32 * 32 * 32) == [40, 0] * 50
    assert tokens(max_tokens=2000, min_pixels=200 * 32 * 32)[:2] == [180, 0]
    assert tokens(clip, fps=25, max_tokens=30) == [6, 0] * 5  # it is never enlarged to the floor


@pytest.mark.parametrize(("model", "side"), [("qwen3-vl", 32), ("qwen2.5-vl", 28)])
def test_bounds_on_pixels_are_for_each_image_or_frame(ten_minutes, model, side):
    pre, image = Preprocessor(model), Image.new("RGB", (640, 360))
    for option, tokens, expected in (("max_pixels", 40, 32), ("min_pixels", 400, 405)):
        bound = {option: tokens * side**2}
        assert pre.images(image, **bound).num_tokens == expected
        assert pre.video(ten_minutes, num_frames=6, **bound).tokens_per_item == [expected, 0] * 3


def test_timestamps_and_the_most_frames(clip):
    assert PRE.video(clip, timestamps=np.array([1.6, 0.079, 0.08])).frame_indices == [39, 1, 2]
    three = PRE.estimate_video(clip, num_frames=3)
    for options in ({}, {"fps": 1e9}, {"num_frames": 9}):
        assert PRE.estimate_video(clip, max_frames=3, **options) == three
    assert PRE.estimate_video(clip, fps=1, max_frames=3).frame_indices == [0, 25]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timestamps": [2]}, r"clip\.mp4: the timestamp 2 s is after the video's end \(1.6 s\)"),
        ({"timestamps": [-1]}, "must not be negative"),
        ({"timestamps": []}, "timestamps is empty"),
        ({"timestamps": 1}, "a sequence of seconds"),
        ({"timestamps": [1], "fps": 1}, "fps and timestamps contradict"),
        ({"timestamps": [1], "start": 0}, "timestamps cannot be combined with start"),
        ({"indices": [1], "select": "changes"}, "indices cannot be combined with max_frames or"),
        ({"select": "best"}, "select must be one of 'even', 'changes'"),
        ({"max_pixels": 9000}, "only for Qwen-VL"),
        ({"min_pixels": 9, "max_pixels": 8}, "must not be over max_pixels"),
    ],
)
def test_bad_options(clip, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PRE.video(clip, **options)


@pytest.mark.parametrize("model", ["internvl2", "qwen2.5-vl", "qwen3-vl"])
def test_frames_give_what_their_file_gives(clip, model):
    pre, frames = Preprocessor(model), pyvlpre.read_frames(clip, range(0, 40, 5))
    expected = pre.video(clip, fps=5)
    forms = (
        frames,
        frames.numpy(),
        frames.permute(0, 3, 1, 2),
        [*map(Image.fromarray, frames.numpy())],
    )
    for batch in (pre.video(it, fps=5) for it in forms):
        assert batch.timestamps == pytest.approx(expected.timestamps)
        for name, value in expected.model_inputs.items():
            assert_same(batch[name], value)
    assert pre.estimate_video(frames).timestamps == [it / 2 for it in range(8)]
    assert pre.estimate_video(frames, start=3).frame_indices == [6, 7]
    assert len(pre.video(frames, num_frames=4).frame_indices) == 4


def test_frames_that_are_no_video():
    with pytest.raises(MediaError, match="image 1: it is 9x8, but the first frame is 8x8"):
        PRE.video([Image.new("RGB", (8, 8)), Image.new("RGB", (9, 8))])
    with pytest.raises(MediaError, match="no frames"):
        PRE.video(torch.zeros(0, 8, 8, 3, dtype=torch.uint8))


def test_a_recent_file_is_indexed_again_only_if_it_changes(tmp_path, monkeypatch):
    made, predict = [], reading.predict_index
    monkeypatch.setattr(reading, "predict_index", lambda it: made.append(it) or predict(it))
    clip = write_clip(tmp_path / "clip.y4m", "rawvideo", ticks=range(4))
    time.sleep(0.03)
    first = [PRE.video(clip, indices=[n]).pixel_values for n in range(3)]
    assert len(made) == 1
    before = clip.stat()
    write_clip(clip, "rawvideo", ticks=range(4), draw=lambda n, *size: picture(n + 1, *size))
    os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert clip.stat().st_size == before.st_size
    assert_same(PRE.video(clip, indices=[0]).pixel_values, first[1])
    assert len(made) == 2
    pyvlpre.set_limits(pixels=100)
    with pytest.raises(pyvlpre.LimitError):
        pyvlpre.probe(clip)
