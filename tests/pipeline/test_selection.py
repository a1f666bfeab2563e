"""select="changes", on clips in which it is known what there is to see."""

import numpy as np
import pytest

import pyvlpre
from pyvlpre.media.video import seeking
from pyvlpre.pipeline import selection
from tests.support.clips import picture, write_clip
from tests.support.helpers import assert_same
from tests.support.scenes import KINDS, write_scene

PRE = pyvlpre.Preprocessor("internvl2")


def changes(path, pre=PRE, **options):
    return pre.video(path, select="changes", **options)


@pytest.fixture(scope="module")
def event(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene") / "event.mp4", "event", 30, group=50)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", [1, 2])
def test_it_finds_all_that_even_sampling_misses(tmp_path, kind, seed):
    scene = write_scene(tmp_path / "scene.mp4", kind, seed=seed)
    batch = changes(scene.path, max_tokens=14 * 256)
    assert scene.recall(batch.timestamps) == 1
    assert scene.recall(PRE.estimate_video(scene.path, max_tokens=14 * 256).timestamps) < 1
    assert batch.num_tokens <= 14 * 256
    assert {int(it // 15) for it in batch.timestamps} == {0, 1, 2, 3}


def test_a_still_scene_takes_few_frames_and_shows_the_event(event):
    batch, bound = changes(event.path), PRE.estimate_video(event.path, select="changes")
    assert event.recall(batch.timestamps) == 1
    assert len(batch.frame_indices) <= 8
    assert (bound.num_tokens, bound.frame_indices) == (32 * 256, None)
    assert batch.timestamps == [it / 25 for it in batch.frame_indices]
    assert_same(batch.pixel_values, PRE.video(event.path, indices=batch.frame_indices).pixel_values)


def test_it_stays_within_the_range_and_covers_it(event):
    start = event.sights[0][1] + 0.5
    times = changes(event.path, start=start, end=start + 2).timestamps
    assert [int((it - start + 0.04) * 2) for it in times] == [0, 1, 2, 3]


def test_moving_footage_is_spread_evenly(tmp_path):
    clip = write_clip(tmp_path / "pan.mp4", ticks=range(500))
    frames = changes(clip, num_frames=10).frame_indices
    assert len(frames) == 10
    assert np.abs(np.array(frames) - np.arange(25, 500, 50)).max() <= 25


def test_the_choice_depends_on_neither_threads_nor_the_order_of_arrival(event, monkeypatch):
    expected = changes(event.path)
    monkeypatch.setattr(selection, "_STRETCH", 20)
    monkeypatch.setattr(selection, "_KEPT_BYTES", 0)
    for threads in (1, 5):
        pyvlpre.set_num_threads(threads)
        batch = changes(event.path)
        assert batch.frame_indices == expected.frame_indices
        assert_same(batch.pixel_values, expected.pixel_values)


def test_only_so_many_frames_are_kept_and_none_is_decoded_twice(tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "pan.mp4", ticks=range(500))
    monkeypatch.setattr(selection, "_KEPT_BYTES", 96 * 64 * 3 // 2 * 16)
    in_order, decode, stores, decoded = selection._in_order, seeking.RunDecoder.decode, [], []
    monkeypatch.setattr(selection, "_in_order", lambda *it: stores.append(it[3]) or in_order(*it))
    monkeypatch.setattr(
        seeking.RunDecoder,
        "decode",
        lambda self, run: decoded.extend(run.frames) or decode(self, run),
    )
    assert len(changes(clip, num_frames=6).frame_indices) == 6
    assert 6 <= len(stores[0]) <= 16
    assert len(decoded) == len(set(decoded)) == 80


def test_frames_that_a_model_merges_show_one_moment(event):
    pre = pyvlpre.Preprocessor("qwen3-vl")
    batch = changes(event.path, pre, max_tokens=600)
    assert batch.frame_indices[::2] == batch.frame_indices[1::2]
    assert event.recall(batch.timestamps) == 1
    bound = pre.estimate_video(event.path, max_tokens=600, select="changes")
    assert batch.num_tokens <= bound.num_tokens <= 600


@pytest.mark.parametrize("name", ["raw.h264", "one.mp4", "frames"])
def test_other_kinds_of_video(tmp_path, name):
    def draw(number, *size):
        return picture(30 * (number >= 25), *size)

    if name == "frames":
        times = changes([draw(it, 96, 64) for it in range(40)], fps=25, max_frames=3).timestamps
    else:
        ticks = range(1 if name == "one.mp4" else 40)
        times = changes(
            write_clip(tmp_path / name, ticks=ticks, draw=draw), max_frames=3
        ).timestamps
    assert times == ([0] if name == "one.mp4" else [0, 1])
