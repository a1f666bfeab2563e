"""Levels that are held as float32, as bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import Unsupported
from pyvlpre.runtime import memory
from pyvlpre.runtime.threads import num_threads


def as_levels(values: NDArray[Any]) -> NDArray[np.uint8]:
    """The same float32 values as bytes, with their axes in the same order in memory."""
    order = np.argsort([-it for it in values.strides], kind="stable")
    dense = np.require(values.transpose(order), requirements=["C", "A"])
    levels = memory.allocate(dense.size)
    if not _cpu.to_levels(dense, levels, CpuBackend().kernels, num_threads()):
        raise Unsupported("float32 frames must hold whole numbers from 0 to 255")
    return levels.reshape(dense.shape).transpose(np.argsort(order))
