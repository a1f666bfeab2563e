"""Whole processors, and their outputs in transformers' real models with tiny random weights."""

import pickle

import numpy as np
import pytest
import torch
import transformers

from pyvlpre import Preprocessor, accelerate
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, noise, noise_image, run_python
from tests.support.models import MODELS, chat, internvl, phi4
from tests.support.processors import (
    assert_same_output,
    forbid_the_stock_decoder,
    natively,
)

IMAGES = [noise_image(256, 130), noise_image(75, 128)]


@pytest.mark.parametrize("name", MODELS)
def test_the_stock_logits(name):
    stock, config = MODELS[name]()
    torch.manual_seed(0)
    auto = (
        transformers.AutoModelForCausalLM
        if name == "phi4"
        else transformers.AutoModelForImageTextToText
    )
    model = auto.from_config(config).eval()
    for weights in model.parameters():  # Gemma's projector starts as zeros
        weights.data += 0.02 * torch.randn_like(weights)

    def logits(processor, images):
        with torch.no_grad():
            return model(
                **chat(processor, [{"type": "image", "image": it} for it in images])
            ).logits

    ours = accelerate(stock)
    assert (isinstance(ours, type(stock)), type(ours).__name__) == (True, type(stock).__name__)
    assert type(ours.image_processor) is not type(stock.image_processor)
    expected = logits(stock, IMAGES)
    torch.testing.assert_close(logits(ours, IMAGES), expected, rtol=0, atol=1e-5 * (name == "phi4"))
    assert not torch.equal(logits(stock, [IMAGES[0], IMAGES[1].rotate(180)]), expected)


@pytest.mark.parametrize("name", ["internvl", "qwen2", "qwen2.5", "qwen3"])
def test_a_video_path_in_a_chat_takes_our_decoder(name, tmp_path, monkeypatch):
    stock, _ = MODELS[name]()
    parts = [{"type": "video", "path": str(write_clip(tmp_path / "clip.mp4"))}]
    expected = chat(stock, parts, fps=3)
    forbid_the_stock_decoder(monkeypatch)
    assert_same_output(chat(pickle.loads(pickle.dumps(accelerate(stock))), parts, fps=3), expected)


@pytest.mark.parametrize("name", ["internvl", "qwen2.5", "qwen3"])
def test_a_video_in_a_chat_may_be_a_list_of_frame_files(name, tmp_path):
    stock, paths = MODELS[name]()[0], [str(tmp_path / f"{number}.png") for number in range(6)]
    for seed, path in enumerate(paths):
        noise_image(96, 64, seed).save(path)
    parts, options = [{"type": "video", "video": paths}], {"do_sample_frames": False}
    assert_same_output(chat(accelerate(stock), parts, **options), chat(stock, parts, **options))


@pytest.mark.parametrize("name", MODELS)
def test_from_pretrained_reads_what_they_save(name, tmp_path):
    stock, config = MODELS[name]()
    accelerate(stock).save_pretrained(tmp_path)
    config.save_pretrained(tmp_path)
    assert not any(b"pyvlpre" in it.read_bytes() for it in tmp_path.glob("*.json"))
    batch = Preprocessor.from_pretrained(tmp_path).images(IMAGES)
    expected = chat(stock, [{"type": "image", "image": it} for it in IMAGES])
    shared = [key for key in batch.model_inputs if key != "num_img_tokens"]
    assert_same_output(
        {key: batch.model_inputs[key] for key in shared}, {key: expected[key] for key in shared}
    )
    token = getattr(config, "image_token_id", None) or config.vision_config.image_token_id
    assert batch.num_tokens == (expected["input_ids"] == token).sum()


@pytest.mark.slow
def test_a_saved_processor_loads_without_pyvlpre(tmp_path):
    accelerate(internvl()[0]).save_pretrained(tmp_path)
    code = f"""
import sys, transformers
sys.modules["pyvlpre"] = None
print(type(transformers.AutoProcessor.from_pretrained({str(tmp_path)!r}).image_processor).__module__)
"""
    assert run_python("-c", code).startswith("transformers.models.got_ocr2")


def test_audio_passes_through():
    stock, _ = phi4()
    inputs = {
        "text": "<|image|><|audio|>",
        "images": [noise(300, 200)],
        "audio": [np.sin(np.arange(4000.0))],
    }
    result, expected = (
        natively(it, **inputs, return_tensors="pt") for it in (accelerate(stock), stock)
    )
    assert_same_output(result, expected)
    assert_same(result["audio_input_features"], expected["audio_input_features"])
