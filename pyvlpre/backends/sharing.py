"""Outputs in shared memory, which a DataLoader's worker hands over without a copy."""

import math
import os
import weakref

import torch
from torch.multiprocessing import reductions
from torch.utils.data import get_worker_info

from pyvlpre.backends.base import Backend
from pyvlpre.backends.cpu import CpuBackend

_LEAST_BYTES = 1 << 20
_MOST_ALIVE = 32  # each holds a file descriptor


class _Ledger:
    """New shared memory is slower to fill than our reused memory. So it is a loss to a worker that
    copies its samples into a batch, and that shows in how many outputs are never sent."""

    def __init__(self) -> None:
        self.alive, self.balance = 0, 0

    def close(self, address: int, size: int) -> None:
        was_sent = any(it.cdata == address for it in list(reductions.shared_cache.values()))
        self.alive -= 1
        self.balance += 2 * size if was_sent else -size


_ledger = _Ledger()
os.register_at_fork(after_in_child=_ledger.__init__)  # type: ignore[misc]


class _SharingBackend(CpuBackend):
    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < _LEAST_BYTES or _ledger.alive >= _MOST_ALIVE or _ledger.balance < -4 * size:
            return super().empty(shape, dtype)
        try:
            storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
        except RuntimeError:  # there is no room, which the DataLoader reports if it matters
            return super().empty(shape, dtype)
        _ledger.alive += 1
        weakref.finalize(storage, _ledger.close, storage._cdata, size).atexit = False
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)


def for_outputs(backend: Backend) -> Backend:
    is_in_a_worker = type(backend) is CpuBackend and get_worker_info() is not None
    return _SharingBackend() if is_in_a_worker else backend
