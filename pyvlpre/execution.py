"""Fills a batch's tensors with pixels as they are decoded."""

import contextlib
import functools
from collections.abc import Sequence

import torch

from pyvlpre.backends.base import Backend
from pyvlpre.media.decoders import decode_video
from pyvlpre.media.index import VideoIndex
from pyvlpre.pixels import Arrivals
from pyvlpre.plan import BatchPlan


def execute(
    plan: BatchPlan,
    arrivals: Arrivals,
    backend: Backend,
    dtype: torch.dtype,
    out: torch.Tensor | None = None,
) -> list[torch.Tensor]:
    """Returns a tensor for each of the plan's shapes. `out` serves as the first."""
    first, *others = plan.shapes.values()
    tensors = [backend.empty(first, dtype) if out is None else _fit(out, first, dtype, backend)]
    tensors += [backend.empty(shape, dtype) for shape in others]
    with contextlib.closing(arrivals):
        for group in arrivals:
            backend.run([(plan.placements[position], it) for position, it in group], tensors)
            del group  # free these pixels while the next are awaited
    return tensors


def execute_video(
    plan: BatchPlan,
    index: VideoIndex,
    frames: Sequence[int],
    backend: Backend,
    dtype: torch.dtype,
    decoder: str = "auto",
    out: torch.Tensor | None = None,
) -> tuple[list[torch.Tensor], str]:
    """Also returns the name of the decoder that ran."""
    consume = functools.partial(execute, plan, backend=backend, dtype=dtype, out=out)
    return decode_video(index, frames, decoder, backend.device, consume)


def _fit(
    out: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype, backend: Backend
) -> torch.Tensor:
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if out.dtype != dtype or out.device != backend.device:
        raise ValueError(
            f"out must be {dtype} on {backend.device}, not {out.dtype} on {out.device}"
        )
    if out.shape[1:] != shape[1:] or len(out) < shape[0]:
        raise ValueError(f"out must have the shape {shape}, or more rows; not {tuple(out.shape)}")
    if not out.is_contiguous() or out.requires_grad:
        raise ValueError("out must be contiguous and must not require a gradient")
    return out if len(out) == shape[0] else out[: shape[0]]
