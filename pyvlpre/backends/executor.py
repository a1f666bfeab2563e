"""The one executor: it checks the limits, allocates, and writes pixels as they arrive."""

import contextlib
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import torch

from pyvlpre.backends.base import Backend, Stack
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.backends.tensors import copy, joined, write_fill
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.plan.items import BatchPlan, Mask
from pyvlpre.plan.work import Work, stretches_in
from pyvlpre.runtime import limits, logger


def execute(
    work: Work,
    dtypes: Sequence[torch.dtype],
    arrivals: Arrivals,
    backend: Backend,
    name: str,
    out: torch.Tensor | None = None,
) -> list[torch.Tensor]:
    """`out` serves as the first tensor."""
    with contextlib.closing(arrivals):
        kinds = list(zip(work.shapes, dtypes, strict=True))
        limits.check_output(sum([math.prod(shape) * it.itemsize for shape, it in kinds]), name)
        for picture in work.pictures:
            limits.check_size(picture, name, "a resized picture of")
        if work.wanted:
            kernels, reason = backend.name, backend.reason
            logger.debug("%s: computing with the %s kernels, %s", name, kernels, reason)
        tensors = [] if out is None else [fitting_part(out, *kinds[0], backend.device)]
        tensors += [backend.empty(*it) for it in kinds[len(tensors) :]]
        for fill in work.fills:
            write_fill(tensors[fill.tensor], fill)
        for group in arrivals:
            _write(group, work, tensors, backend)
            del group  # free these pixels while the next are awaited
    return tensors


def _write(
    group: list[tuple[int, Pixels]], work: Work, tensors: Sequence[torch.Tensor], backend: Backend
) -> None:
    """A stack of pixels stays whole for as long as its pictures share their plans."""
    stacks: dict[tuple[int, ...], list[Stack]] = {}
    for position, pixels in group:
        if (count := pixels.stack_height) == 1:
            for plan, numbers, offsets in work.placements[position]:
                stacks.setdefault(numbers, []).append(Stack(plan, pixels, [offsets]))
            continue
        is_all = count == len(work.placements)
        stretches = (
            work.stretches if is_all else stretches_in(work.placements[position : position + count])
        )
        for first, plan, numbers, places in stretches:
            stack = Stack(plan, pixels.part(first, len(places)), places)
            stacks.setdefault(numbers, []).append(stack)
    for numbers, listed in stacks.items():
        backend.run(listed, [tensors[it] for it in numbers])


def fitting_part(
    out: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """Of a caller's tensor, which may have more rows than are needed."""
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if out.dtype != dtype or out.device != device:
        raise ValueError(f"out must be {dtype} on {device}, not {out.dtype} on {out.device}")
    if out.shape[1:] != shape[1:] or len(out) < shape[0]:
        raise ValueError(f"out must have the shape {shape}, or more rows; not {tuple(out.shape)}")
    if not out.is_contiguous() or out.requires_grad:
        raise ValueError("out must be contiguous and must not require a gradient")
    return out if len(out) == shape[0] else out[: shape[0]]


def inputs_of(
    plan: BatchPlan,
    tensors: Sequence[torch.Tensor],
    backend: Backend,
    on_host: Collection[str] = (),
) -> dict[str, Any]:
    """The tensors of the plan's work and the model's other inputs, by its keywords."""
    inputs: dict[str, Any] = dict(zip(plan.shapes, tensors, strict=True))
    for name, rows in plan.parts.items():
        inputs[name] = joined([tensors[0][it] for it in rows])
    for name, value in plan.inputs.items():
        if isinstance(value, list):
            inputs[name] = list(value)  # plans are shared
            continue
        owner = CpuBackend() if name in on_host else backend
        small = owner.constant(plan.uploads[name], functools.partial(_values_of, value))
        inputs[name] = copy(owner.empty(value.shape, small.dtype), small)
    return inputs


def _values_of(value: Any) -> torch.Tensor:
    """A large mask is a broadcast of a small one, and only that has to travel."""
    return torch.from_numpy(value.make() if isinstance(value, Mask) else value.copy())
