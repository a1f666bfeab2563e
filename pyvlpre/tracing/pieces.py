"""What a lazy tensor's memory holds, and moving it about."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from pyvlpre.errors import Unsupported
from pyvlpre.plan import Size
from pyvlpre.plan.stages import Stage
from pyvlpre.tracing.lattice import Lattice, cut, is_nested, lattice_of, span
from pyvlpre.tracing.levels import Levels

# A place in a source is one number, in which these are the steps along its four axes.
X, Y, CHANNEL, FRAME = 1, 1 << 26, 1 << 52, 1 << 56

Axes = tuple[int, ...]


class Root:
    """Pictures of one size. They are the caller's, or else an earlier uint8 result."""

    def __init__(self, size: Size, frames: int, contents: "Contents | None" = None) -> None:
        self.size, self.frames, self.contents = size, frames, contents


class Chain(NamedTuple):
    root: Root
    stages: tuple[Stage, ...] = ()  # each reads the one before

    @property
    def size(self) -> Size:
        return self.stages[-1].canvas.size if self.stages else self.root.size

    @property
    def is_resized(self) -> bool:
        """Whether its first stage takes the whole picture."""
        return bool(self.stages) and not self.stages[0].region

    def then(self, stage: Stage) -> "Chain":
        return Chain(self.root, (*self.stages, stage))


class Piece(NamedTuple):
    box: Lattice
    source: Chain | None  # None for a constant
    levels: Levels


class Contents(NamedTuple):
    """Of some memory, which the pieces cover without overlapping."""

    pieces: Sequence[Piece]
    length: int
    dtype: torch.dtype


class Place(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    start: int = 0

    @property
    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, _dense_strides(tuple(self.shape)), strict=True)
        return all(count == 1 or own == usual for count, own, usual in pairs)

    @property
    def box(self) -> Lattice:
        return lattice_of(
            self.start, 0, [(*it, 0) for it in zip(self.shape, self.strides, strict=True)]
        )


def place_of(tensor: torch.Tensor) -> Place:
    return Place(tensor.shape, tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]


def dense(shape: Sequence[int], start: int = 0) -> Place:
    return Place(shape, _dense_strides(tuple(shape)), start)


@functools.lru_cache(maxsize=256)
def _dense_strides(shape: Axes) -> Axes:
    return tuple([math.prod(shape[n + 1 :]) for n in range(len(shape))])


def coordinates(origin: int) -> tuple[int, int, int, int]:
    """The frame, the channel, y and x."""
    return origin // FRAME, origin % FRAME // CHANNEL, origin % CHANNEL // Y, origin % Y


def moved(pieces: Sequence[Piece], old: Place, new: Place) -> list[Piece]:
    """What the old view sees, at the addresses of the new one, which has the same shape."""
    if 0 in old.shape:
        return []
    move = _move(tuple(old.shape), tuple(old.strides), tuple(new.strides))
    (digits, length, is_block), first, shift = move, old.start, new.start - old.start
    result, last = [], first + length
    for box, source, levels in pieces:
        if box.start > last or (end := box.start + span(box.digits)) < first:
            continue
        if is_block and box.start >= first and end <= last:
            result.append(Piece(Lattice(box.start + shift, box.origin, box.digits), source, levels))
        else:
            result += [
                Piece(it, source, levels) for it in cut(first, digits, (new.start, 0), box, True)
            ]
    return result


@functools.lru_cache(maxsize=1024)
def _move(shape: Axes, old: Axes, new: Axes) -> tuple[tuple[Any, ...], int, bool]:
    """Its digits, their span, and whether it only shifts a block without gaps."""
    digits = tuple([(n, a, b, 0) for n, a, b in zip(shape, old, new, strict=True) if n > 1])
    length = span(digits)
    return digits, length, all(it[1] == it[2] for it in digits) and length + 1 == math.prod(shape)


def without(pieces: Sequence[Piece], view: Place) -> list[Piece]:
    """What is left when that view is overwritten."""
    if 0 in view.shape:
        return list(pieces)
    hole = view.box
    if not is_nested(hole.digits):
        raise Unsupported("it writes to overlapping places")
    first, last = hole.start, hole.start + span(hole.digits)
    is_block, result = last - first + 1 == math.prod(view.shape), []
    for piece in pieces:
        start, origin, own = piece.box
        if start > last or (end := start + span(own)) < first:
            result.append(piece)
        elif not (is_block and start >= first and end <= last):
            digits = tuple([(count, stride, stride, step) for count, stride, step in own])
            parts = cut(start, digits, (start, origin), hole, False)
            result += [Piece(it, piece.source, piece.levels) for it in parts]
    return result


def joined(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Code that loops over tiles leaves a piece for each. Evenly spaced ones become one again."""
    for _ in range(2 * (len(pieces) > 2)):  # into rows, and into a grid
        runs: list[tuple[Piece, int, int, int]] = []
        for piece in sorted(pieces, key=lambda it: it.box.start):
            if (
                runs
                and piece[1:] == (run := runs[-1])[0][1:]
                and piece.box.digits == run[0].box.digits
            ):
                first, count, stride, step = run
                gap, move = piece.box.start - first.box.start, piece.box.origin - first.box.origin
                is_next = (gap, move) == (count * stride, count * step)
                if is_next or (count == 1 and _continues(first.box, move)):
                    runs[-1] = first, count + 1, gap // count, move // count
                    continue
            runs.append((piece, 1, 0, 0))
        pieces = [
            it._replace(box=lattice_of(*it.box[:2], [*it.box.digits, (n, stride, step)]))
            if n > 1
            else it
            for it, n, stride, step in runs
        ]
    return pieces


def _continues(box: Lattice, move: int) -> bool:
    return any(count * step == move for count, _, step in box.digits)
