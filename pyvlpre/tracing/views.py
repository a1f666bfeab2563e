"""Reading from a lazy tensor's pieces where each picture lies in it."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyvlpre.plan import Size
from pyvlpre.plan.geometry import SAME, Affine, followed, through
from pyvlpre.tracing.pieces import (
    CHANNEL,
    FRAME,
    Chain,
    Piece,
    Root,
    X,
    Y,
    coordinates,
    dense,
    moved,
)


class Seen(NamedTuple):
    """A picture that some tiles or patches make together."""

    root: Root  # one of the caller's
    matrix: Affine  # from that to the view
    size: Size
    grid: Size | None  # of tiles

    @property
    def rank(self) -> tuple[float, int]:
        """The main view shows most of its source, and then is the largest."""
        a, b, c, d, e, f = self.matrix
        width, height = self.root.size
        shown = 1.0
        for start, length, side in (
            (c, a * width + b * height, self.size[0]),
            (f, d * width + e * height, self.size[1]),
        ):
            low, high = sorted((start, start + length))
            shown *= (min(high, side) - max(low, 0)) / (high - low)
        return round(shown, 1), math.prod(self.size)


class _Tiles(NamedTuple):
    size: Size
    step: int  # from one pixel to the next

    @property
    def strides(self) -> tuple[int, int]:
        return self.step, self.step * self.size[0]

    def place(self, address: int) -> tuple[int, int]:
        y, x = divmod(address // self.step % math.prod(self.size), self.size[0])
        return x, y


def views_in(pieces: Sequence[Piece], shape: Sequence[int]) -> Iterator[Seen]:
    """Of a dense tensor. A picture whose place cannot be told is left out."""
    by_source = collections.defaultdict[Chain, list[Piece]](list)
    for piece in pieces:
        if piece.source:
            by_source[piece.source].append(piece)
    constants = [it for it in pieces if not it.source]
    for source, own in by_source.items():
        if not (found := _in_tiles(own, shape) or _in_patches(own, shape, constants)):
            continue
        matrix = followed(through(source.stages, source.root.size), found[0])
        for root, first in _origins(source.root, own):
            yield Seen(root, followed(first, matrix), *found[1:])


def _origins(root: Root, pieces: Sequence[Piece]) -> Iterator[tuple[Root, Affine]]:
    """The caller's pictures that the pieces show, each with its way to their root."""
    if not root.contents:
        yield root, SAME
        return
    one = (1, 3, *root.size[::-1])
    for frame in {it for piece in pieces for it in _frames(piece)}:
        own = moved(root.contents.pieces, dense(one, frame * math.prod(one)), dense(one))
        yield from ((it.root, it.matrix) for it in views_in(own, one) if it.size == root.size)


def _frames(piece: Piece) -> set[int]:
    frames = {piece.box.origin // FRAME}
    for count, _, step in piece.box.digits:
        frames = {
            it + n * round(step / FRAME)
            for it in frames
            for n in range(count if abs(step) > FRAME // 2 else 1)
        }
    return frames


def _corners(pieces: Sequence[Piece]) -> Iterator[tuple[int, int, int]]:
    """The address, x and y of the outermost pixels of each piece, in its first frame."""
    for start, origin, digits in (it.box for it in pieces):
        moves = [
            ((0, 0), ((count - 1) * stride, (count - 1) * step))
            for count, stride, step in digits
            if 0 < abs(step) < CHANNEL // 2
        ]
        for chosen in itertools.product(*moves):
            *_, y, x = coordinates(origin + sum([it[1] for it in chosen]))
            yield start + sum([it[0] for it in chosen]), x, y


def _in_tiles(pieces: Sequence[Piece], shape: Sequence[int]) -> tuple[Affine, Size, Size] | None:
    """If the tensor's last axes are those of pictures. Padding within those counts."""
    is_packed = len(shape) > 2 and shape[-1] == 3 and shape[-3] != 3
    tiles = _Tiles((shape[-2], shape[-3]), 3) if is_packed else _Tiles((shape[-1], shape[-2]), 1)
    digits = {(stride, step) for it in pieces for _, stride, step in it.box.digits}
    # How far a step along the source's x, and along its y, goes in the tensor.
    along = [
        min(
            (stride * step // unit for stride, step in digits if abs(step) == unit),
            key=abs,
            default=usual,
        )
        for unit, usual in zip((X, Y), tiles.strides, strict=True)
    ]
    if sorted(map(abs, along)) != list(tiles.strides):
        return None
    for stride, step in digits:
        within = step * along[0] if abs(step) < Y else step // Y * along[1]
        if (
            abs(step) < CHANNEL // 2
            and stride != within
            and stride % (tiles.step * math.prod(tiles.size))
        ):
            return None
    (a, b), (d, e) = ([it // unit * (abs(it) == unit) for it in along] for unit in tiles.strides)
    lefts, tops = [], []  # of the tiles, among the source's pixels once those are turned
    for address, x, y in _corners(pieces):
        column, row = tiles.place(address)
        lefts.append(a * x + b * y - (a + b < 0) - column)
        tops.append(d * x + e * y - (d + e < 0) - row)
    size = max(lefts) - min(lefts) + tiles.size[0], max(tops) - min(tops) + tiles.size[1]
    grid = math.ceil(size[0] / tiles.size[0]), math.ceil(size[1] / tiles.size[1])
    return (a, b, -min(lefts), d, e, -min(tops)), size, grid


def _in_patches(
    pieces: Sequence[Piece], shape: Sequence[int], constants: Sequence[Piece]
) -> tuple[Affine, Size, None] | None:
    """The part of the source that is there, if its top left pixel comes first, after no padding."""
    addresses, xs, ys = zip(*_corners(pieces), strict=True)
    first = min(addresses)
    if (first, min(xs), min(ys)) not in zip(addresses, xs, ys, strict=True):
        return None
    begins_a_sample = first % math.prod(shape[-2:]) == 0
    if not begins_a_sample and moved(constants, dense((1,), first - 1), dense((1,))):
        return None
    size = max(xs) + 1 - min(xs), max(ys) + 1 - min(ys)
    return (1, 0, -min(xs), 0, 1, -min(ys)), size, None
