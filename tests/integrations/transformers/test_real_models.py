"""With real checkpoints, downloaded from the hub."""

import subprocess

import numpy as np
import pytest
import torch
import transformers

from examples import caption_stream, describe_video, encode_videos, find_event
from pyvlpre import Preprocessor, accelerate, count_tokens
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, noise_image
from tests.support.models import chat, conversation
from tests.support.processors import assert_same_output, natively

pytestmark = pytest.mark.slow


def downloaded(auto, name):
    try:
        return auto.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"optional package missing: the model cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def stock():
    return downloaded(transformers.AutoProcessor, describe_video.MODEL)


@torch.no_grad()
def test_smolvlms_logits(stock):
    model = downloaded(transformers.AutoModelForImageTextToText, describe_video.MODEL).float()
    parts, options = (
        [{"type": "image", "image": noise_image(900, 400)}],
        {"size": {"longest_edge": 512}},
    )
    inputs = chat(stock, parts, **options)
    assert_same(model(**chat(accelerate(stock), parts, **options)).logits, model(**inputs).logits)
    assert count_tokens(stock, conversation(parts), **options) == inputs["input_ids"].shape[1]


@torch.no_grad()
def test_siglips_logits():
    model = downloaded(transformers.AutoModel, name := "google/siglip-base-patch16-224")
    images = [noise_image(900, 400), noise_image(50, 70)]
    stock = downloaded(transformers.AutoImageProcessor, name)
    ids = torch.arange(128).view(2, 64)
    expected = model(ids, **stock(images, return_tensors="pt")).logits_per_image
    ours = natively(accelerate(stock), images, return_tensors="pt")
    assert_same(model(ids, **ours).logits_per_image, expected)
    assert_same(Preprocessor.from_pretrained(name).images(images).pixel_values, ours.pixel_values)


def test_images_and_from_pretrained(stock):
    arguments = {"text": "<image><image>", "images": [noise_image(900, 400), noise_image(50, 70)]}
    expected = stock(**arguments, return_tensors="pt")
    assert_same_output(natively(accelerate(stock), **arguments, return_tensors="pt"), expected)
    batch = Preprocessor.from_pretrained(describe_video.MODEL).images(arguments["images"])
    assert_same_output(batch.model_inputs, {key: expected[key] for key in batch.model_inputs})
    assert batch.num_tokens == (expected["input_ids"] == stock.image_token_id).sum()


def test_the_same_words_about_a_video(stock, tmp_path):
    model = transformers.AutoModelForImageTextToText.from_pretrained(describe_video.MODEL)
    clip = write_clip(tmp_path / "clip.mp4", ticks=range(30), size=(320, 192))
    expected, answer = (
        natively(describe_video.describe, model, it, clip, 8)[0]
        for it in (stock, accelerate(stock))
    )
    assert answer == expected != ""


def test_a_range_is_sampled_by_the_models_own_rule(stock, tmp_path):
    part = {"type": "video", "path": str(write_clip(tmp_path / "clip.mp4", ticks=range(300)))}
    assert_same_output(chat(accelerate(stock), [part | {"start": 0}]), chat(stock, [part]))


def test_a_brief_event_in_a_long_video(stock, tmp_path):
    model = transformers.AutoModelForImageTextToText.from_pretrained(find_event.MODEL).float()
    clip = find_event.write_watch(tmp_path / "room.mp4")
    even, changes = (
        natively(find_event.ask, model, accelerate(stock), clip, find_event.QUESTION, it).lower()
        for it in ("even", "changes")
    )
    assert "red" in changes
    assert "red" not in even


def test_the_example_that_captions_a_pipe(stock, tmp_path):
    def flat(number, width, height):
        return np.full((height, width, 3), (220, 0, 0) if number < 25 else (0, 0, 220), np.uint8)

    clip = write_clip(tmp_path / "clip.ts", ticks=range(50), draw=flat, group=25)
    with subprocess.Popen(["cat", clip], stdout=subprocess.PIPE) as writer:
        first, second = caption_stream.captions(writer.stdout, 1, 1, max_new_tokens=12)
    assert ("red" in first.lower(), "blue" in second.lower()) == (True, True), (first, second)


def test_the_encoder_example(stock, tmp_path):
    clips = [write_clip(tmp_path / f"{n}.mp4", ticks=range(3), size=(64 * n, 64)) for n in (1, 2)]
    (first,), (second,) = encode_videos.features(clips, num_frames=1)
    assert first.shape == second.shape == (1, 1024, 768)
    assert not first.equal(second)
