"""Operations that have been traced before, on other pictures that lay in the same places."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from pyvlpre.runtime.caches import Recent
from pyvlpre.tracing.floats import is_in_floats
from pyvlpre.tracing.lattice import Lattice
from pyvlpre.tracing.lazy import Buffer, Lazy
from pyvlpre.tracing.levels import Levels
from pyvlpre.tracing.pieces import Chain, Piece, Place

_MOST_PIECES = 64  # more would hardly come again


class _Outcome(NamedTuple):
    whole: Place  # of its buffer
    dtype: torch.dtype
    may_be_padded: bool
    parts: list[tuple[Lattice, int, Levels]]  # each with the number of its source
    shadow: torch.Tensor
    place: Place


_outcomes = Recent[_Outcome](1024)


def replayed(key: Hashable, inputs: Sequence[Any], run: Callable[[], Any]) -> Any:
    """What `run` gives. It may only move the inputs' pieces and map their levels, into new memory,
    and `key` must determine how."""
    numbers: dict[Chain | None, int] = {None: 0}
    case, source, number = [key], None, 0
    for x in inputs:
        if type(x) is not Lazy or x.buffer.real is not None or len(case) > 3 * _MOST_PIECES:
            return run()
        case += x.place, x.buffer.dtype
        for piece in x.buffer.read():
            if piece.source is not source:
                if is_in_floats(source := piece.source):
                    return run()
                number = numbers.setdefault(source, len(numbers))
            case += piece.box, number, piece.levels
    if known := _outcomes.get(tuple(case)):
        sources = list(numbers)
        pieces = [Piece(box, sources[own], levels) for box, own, levels in known.parts]
        buffer = Buffer(inputs[0].buffer.trace, known.whole, known.dtype, pieces)
        buffer.may_be_padded = known.may_be_padded
        return Lazy.of(buffer, known.shadow, known.place)

    result = run()
    if type(result) is Lazy and all(result.buffer is not it.buffer for it in inputs):
        made = result.buffer
        if made.real is None and all(it.source in numbers for it in made.pieces):
            parts = [(it.box, numbers[it.source], it.levels) for it in made.pieces]
            described = made.place, made.dtype, made.may_be_padded
            _outcomes.put(tuple(case), _Outcome(*described, parts, result.shadow, result.place))
    return result
