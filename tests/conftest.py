import pytest
import torch

import pyvlpre
from pyvlpre import _cpu
from pyvlpre.backends.cpu import CpuBackend


@pytest.fixture(autouse=True)
def _poison_outputs(monkeypatch):
    """Recycled memory may hold an earlier, correct result, which would hide a missing write."""
    empty = CpuBackend.empty

    def poisoned(self, shape, dtype):
        tensor = empty(self, shape, dtype)
        tensor.view(torch.uint8).fill_(0xA5)
        return tensor

    monkeypatch.setattr(CpuBackend, "empty", poisoned)


@pytest.fixture(autouse=True)
def _default_threads():
    yield
    pyvlpre.set_num_threads(None)


@pytest.fixture(params=[1, 2, 7])
def threads(request):
    pyvlpre.set_num_threads(request.param)
    return request.param


@pytest.fixture(params=_cpu.instruction_sets())
def backend(request, monkeypatch):
    """Each set of kernels in turn."""
    monkeypatch.setenv("PYVLPRE_ISA", request.param)
    return CpuBackend()
