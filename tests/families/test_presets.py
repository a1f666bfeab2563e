"""The presets have their models' published settings."""

import numpy as np
import pytest
import torch
import transformers

from pyvlpre import Preprocessor
from tests.reference.hf import processor_class
from tests.support.clips import decode_all, write_clip
from tests.support.helpers import assert_same, noise, noise_image
from tests.support.processors import HALF, assert_same_output

QWEN_3 = {"patch_size": 16, **HALF}
SMOL = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(
        tmp_path_factory.mktemp("families") / "clip.mp4", ticks=range(90), size=(640, 360)
    )


@pytest.mark.parametrize(
    ("model", "name", "settings"),
    [
        ("qwen2.5-vl", "Qwen2VL", {"min_pixels": 3136, "max_pixels": 12845056}),
        ("qwen3-vl", "Qwen2VL", {"min_pixels": 65536, "max_pixels": 16777216, **QWEN_3}),
        ("smolvlm", "SmolVLM", SMOL),
        ("idefics3", "Idefics3", {}),
    ],
)
def test_presets_for_images(model, name, settings):
    images = [noise_image(700, 300), noise_image(31, 90)]
    for like, kind in ((None, "torchvision"), ("pillow", "pil")):
        expected = processor_class(f"{name}ImageProcessor", kind)(**settings)(
            images, return_tensors="pt"
        )
        assert_same_output(
            Preprocessor(model, like=like).images(images).model_inputs, dict(expected)
        )


@pytest.mark.parametrize(
    ("model", "name", "settings"),
    [
        ("qwen2-vl", "Qwen2VL", {"fps": 2}),
        ("qwen3-vl", "Qwen3VL", {"size": {"shortest_edge": 4096, "longest_edge": 25165824}}),
        ("smolvlm", "SmolVLM", {**SMOL, "fps": 1, "num_frames": 64}),
    ],
)
def test_presets_for_video_sample_as_their_models_do(clip, model, name, settings):
    stock = getattr(transformers, f"{name}VideoProcessor")(**settings)
    metadata = [{"total_num_frames": 90, "fps": 25, "duration": 3.6}]
    options = {"do_sample_frames": True, "video_metadata": metadata, "return_tensors": "pt"}
    expected = stock([np.stack(decode_all(clip))], **options)
    assert_same_output(Preprocessor(model).video(clip).model_inputs, dict(expected))


def test_qwen_25_tells_the_time_between_pairs(clip):
    inputs = Preprocessor("qwen2.5-vl").video(clip, num_frames=4, end=2).model_inputs
    assert inputs["second_per_grid_ts"].tolist() == [1]


@pytest.mark.parametrize("model", ["phi-4-multimodal", "qwen2-vl", "deepseek-vl-1.3b"])
def test_half_types_are_the_float32_result_cast(device, model):
    images = [noise(800, 100), noise(40, 40)]
    expected = Preprocessor(model).images(images).pixel_values
    for dtype in (torch.float16, torch.bfloat16):
        assert_same(
            Preprocessor(model, device, dtype).images(images).pixel_values, expected.to(dtype)
        )
