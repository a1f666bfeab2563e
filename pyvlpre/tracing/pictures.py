"""Finding whole pictures among pieces, so that they can be padded on a canvas or resampled."""

import functools
import math
from collections.abc import Sequence

from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Box, Canvas, Stage
from pyvlpre.tracing.lattice import Lattice, lattice_of
from pyvlpre.tracing.levels import BYTES, Levels
from pyvlpre.tracing.pieces import (
    CHANNEL,
    FRAME,
    Axes,
    Chain,
    Contents,
    Piece,
    Place,
    Root,
    X,
    Y,
    coordinates,
    dense,
    moved,
)

Shape = tuple[int, int, int, int]  # frames, 3, height, width


def piece_of(
    source: Chain, view: Place, origin: int = 0, step: int = FRAME, levels: Levels = BYTES
) -> Piece:
    """The view's axes are the frames, the channels, y and x."""
    box = _box_of(tuple(view.shape), tuple(view.strides), view.start, origin, step)
    return Piece(box, source, levels)


@functools.lru_cache(maxsize=1024)
def _box_of(shape: Axes, strides: Axes, start: int, origin: int, step: int) -> Lattice:
    return lattice_of(start, origin, zip(shape, strides, (step, CHANNEL, Y, X), strict=True))


def whole(source: Chain, levels: Levels) -> Contents:
    """[frames, 3, height, width]"""
    shape = source.root.frames, 3, *source.size[::-1]
    return Contents([piece_of(source, dense(shape), levels=levels)], math.prod(shape), levels.dtype)


def frame_step(piece: Piece) -> int:
    return next((step for _, _, step in piece.box.digits if step % FRAME == 0), 0)


def as_one(pieces: Sequence[Piece], shape: Shape) -> Piece | None:
    """One piece for a dense block, if that is a part of a picture with one colour around it."""
    if len(found := [it for it in pieces if it.source]) != 1:
        return None
    (box, source, levels), (frames, _, height, width), block = found[0], shape, dense(shape)
    assert source
    counts, step = {step: count for count, _, step in box.digits}, frame_step(found[0])
    size, (top, left) = (counts.get(X, 1), counts.get(Y, 1)), divmod(box.start, width)
    frame, channel, y, x = coordinates(box.origin)
    seen = Place((frames, 3, size[1], size[0]), block.strides, box.start)
    if channel or left + size[0] > width or top + size[1] > height:
        return None
    if piece_of(source, seen, box.origin, step).box != box:
        return None
    if len(pieces) == 1:
        return found[0]

    colour, is_grey = [], len({it.levels for it in pieces if not it.source}) == 1
    for channel in range(3):
        plane = Place((frames, height * width), (block.strides[0], 1), channel * height * width)
        around = pieces if is_grey else moved(pieces, plane, plane)
        values = {it.levels.value for it in around if not it.source}
        colour.append(levels.level_of(values.pop(), channel) if len(values) == 1 else None)
    last = source.stages[-1] if source.stages else None
    if None in colour or (last and last.is_in_floats):
        return None
    canvas = Canvas((width, height), (left, top), tuple(colour))  # type: ignore[arg-type]
    if last and last.canvas == Canvas(last.size) and size == last.size:
        source = Chain(source.root, source.stages[:-1]).then(last._replace(canvas=canvas))
    else:
        copy = resample(size, size, "nearest", "torchvision", region=(x, y, *size), canvas=canvas)
        source = source.then(copy)
    return piece_of(source, block, frame * FRAME, step, levels)


def runs_in(pieces: Sequence[Piece], shape: Shape) -> list[tuple[int, int, Piece]]:
    """The first frame, the number of frames and the piece of each picture or clip in a block."""
    if single := as_one(pieces, shape):
        return [(0, shape[0], single)]
    one, each = (1, *shape[1:]), math.prod(shape[1:])
    frames = [as_one(moved(pieces, dense(one, n * each), dense(one)), one) for n in range(shape[0])]
    return [(n, 1, it) for n, it in enumerate(frames) if it] if all(frames) else []


def resized(contents: Contents, shape: Shape, to: Place, stage: Stage) -> list[Piece]:
    """Of a dense uint8 block. Whatever is no plain picture is computed first, as one."""
    source_size = shape[3], shape[2]
    runs = runs_in(contents.pieces, shape)
    if not runs or not all(it.levels.are_bytes for *_, it in runs):
        root = Root(source_size, shape[0], contents)
        runs = [(0, shape[0], piece_of(Chain(root), dense(shape)))]
    result = []
    for first, count, piece in runs:
        frame, _, y, x = coordinates(piece.box.origin)
        assert piece.source
        region = None if piece.source.size == source_size else (x, y, *source_size)
        source = piece.source.then(stage._replace(region=region))
        result.append(
            piece_of(source, frames_of(to, first, count), frame * FRAME, frame_step(piece))
        )
    return result


def as_a_view(root: Root) -> tuple[Root, Box, tuple[bool, bool, bool]] | None:
    """If an earlier result is only a turned or mirrored part of a picture: that picture, the part,
    and whether its axes are swapped and x and y then reversed. Nothing need be computed for it."""
    if not root.contents or root.frames > 1 or len(root.contents.pieces) > 1:
        return None
    (box, source, levels), (width, height) = root.contents.pieces[0], root.size
    if not source or source.stages or source.root.frames > 1 or not levels.are_bytes:
        return None
    steps = {(count, stride): step for count, stride, step in box.digits}
    across, down = steps.get((width, 1), 0), steps.get((height, width), 0)
    if {abs(across), abs(down)} != {X, Y} or steps.get((3, width * height)) != CHANNEL:
        return None
    *_, top, left = coordinates(
        box.origin + min(0, across) * (width - 1) + min(0, down) * (height - 1)
    )
    swaps = abs(across) == Y
    size = (height, width) if swaps else (width, height)
    return source.root, (left, top, *size), (swaps, across < 0, down < 0)


def frames_of(view: Place, first: int, count: int) -> Place:
    return Place((count, *view.shape[1:]), view.strides, view.start + first * view.strides[0])
