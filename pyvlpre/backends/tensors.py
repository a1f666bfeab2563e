"""Making tensors on the host, and copying them about on any device.

Note [torch's threads]
torch splits a large copy on the CPU among OpenMP's threads. Once a process has done that, a child
that it forks hangs at its own first try. So on the CPU, all copies here are made by numpy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pyvlpre.media.pixels import Apart
from pyvlpre.plan.work import Fill
from pyvlpre.runtime import memory
from pyvlpre.runtime.tensors import as_array

HOST = torch.device("cpu")
_PART = 1 << 19  # values


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if (size := math.prod(shape) * dtype.itemsize) < memory.HUGE_PAGE:
        return torch.empty(size=shape, dtype=dtype, device=HOST)
    return torch.frombuffer(memory.allocate(size), dtype=dtype).view(shape).detach()


def as_one(memory: torch.Tensor | Apart) -> torch.Tensor:
    return torch.cat(memory.flat()) if isinstance(memory, Apart) else memory


def copy(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """`source` has the same type, and is broadcast. Returns `target`."""
    if target.is_cpu and source.is_cpu:
        np.copyto(as_array(target), as_array(source))
        return target
    return target.copy_(source.to(target.device, non_blocking=not target.is_cpu))


def fill(target: torch.Tensor, value: float) -> torch.Tensor:
    if not target.is_cpu:
        return target.fill_(value)
    wide = torch.float32 if target.dtype in (torch.float16, torch.bfloat16) else target.dtype
    return copy(target, torch.tensor(value, dtype=wide, device="cpu").to(target.dtype))


def write_fill(tensor: torch.Tensor, it: Fill) -> None:
    last = it.start + sum((n - 1) * stride for n, stride in zip(it.shape, it.strides, strict=True))
    if min(it.start, *it.strides) < 0 or last >= tensor.numel():
        raise ValueError("a fill reaches outside its tensor")
    fill(tensor.view(-1)[it.start :].as_strided(it.shape, it.strides), it.value)


def joined(parts: Sequence[torch.Tensor], axis: int = 0) -> torch.Tensor:
    if len(parts) == 1 or not parts[0].is_cpu:
        return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)
    shape = list(parts[0].shape)
    shape[axis] = sum(it.shape[axis] for it in parts)
    result = empty(tuple(shape), parts[0].dtype)
    np.concatenate([as_array(it) for it in parts], axis, out=as_array(result))
    return result


def cast_floats(dtype: Any, value: Any) -> Any:
    """Any other value stays as it is."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        if dtype == torch.bfloat16:
            raise ValueError("numpy has no bfloat16; pass return_tensors='pt'")
        return value.astype(str(dtype).removeprefix("torch."), copy=False)
    is_floats = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.to(dtype) if is_floats else value


def changed_in_parts(images: torch.Tensor, change: Callable[[Any], Any]) -> Any:
    """Parts that fit the cache, into reused memory, spare most page faults."""
    count = images.numel() // _PART
    is_usual = images.ndim == 4 and images.is_cpu and not images.requires_grad
    if not (is_usual and images.is_contiguous() and 8 <= count <= len(images)):
        return change(images)
    parts = images.chunk(count)
    if (changed := change(parts[0])) is parts[0] or changed.shape != parts[0].shape:
        return change(images)
    result = empty(tuple(images.shape), changed.dtype)
    for n, target in enumerate(result.chunk(count)):
        target.copy_(change(parts[n]) if n else changed)
    return result
