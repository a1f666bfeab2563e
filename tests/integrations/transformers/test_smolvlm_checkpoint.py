"""With the real SmolVLM2 checkpoint, downloaded from the hub."""

import pytest
import transformers

from examples import describe_video, encode_videos
from pyvlpre import Preprocessor, accelerate
from tests.support.clips import write_clip
from tests.support.helpers import noise_image
from tests.support.processors import assert_same_output, natively

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stock():
    try:
        return transformers.AutoProcessor.from_pretrained(describe_video.MODEL)
    except OSError as error:
        pytest.skip(f"optional package missing: the model cannot be downloaded: {error}")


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


def test_the_encoder_example(stock, tmp_path):
    clips = [write_clip(tmp_path / f"{n}.mp4", ticks=range(3), size=(64 * n, 64)) for n in (1, 2)]
    (first,), (second,) = encode_videos.features(clips, num_frames=1)
    assert first.shape == second.shape == (1, 1024, 768)
    assert not first.equal(second)
