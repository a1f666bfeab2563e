import io

import pytest
import torch

from pyvlpre.backends.tensors import empty
from pyvlpre.runtime import memory

MB = 1 << 20


@pytest.fixture(autouse=True)
def _no_idle_blocks():
    memory._idle.clear()


def allocate(megabytes):
    return empty((megabytes, MB), torch.uint8)


def idle_megabytes():
    return sum(map(len, memory._idle)) // MB


@pytest.mark.parametrize(
    "keep",
    [lambda it: it[1:], lambda it: it.numpy(), lambda it: it.untyped_storage(), torch.from_dlpack],
)
def test_memory_is_reused_only_after_its_last_view_is_gone(keep):
    tensor = allocate(8)
    address, view = tensor.data_ptr(), keep(tensor)
    del tensor
    other = allocate(8)
    assert other.data_ptr() != address
    del view
    assert idle_megabytes() == 8
    assert allocate(6).data_ptr() == address


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setenv("PYVLPRE_REUSE_MB", "20")
    tensors = [allocate(8) for _ in range(5)]
    del tensors
    assert idle_megabytes() == 16
    larger = allocate(10)
    assert idle_megabytes() == 0  # the blocks that did not fit made room
    monkeypatch.setenv("PYVLPRE_REUSE_MB", "0")
    allocate(4)
    assert idle_megabytes() == 0
    del larger


def test_it_is_an_ordinary_tensor():
    tensor = empty((3, MB + 1), torch.bfloat16).fill_(2)
    assert tensor.untyped_storage().nbytes() == tensor.nbytes
    torch.save(tensor, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), tensor.share_memory_())
    tensor.requires_grad_().sum().backward()
    assert tensor.grad.all()
