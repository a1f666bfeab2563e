"""Fills a batch's tensors with pixels as they are decoded."""

import itertools
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from pyvlpre.backends.base import Backend, Stack
from pyvlpre.backends.tensors import copy, empty, joined, write_fill
from pyvlpre.errors import Unsupported
from pyvlpre.media.arrays import overlaps
from pyvlpre.media.decoders import decode
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.media.video.index import VideoIndex, scan_index
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.pipeline.documents import Pages
from pyvlpre.pipeline.recipe import Delegated, Planned
from pyvlpre.pipeline.selection import selected
from pyvlpre.pipeline.traced import Journal
from pyvlpre.plan.items import BatchPlan, Mask, Placement, collate
from pyvlpre.runtime import limits, logger


class Result(NamedTuple):
    planned: Planned  # decoding may have corrected it
    tensors: list[torch.Tensor]  # one for each of the plan's shapes
    backend: Backend
    decoder: str
    inputs: dict[str, Any] | None = None  # from a delegated family, as is the journal
    journal: Journal | None = None

    def model_inputs(self, on_host: Collection[str] = ()) -> dict[str, Any]:
        if self.inputs:
            return self.inputs
        plan, first = self.planned.plan, self.tensors[0]
        inputs: dict[str, Any] = dict(zip(plan.shapes, self.tensors, strict=True))
        for name, rows in plan.parts.items():
            inputs[name] = joined([first[it] for it in rows])
        for name, value in plan.inputs.items():
            if isinstance(value, list):
                inputs[name] = list(value)  # plans are shared
            else:  # a large mask is a broadcast of a small one, and only that has to travel
                small = torch.from_numpy(value.make() if isinstance(value, Mask) else value.copy())
                make = empty if name in on_host else self.backend.empty
                inputs[name] = copy(make(value.shape, small.dtype), small)
        return inputs


def run(
    planned: Planned,
    backend: Backend,
    decoder: str = "auto",
    out: torch.Tensor | None = None,
    apart: bool = False,
) -> Result:
    """With `apart`, each item gets tensors of its own, which follow each other in the result."""
    recipe, media = planned.recipe, planned.media
    if isinstance(media, VideoIndex):
        name = media.source.name
    elif isinstance(media, Pages):
        name = media.document.name
    else:
        name = media[0].name if len(media) == 1 else f"{len(media)} images"
        for picture in dict.fromkeys(media) if out is not None else ():
            if picture.in_memory and overlaps(picture.load(), out):
                raise ValueError(f"out overlaps the memory of {picture.name}")
    try:
        media = (planned := selected(planned)).media
        if isinstance(planned.family, Delegated):
            check_limits(planned.plan, planned.recipe.dtype, name)
            return _moved_to(out, planned.family.run(planned, backend, decoder))
        arrivals, ran = decode(media, planned.frames or (), decoder, backend.device)
        logger.debug("%s: decoding with %s, for decoder=%r", name, ran, decoder)
        tensors = execute(planned.plan, arrivals, backend, planned.recipe.dtype, name, out, apart)
        return Result(planned, tensors, backend, ran)
    except Misprediction:
        assert isinstance(media, VideoIndex)
        if media.request.only_known:
            raise Unsupported("its timestamps proved wrong") from None
    logger.debug("%s: decoding from the start, since its timestamps proved wrong", name)
    return run(recipe.plan(scan_index(media.request)), backend, decoder, out, apart)


def _moved_to(out: torch.Tensor | None, result: Result) -> Result:
    if out is None:
        return result
    (made,) = result.tensors
    out = _fit(out, made.shape, made.dtype, result.backend).copy_(made)
    inputs = {name: out if it is made else it for name, it in result.model_inputs().items()}
    return result._replace(tensors=[out], inputs=inputs)


def execute(
    plan: BatchPlan,
    arrivals: Arrivals,
    backend: Backend,
    dtype: torch.dtype,
    name: str,
    out: torch.Tensor | None = None,
    apart: bool = False,
) -> list[torch.Tensor]:
    """`out` serves as the first tensor."""
    check_limits(plan, dtype, name)
    logger.debug("%s: computing with the %s kernels, %s", name, backend.name, backend.reason)
    owners: Sequence[int] = ()
    if apart:
        plans = [collate([it]) for it in plan.items]
        targets = [_allocated(it, backend, dtype, out) for it in plans]
        owners = [n for n, it in enumerate(plans) for _ in it.placements]
        placements: Sequence[Placement] = [it for own in plans for it in own.placements]
    else:
        targets, placements = [_allocated(plan, backend, dtype, out)], plan.placements
    try:
        for group in arrivals:
            _write(group, placements, owners, targets, backend)
            del group  # free these pixels while the next are awaited
    finally:
        arrivals.close()
    return [tensor for it in targets for tensor in it] if apart else targets[0]


def _write(
    group: list[tuple[int, Pixels]],
    placements: Sequence[Placement],
    owners: Sequence[int],
    targets: Sequence[list[torch.Tensor]],
    backend: Backend,
) -> None:
    """A stack of pixels stays whole for as long as its pictures share a plan."""
    work: dict[int, list[Stack]] = {}
    for position, pixels in group:
        first, own = 0, placements[position : position + pixels.stack_height]
        for plan, alike in itertools.groupby(own, operator.itemgetter(0)):
            offsets = [it.offsets for it in alike]
            stack = Stack(plan, pixels.part(first, len(offsets)), offsets)
            work.setdefault(owners[position] if owners else 0, []).append(stack)
            first += len(offsets)
    for owner, stacks in work.items():
        backend.run(stacks, targets[owner])


def check_limits(plan: BatchPlan, dtype: torch.dtype, name: str) -> None:
    tiles, size = sum(plan.num_tiles), plan.nbytes(dtype.itemsize)
    if tiles > (most := limits.current()).tiles or size > most.output_bytes:
        limits.check("tiles", tiles, f"{name}: a batch of {tiles:,} tiles")
        limits.check("output_bytes", size, f"{name}: an output of {size:,} bytes")
    for picture in plan.pictures:
        limits.check_size(picture, name, "a resized picture of")


def _allocated(
    plan: BatchPlan, backend: Backend, dtype: torch.dtype, out: torch.Tensor | None
) -> list[torch.Tensor]:
    first, *others = plan.shapes.values()
    tensors = [backend.empty(first, dtype) if out is None else _fit(out, first, dtype, backend)]
    tensors += [backend.empty(shape, dtype) for shape in others]
    for fill in plan.fills:
        write_fill(tensors[fill.tensor], fill)
    return tensors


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
