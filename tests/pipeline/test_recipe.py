"""Estimates, token budgets, and each item's share of a batch."""

import pickle

import pytest
import torch
from PIL import Image

from pyvlpre import Estimate, MediaError, Preprocessor
from pyvlpre.families import PRESETS
from tests.support.clips import write_clip
from tests.support.helpers import DTYPES, encoded, noise, noise_image, random_sizes

MODELS = [name for name in PRESETS if name == "internvl2" or not name.startswith("internvl")]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(
        tmp_path_factory.mktemp("families") / "clip.mp4", ticks=range(90), size=(640, 360)
    )


def counts(result):
    return Estimate(**{key: getattr(result, key) for key in Estimate.__dataclass_fields__})


def check_counts(estimate, batch):
    assert vars(estimate) == vars(counts(batch))
    assert sum(batch.tokens_per_item) == batch.num_tokens
    assert len(batch.tokens_per_item) == len(batch.num_tiles)
    tensors = [it for it in batch.model_inputs.values() if isinstance(it, torch.Tensor)]
    assert estimate.num_bytes == sum(it.nbytes for it in tensors)


@pytest.mark.parametrize("model", MODELS)
def test_estimates_equal_results(clip, model):
    seed = MODELS.index(model)
    preprocessor = Preprocessor(model, dtype=DTYPES[seed % 4])
    exif = Image.Exif()
    exif[0x0112] = 6
    files = [encoded(noise_image(*it), "JPEG", exif=exif) for it in random_sizes(seed, 2, 900, 60)]
    for options in ({}, {"max_tokens": 1500}):
        check_counts(
            preprocessor.estimate_images(files, **options), preprocessor.images(files, **options)
        )
    for options in ({"num_frames": 3}, {"fps": 9, "start": 1, "max_tokens": 1500}):
        check_counts(
            preprocessor.estimate_video(clip, **options), preprocessor.video(clip, **options)
        )


@pytest.mark.parametrize("model", MODELS)
def test_each_image_has_the_tokens_that_it_has_alone(model):
    preprocessor, images = Preprocessor(model), [noise(900, 450), noise(60, 70), noise(300, 1400)]
    alone = [preprocessor.estimate_images(it).num_tokens for it in images]
    assert preprocessor.estimate_images(images).tokens_per_item == alone


def test_a_pair_of_frames_counts_its_tokens_at_the_first(clip):
    batch = Preprocessor("qwen2-vl").video(clip, num_frames=3)
    assert batch.model_inputs["video_grid_thw"].tolist() == [[2, 26, 46]]
    assert batch.tokens_per_item == [13 * 23, 0, 13 * 23]
    assert Preprocessor("internvl2").estimate_video(clip, num_frames=2).tokens_per_item == [256] * 2


def test_a_budget_that_is_too_small_can_be_reported_from_a_worker():
    with pytest.raises(ValueError, match="too few") as caught:
        Preprocessor("internvl2").images(noise(9, 9), max_tokens=9)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_estimate_reads_only_the_header():
    cut_short = encoded(noise_image(900, 450), "JPEG")[:2000]
    assert Preprocessor("internvl2").estimate_images(cut_short).num_tokens == 768


@pytest.mark.parametrize(
    ("model", "steps"), [("internvl2", 4), ("phi-4-multimodal", 5), ("smolvlm", 6)]
)
def test_a_budget_takes_the_most_tiles_that_fit(model, steps):
    preprocessor, images = Preprocessor(model), [noise(1920, 1200), noise(700, 1400)]
    costs = {
        preprocessor.estimate_images(images, max_tiles=n).num_tokens
        for n in range(1, PRESETS[model].detail + 1)
    }
    assert len(costs) == steps
    for budget in costs | {it + 1 for it in costs} | {it - 1 for it in costs - {min(costs)}}:
        fitted = preprocessor.estimate_images(images, max_tokens=budget).num_tokens
        assert fitted == max(it for it in costs if it <= budget)
    with pytest.raises(ValueError, match=f"the least that fits is {min(costs)}$"):
        preprocessor.images(images, max_tokens=min(costs) - 1)


@pytest.mark.parametrize("model", ["qwen2-vl", "qwen3-vl"])
def test_a_budget_lowers_qwens_resolution(clip, model):
    preprocessor = Preprocessor(model)
    for budget in (300, 1000, 2000):
        assert (
            0.85 * budget
            < preprocessor.estimate_images(noise(1920, 1200), max_tokens=budget).num_tokens
            <= budget
        )
    assert 600 < preprocessor.estimate_video(clip, num_frames=8, max_tokens=800).num_tokens <= 800
    with pytest.raises(ValueError, match="has no tiles; limit it with max_tokens"):
        preprocessor.images(noise(60, 60), max_tiles=2)


def test_frames_are_dropped_last_and_only_if_their_number_is_open(clip):
    estimate = Preprocessor("internvl2").estimate_video
    assert estimate(clip, num_frames=4, max_tiles=12, max_tokens=4000).num_tiles == [3] * 4
    assert estimate(clip, fps=2, max_tiles=12, max_tokens=2048).num_tiles == [1] * 8
    for options in ({"fps": 2}, {}):
        fewer = estimate(clip, max_tiles=12, max_tokens=1000, **options)
        assert fewer.frame_indices == estimate(clip, num_frames=3).frame_indices
    for options in ({"num_frames": 4}, {"indices": [1, 2, 3, 4]}):
        with pytest.raises(
            ValueError, match="the least that fits is 1024, or ask for fewer frames"
        ):
            estimate(clip, max_tokens=1000, **options)
    with pytest.raises(ValueError, match=r"the least that fits is 256$"):
        estimate(clip, max_tokens=255)


def test_split_follows_each_layout(clip):
    phi = Preprocessor("phi-4-multimodal").images([noise(40, 40), noise(800, 400)])
    assert [it.tolist() for it in phi.split(torch.arange(5))] == [[0, 1], [2, 3, 4]]
    assert [it.tolist() for it in phi.split(torch.arange(6))] == [[0, 1], [3, 4, 5]]
    qwen = Preprocessor("qwen2-vl").images([noise(56, 56), noise(84, 56)])
    assert [len(it) for it in qwen.split(torch.arange(10))] == [4, 6]
    video = Preprocessor("qwen2-vl").video(clip, num_frames=3)
    assert [int(it[0]) for it in video.split(torch.arange(video.num_tokens))] == [
        0,
        0,
        video.num_tokens // 2,
    ]


@pytest.mark.parametrize(
    ("model", "cause"), [("qwen2-vl", "over 200"), ("phi-4-multimodal", "under 10")]
)
def test_a_size_that_the_model_refuses_is_named(model, cause):
    with pytest.raises(
        MediaError, match=f"image 1: the model cannot take 6000x3 pixels: .*{cause}"
    ):
        Preprocessor(model).images([noise(50, 50), noise(6000, 3)])
