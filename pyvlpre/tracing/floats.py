"""Pictures that have been resampled in floating point, and the little that can follow that.

Their table applies before the resampling, so later arithmetic cannot be added to it.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from pyvlpre.errors import Unsupported
from pyvlpre.plan.stages import Finish, Stage
from pyvlpre.plan.tables import LEVELS
from pyvlpre.tracing.levels import BYTES
from pyvlpre.tracing.pictures import Shape, frame_step, frames_of, piece_of, runs_in, whole
from pyvlpre.tracing.pieces import Chain, Contents, Piece, Place, Root

REFUSAL = "it resamples in floating point"
_LARGEST = 1 << 20  # of a table's values, which leaves the kernels room to round


def is_in_floats(source: Chain | None) -> bool:
    return bool(source and source.stages and source.stages[-1].is_in_floats)


def refuse(*_: object) -> NoReturn:
    raise Unsupported("it follows a resampling in floating point")


def resized(contents: Contents, shape: Shape, to: Place, stage: Stage) -> list[Piece]:
    """Of a dense float32 block."""
    result = []
    for first, count, piece in runs_in(contents.pieces, shape):
        source, levels = piece.source, piece.levels
        is_whole = source and source.size == (shape[3], shape[2]) and not is_in_floats(source)
        if not (source and is_whole and levels.table and levels.largest < _LARGEST):
            raise Unsupported(REFUSAL)
        place = frames_of(to, first, count)
        result.append(
            piece_of(source.then(stage), place, piece.box.origin, frame_step(piece), levels)
        )
    if not result:
        raise Unsupported(REFUSAL)
    return result


def finished(source: Chain, name: str, operands: Sequence[Any]) -> Chain:
    """After the operation of that name. `operands` are its numbers, or one for each channel."""
    finish = source.stages[-1].finish
    is_unscaled = (finish.mean, finish.spread) == (Finish().mean, Finish().spread)
    is_triple = len(operands) == 3 and all(
        type(it) is float and math.isfinite(it) for it in operands
    )
    if name == "round" and not operands and is_unscaled:
        finish = finish._replace(rounds=True)
    elif name in ("clamp", "clip") and list(operands) == [0, 255] and is_unscaled:
        finish = finish._replace(clamps=True)
    elif name == "sub" and is_triple and is_unscaled:
        finish = finish._replace(mean=tuple(operands))
    elif (
        name == "div"
        and is_triple
        and min(map(abs, operands)) > 1 / _LARGEST
        and finish.spread == Finish().spread
    ):
        finish = finish._replace(spread=tuple(operands))
    else:
        refuse()
    return _with_finish(source, finish)


def _with_finish(source: Chain, finish: Finish) -> Chain:
    return Chain(source.root, (*source.stages[:-1], source.stages[-1]._replace(finish=finish)))


def as_bytes(piece: Piece, dtype: torch.dtype, roots: dict[Chain, Root]) -> Piece:
    """Once it has been rounded and cast to uint8, it is a picture like any other, computed first.
    `roots` has those that earlier pieces have become."""
    assert piece.source
    stage, table = piece.source.stages[-1], piece.levels.table
    stays_within = stage.filter.endswith("bilinear")  # since none of its weights is negative
    finish = stage.finish._replace(clamps=stage.finish.clamps or stays_within)
    is_of_levels = table and table.data == LEVELS.data
    if dtype != torch.uint8 or finish != Finish(clamps=True, rounds=True) or not is_of_levels:
        refuse()
    if (source := _with_finish(piece.source, finish)) not in roots:
        roots[source] = Root(source.size, source.root.frames, whole(source, BYTES))
    return Piece(piece.box, Chain(roots[source]), BYTES)
