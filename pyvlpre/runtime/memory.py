"""Host memory for large outputs and decoded images.

Getting fresh pages from the system can cost several times more than filling them, above all in a
virtual machine. So large arrays get huge pages, and the memory of one that has been freed serves a
later one. Idle memory is bounded, and marked so that the system may take it back when it must.
"""

import contextlib
import mmap
import os
import weakref
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.errors import environment_int

if TYPE_CHECKING:
    import torch

HUGE_PAGE = 2 << 20

# Oldest first. Blocks come back from finalisers, which may run in the middle of any code here, so
# there is no lock: whoever succeeds in removing a block from the list owns it.
_idle: list[mmap.mmap] = []
os.register_at_fork(after_in_child=_idle.clear)


def allocate(size: int) -> NDArray[np.uint8]:
    """The memory is free again when the last view of the array has died."""
    if size < HUGE_PAGE:
        return np.empty(size, np.uint8)
    limit, block = reuse_limit(), _reuse(size) or _map(size)
    owner = np.frombuffer(block, np.uint8, size)
    weakref.finalize(owner, _retire, block, limit).atexit = False
    return owner


def pinned(size: int, gpu: "torch.device") -> "torch.Tensor":
    """For an upload. torch keeps such memory from being used again until its copies are done."""
    import torch

    with torch.cuda.device(gpu):  # or this thread might start up the first GPU
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


def reuse_limit() -> int:
    """In bytes."""
    megabytes = environment_int("PYVLPRE_REUSE_MB", least=0)
    return (1024 if megabytes is None else megabytes) << 20


def _claim(block: mmap.mmap) -> bool:
    try:
        _idle.remove(block)
    except ValueError:
        return False
    return True


def _reuse(size: int) -> mmap.mmap | None:
    fitting = (it for it in sorted(_idle, key=len) if size <= len(it) <= 2 * size)
    return next(filter(_claim, fitting), None)


def _map(size: int) -> mmap.mmap:
    _release(size)  # so that keeping idle blocks does not raise the peak
    try:
        block = mmap.mmap(-1, -(-size // HUGE_PAGE) * HUGE_PAGE, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size} bytes for the output") from error
    with contextlib.suppress(AttributeError, OSError):  # a hint that not every system knows
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _retire(block: mmap.mmap, limit: int) -> None:
    if len(block) <= limit:
        _cpu.advise_idle(block)
        _idle.append(block)
    _release(sum(map(len, _idle.copy())) - limit)


def _release(size: int) -> None:
    for block in _idle.copy():
        if size > 0 and _claim(block):
            size -= len(block)
