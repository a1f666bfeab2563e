"""Outputs in shared memory, which a DataLoader's worker hands over without a copy.

New shared memory costs several times more than filling it, so a worker reuses its blocks. Each
output opens its block anew, and locks that open file. The system drops the lock once no process
has the file open or mapped, and that is how the worker knows that the block is free.
"""

import fcntl
import math
import os
import sys
import threading

import torch
from torch.multiprocessing import get_sharing_strategy
from torch.utils.data import get_worker_info

from pyvlpre.backends.base import Backend
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.runtime import logger, memory

_LEAST_BYTES = 1 << 20
_MOST_BLOCKS = 32  # each takes up to two file descriptors
_MAPPED_AT_ONCE = 1 << 16  # bytes, when Linux meets a read; for a write it maps only one page


class _Blocks:
    def __init__(self) -> None:
        self._lock, self._sizes = threading.Lock(), dict[int, int]()  # by their descriptors

    def forget(self) -> None:
        """In a forked child."""
        for block in self._sizes:
            os.close(block)
        self._lock, self._sizes = threading.Lock(), {}

    def storage(self, size: int) -> torch.UntypedStorage | None:
        """None if all the blocks are in use."""
        with self._lock:
            if (block := self._free_block(size)) is None:
                return None
            if not size <= self._sizes[block] <= 2 * size:
                os.ftruncate(block, size)
                self._sizes[block] = size
            with open(f"/proc/self/fd/{block}", "r+b", buffering=0) as file:  # noqa: PTH123
                fcntl.flock(file, fcntl.LOCK_SH)
                return torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), size)  # type: ignore[attr-defined]

    def _free_block(self, size: int) -> int | None:
        """The one nearest in size. The others are closed as far as they exceed the limit."""
        free = sorted(filter(_is_free, self._sizes), key=lambda it: abs(self._sizes[it] - size))
        while sum(self._sizes[it] for it in free[1:]) > memory.reuse_limit():
            del self._sizes[free[-1]]
            os.close(free.pop())
        if not free and len(self._sizes) < _MOST_BLOCKS:
            free.append(os.memfd_create("pyvlpre"))
            self._sizes[free[0]] = 0
        return free[0] if free else None


def _is_free(block: int) -> bool:
    try:
        fcntl.flock(block, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    fcntl.flock(block, fcntl.LOCK_UN)
    return True


_blocks = _Blocks()
os.register_at_fork(after_in_child=_blocks.forget)


class _SharingBackend(CpuBackend):
    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        try:
            storage = _blocks.storage(size) if size >= _LEAST_BYTES else None
        except (OSError, RuntimeError) as error:  # as when the descriptors have run out
            logger.debug("an output is not in shared memory: %s", error)
            storage = None
        if storage is None:
            return super().empty(shape, dtype)
        flat = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
        flat.numpy()[::_MAPPED_AT_ONCE].sum()
        return flat.view(dtype).view(shape)


def for_outputs(backend: Backend) -> Backend:
    is_in_a_worker = type(backend) is CpuBackend and get_worker_info() is not None
    can_share = sys.platform == "linux" and get_sharing_strategy() == "file_descriptor"  # type: ignore[no-untyped-call]
    return _SharingBackend() if is_in_a_worker and can_share else backend
