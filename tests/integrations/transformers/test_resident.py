"""Calls on tensors that are on the GPU already. They are traced, and their pixels stay there."""

import numpy as np
import pytest
import torch

from pyvlpre import FallbackWarning, accelerate
from pyvlpre.backends.cpu import CpuBackend
from tests.reference.hf import processor_class
from tests.support.helpers import noise
from tests.support.processors import (
    IMAGE_SETTINGS,
    VIDEO_SETTINGS,
    assert_same_output,
    image_processor,
    natively,
    video_processor,
)

pytestmark = [pytest.mark.emulated, pytest.mark.cuda]


@pytest.fixture
def check(backend, monkeypatch):
    """Twice, since the second call is remembered. The CPU's kernels may not run."""

    def check(stock, make, **options):
        fast = accelerate(stock)
        for seed in (0, 9):
            inputs = make(seed)
            expected = stock(inputs, return_tensors="pt", **options)
            resident = [it.cuda() for it in inputs] if type(inputs) is list else inputs.cuda()
            with monkeypatch.context() as patch:
                patch.setattr(CpuBackend, "run", None)
                result = natively(fast, resident, return_tensors="pt", **options)
            assert all(it.is_cuda for name, it in result.items() if "pixel_values" in name)
            assert_same_output(result, expected)

    return check


def frames(seed, count=3, size=(90, 70)):
    return torch.from_numpy(np.stack([noise(*size, seed + n) for n in range(count)]))


@pytest.mark.parametrize("name", IMAGE_SETTINGS)
def test_images(check, name):
    check(image_processor(name), lambda it: [frames(it)[0].permute(2, 0, 1), frames(it)[1]])


@pytest.mark.parametrize("name", VIDEO_SETTINGS)
def test_videos(check, name):
    options = {"do_sample_frames": False}
    check(video_processor(name), lambda it: frames(it, 4).permute(0, 3, 1, 2), **options)


@pytest.mark.parametrize("name", ["CLIP", "LlavaNext", "DINOv3ViT"])
def test_crops_pads_and_the_float_stage(check, name):
    stock = processor_class(f"{name}ImageProcessor", "torchvision")()
    check(stock, lambda it: frames(it, 1).permute(0, 3, 1, 2).contiguous())


def test_other_peoples_code_gets_a_copy(check):
    class Own(processor_class("CLIPImageProcessor", "torchvision")):
        def _preprocess(self, images, *args, **options):
            return super()._preprocess([it[:, 5:] for it in images], *args, **options)

    check(Own(), lambda it: [frames(it)[0].permute(2, 0, 1)])


def test_floats_are_left_to_the_stock_code(backend):
    stock = image_processor("Qwen2VL")
    image = frames(0)[0].permute(2, 0, 1).float().cuda()
    with pytest.warns(FallbackWarning, match="must be uint8"):
        result = accelerate(stock)(image, return_tensors="pt")
    assert torch.equal(result.pixel_values, stock(image, return_tensors="pt").pixel_values)
