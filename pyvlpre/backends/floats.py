"""Pictures whose levels are held as float32, for which only the CPU has kernels."""

import contextlib
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import Unsupported
from pyvlpre.media.pixels import Arrivals
from pyvlpre.plan import Size
from pyvlpre.runtime import limits, logger, memory
from pyvlpre.runtime.threads import num_threads


def resized_in_floats(frames: Arrivals, count: int, size: Size, name: str) -> torch.Tensor:
    """[count, 3, height, width]. See Note [Float resize] in csrc/cpu/float_taps.h."""
    backend, shape = CpuBackend(), (count, 3, size[1], size[0])
    with contextlib.closing(frames):
        limits.check_size(size, name, "a resized picture of")
        nbytes = math.prod(shape) * torch.float32.itemsize
        limits.check("output_bytes", nbytes, f"{name}: an output of {nbytes:,} bytes")
        logger.debug("%s: resizing in floating point with the %s kernels", name, backend.name)
        result = backend.empty(shape, torch.float32)
        for group in frames:
            limits.check_size((size[0], group[0][1].size[1]), name, "a resized picture of")
            _cpu.resize_in_floats(group, size, result.numpy(), backend.kernels, num_threads())
            del group  # free these pixels while the next are awaited
    return result


def as_levels(values: NDArray[Any]) -> NDArray[np.uint8]:
    """The same float32 values as bytes, with their axes in the same order in memory."""
    order = np.argsort([-it for it in values.strides], kind="stable")
    dense = np.require(values.transpose(order), requirements=["C", "A"])
    levels = memory.allocate(dense.size)
    if not _cpu.to_levels(dense, levels, CpuBackend().kernels, num_threads()):
        raise Unsupported("float32 frames must hold whole numbers from 0 to 255")
    return levels.reshape(dense.shape).transpose(np.argsort(order))
