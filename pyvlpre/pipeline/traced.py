"""Gives a trace its sources, and runs what it has recorded."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from pyvlpre.backends import backend_for
from pyvlpre.backends.base import Backend, Stack
from pyvlpre.backends.tensors import as_array, write_fill
from pyvlpre.media.decoders import decode
from pyvlpre.media.image.pictures import Picture, open_images
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.runtime import limits, logger
from pyvlpre.tracing import arithmetic, movement
from pyvlpre.tracing.lazy import Lazy, Trace
from pyvlpre.tracing.levels import BYTES
from pyvlpre.tracing.lowering import Job, Lowered, lower
from pyvlpre.tracing.pictures import piece_of
from pyvlpre.tracing.pieces import (
    CHANNEL,
    FRAME,
    Contents,
    Piece,
    Root,
    Source,
    View,
    X,
    Y,
    coordinates,
    dense,
)

_REGISTERED = arithmetic, movement  # importing them lists their operations


class Frames(NamedTuple):
    video: VideoIndex
    numbers: list[int]


Media = Sequence[Picture] | Frames


@dataclasses.dataclass
class Journal:
    """The decoder that is asked for, and then what ran."""

    decoder: str = "auto"
    ran: str = "pillow"
    lowered: Lowered | None = None
    tensors: Sequence[torch.Tensor] = ()


class Sources(dict[Root, Media]):
    def __init__(self, journal: Journal | None = None) -> None:
        self.journal = journal or Journal()


class Recording:
    """The media of one call, and the trace of what is done with them."""

    tracer = Trace

    def __init__(self, without_values: bool = False, journal: Journal | None = None) -> None:
        """`without_values` gives meta tensors wherever the code needs pixels."""
        self.media, self.without_values = Sources(journal), without_values
        self.trace = self.tracer(functools.partial(_midway, self.media, without_values))

    def pictures(self, frames: Frames) -> list[Picture]:
        return _decoded(self.add(frames), self.media)

    def add(self, media: Media) -> Root:
        if isinstance(media, Frames):
            root = Root(media.video.geometry.size, len(media.numbers))
        else:
            root = Root(media[0].size, len(media))
        self.media[root] = media
        return root

    def lazy(self, root: Root, meta: torch.Tensor, axes: str) -> Lazy:
        """`meta` has the shape and strides. `axes` names its axes, such as "HWC" or "TCHW"."""
        with torch._C.DisableTorchFunction():
            strides = [meta.stride(axes.index(it)) if it in axes else 0 for it in "TCHW"]
            view = View((root.frames, 3, *root.size[::-1]), strides)
            return self.trace.new(meta, [piece_of(Source(root), view)])


def _midway(
    media: Sources, without_values: bool, tensors: Sequence[Contents]
) -> list[torch.Tensor]:
    """The code may ask for a video's pixels many times, so its frames are decoded once."""
    if without_values and any(piece.source for it in tensors for piece in it.pieces):
        return [torch.empty(it.length, dtype=it.dtype, device="meta") for it in tensors]
    lowered = lower(tensors)
    for root in lowered.jobs.keys() & media.keys():
        if isinstance(media[root], Frames):
            media[root] = _decoded(root, media)
    return run_lowered(lowered, media, backend_for("cpu"))


def _decoded(root: Root, media: Sources) -> list[Picture]:
    return open_images(_rendered(Source(root), media, backend_for("cpu")), "CHW")


def run_lowered(lowered: Lowered, media: Sources, backend: Backend) -> list[torch.Tensor]:
    """Returns a flat tensor for each."""
    if lowered.leftovers and backend.device.type != "cpu":
        return [it.to(backend.device) for it in run_lowered(lowered, media, backend_for("cpu"))]
    _check_limits(lowered)
    tensors = [backend.empty((length,), dtype) for length, dtype in lowered.tensors]
    for fill in lowered.fills:
        write_fill(tensors[fill.tensor], fill)

    write = functools.partial(_write, media.journal, tensors, backend)
    stills: list[tuple[Picture, list[Job]]] = []  # all in one go, so that they decode in parallel
    for root, jobs in lowered.jobs.items():
        own = media[root] if root.contents is None else _earlier(root, media, backend)
        if isinstance(own, Frames):
            write(own.video, [own.numbers[it] for it in jobs], list(jobs.values()))
        elif own[0].is_stack:
            write(own, (), [jobs.get(it, []) for it in range(len(own))])
        else:
            stills += [(own[frame], it) for frame, it in jobs.items()]
    if stills:
        write([it for it, _ in stills], (), [it for _, it in stills])

    if not lowered.leftovers:
        return tensors
    rendered = functools.cache(lambda source, levels: _rendered(source, media, backend, levels))
    for tensor, piece in lowered.leftovers:
        levels = piece.levels if piece.levels.table else BYTES
        _gather(piece, rendered(piece.source, levels), tensors[tensor])
    return tensors


def _check_limits(lowered: Lowered) -> None:
    size = sum([length * dtype.itemsize for length, dtype in lowered.tensors])
    limits.check("output_bytes", size, f"an output of {size:,} bytes")
    jobs = (it for frames in lowered.jobs.values() for own in frames.values() for it in own)
    for plan in {id(it.placement.plan): it.placement.plan for it in jobs}.values():
        for picture in plan.pictures():
            limits.check_size(picture, "the call", "a resized picture of")


def _write(
    journal: Journal,
    tensors: list[torch.Tensor],
    backend: Backend,
    media: Any,
    frames: Sequence[int],
    jobs: Sequence[list[Job]],
) -> None:
    is_at_hand = not frames and all(it.in_memory for it in media)
    lacks_gpu = journal.decoder == "nvdec" and backend.device.type == "cpu"
    decoder = "auto" if is_at_hand or lacks_gpu else journal.decoder
    arrivals, ran = decode(media, frames, decoder, backend.device)
    journal.ran = journal.ran if is_at_hand else ran
    logger.debug("a traced call: decoding with %s, for the %s kernels", ran, backend.name)
    with contextlib.closing(arrivals):
        for group in arrivals:
            work = collections.defaultdict(list)
            for position, pixels in group:
                for n in range(pixels.stack_height):
                    for numbers, (plan, offsets) in jobs[position + n]:
                        work[numbers].append(Stack(plan, pixels.part(n, 1), [offsets]))
            for numbers, stacks in work.items():
                backend.run(stacks, [tensors[it] for it in numbers])
            del group, work  # free these pixels while the next are awaited


def _earlier(root: Root, media: Sources, backend: Backend) -> Media:
    assert root.contents
    (flat,) = run_lowered(lower([root.contents]), media, backend)
    return open_images(flat.view(root.frames, 3, *root.size[::-1]), "CHW")


def _rendered(
    source: Source, media: Sources, backend: Backend, levels: Any = BYTES
) -> torch.Tensor:
    """[frames, 3, height, width]"""
    view = dense((source.root.frames, 3, *source.size[::-1]))
    contents = Contents(
        [piece_of(source, view, levels=levels)],
        view.shape[0] * view.strides[0],
        levels.values.dtype,
    )
    return run_lowered(lower([contents]), media, backend)[0].view(*view.shape)


def _gather(piece: Piece, rendered: torch.Tensor, tensor: torch.Tensor) -> None:
    """Writes a piece with numpy, which can follow any strides. `rendered` has gone through the
    piece's table if the kernels can write that."""
    start, origin, digits = piece.box

    def seen(array: Any, start: int, strides: list[int]) -> Any:
        strides = [it * array.itemsize for it in strides]
        return np.lib.stride_tricks.as_strided(array[start:], [it[0] for it in digits], strides)

    def read(array: Any, strides: Sequence[int]) -> Any:
        units = dict(zip((FRAME, CHANNEL, Y, X), strides, strict=True))
        along = [(step, next((it for it in units if abs(step) >= it), X)) for *_, step in digits]
        first = int(np.dot(coordinates(origin), strides))
        return seen(array, first, [step // unit * units[unit] for step, unit in along])

    values, table = read(as_array(rendered.view(-1)), rendered.stride()), piece.levels.values
    if not piece.levels.table and not (table == BYTES.values).all():  # else it is only cast
        values = as_array(table)[read(np.arange(3), (0, 1, 0, 0)), values]
    seen(as_array(tensor), start, [it[1] for it in digits])[...] = values
