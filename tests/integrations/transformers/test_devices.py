"""Calls in which the pixels and the kernels are not on the same device."""

import numpy as np
import pytest
import torch

from pyvlpre import FallbackWarning, Preprocessor, accelerate
from pyvlpre.backends import cuda
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.integrations.deepseek_vl import VLChatProcessor
from pyvlpre.media.image.pictures import open_images
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.tracing.lazy import Trace
from pyvlpre.tracing.lowering import lower
from tests.support.helpers import assert_same, noise, noise_image
from tests.support.processors import (
    assert_same_output,
    byte_tokenizer,
    image_processor,
    video_processor,
)

pytestmark = pytest.mark.emulated

IMAGE = noise_image(90, 70)


@pytest.fixture
def no_extension(backend, monkeypatch):
    def missing():
        raise cuda.NoKernelsError("it was not built")

    monkeypatch.setattr(cuda, "_extension", missing)


def test_a_video_on_the_gpu_is_downloaded_once(backend, monkeypatch):
    clip = torch.from_numpy(np.stack([noise(64, 48, it) for it in range(6)]))
    resident, sizes = clip.to("cuda"), []
    download = type(resident).cpu
    monkeypatch.setattr(type(resident), "cpu", lambda it: sizes.append(it.numel()) or download(it))
    recording = Recording(Runner(CpuBackend()))
    root = recording.add(open_images(resident, "HWC"))
    lazy = Trace(recording.midway).input(root, clip.to("meta"), "THWC")
    (result,) = recording.run(lower([lazy.buffer.contents]), CpuBackend())
    assert sizes == [clip.numel()]
    assert_same(result.view(clip.shape), clip)


@pytest.mark.parametrize("kind", ["torchvision", "pil"])
def test_without_the_extension_accelerate_falls_back(no_extension, kind):
    stock = image_processor("Qwen2VL", kind)
    with pytest.warns(FallbackWarning, match="was not built"):
        result = accelerate(stock, "cuda")(IMAGE, return_tensors="pt")
    assert result.pixel_values.is_cuda
    assert_same_output(result, stock(IMAGE, return_tensors="pt"))
    with pytest.raises(FallbackWarning, match="was not built"):
        accelerate(stock, "cuda", strict=True)(IMAGE, return_tensors="pt")


def test_without_the_extension_a_call_may_ask_for_the_gpu(no_extension):
    stock, clip = video_processor("InternVL"), np.stack([noise(64, 48)] * 2)
    with pytest.warns(FallbackWarning, match="was not built"):
        result = accelerate(stock)(clip, device="cuda", return_tensors="pt")
    assert result.pixel_values_videos.is_cuda
    assert_same_output(result, stock(clip, return_tensors="pt"))


def test_without_the_extension_only_the_own_api_raises(no_extension):
    expected = Preprocessor("deepseek-vl-1.3b").images(IMAGE).pixel_values
    processor = VLChatProcessor("deepseek-vl-1.3b", byte_tokenizer(), device="cuda")
    with pytest.warns(FallbackWarning, match="was not built"):
        pixels = processor(prompt="<image_placeholder>", images=[IMAGE]).pixel_values
    assert pixels.is_cuda
    assert_same(pixels[0], expected)
    with pytest.raises(RuntimeError, match="was not built"):
        Preprocessor("internvl2", "cuda")
