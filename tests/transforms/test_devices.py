"""Pipelines whose inputs or results are on the GPU."""

import pytest
import torch
from torchvision.transforms import v2

from pyvlpre import FallbackWarning, accelerate
from pyvlpre.backends.cpu import CpuBackend
from tests.support.helpers import assert_same, noise, noise_image
from tests.support.transforms import MEAN, STD, check

pytestmark = [pytest.mark.emulated, pytest.mark.cuda]

STEPS = [v2.Resize((40, 36)), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]


def picture():
    return torch.from_numpy(noise(90, 70)).permute(2, 0, 1).contiguous()


def test_pictures_on_the_host_go_through_the_gpus_kernels(backend, monkeypatch):
    monkeypatch.setattr(CpuBackend, "run", None)
    check(v2.Compose([v2.RandomCrop(60), *STEPS]), picture(), device="cuda")
    check(
        v2.Compose([v2.RandomCrop(60), v2.PILToTensor(), *STEPS[1:]]),
        noise_image(90, 70),
        device="cuda",
    )


def test_a_picture_on_the_gpu_is_left_to_torchvision(backend):
    """torch resizes in another way there, and a drop-in gives what the stock code gives."""
    stock, resident = v2.Compose(STEPS), picture().cuda()
    with pytest.warns(FallbackWarning, match="on the CPU"):
        result = accelerate(stock, "cuda", dtype=torch.bfloat16)(resident)
    assert result.is_cuda
    assert_same(result, stock(resident).bfloat16())
