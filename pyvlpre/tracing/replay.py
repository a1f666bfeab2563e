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
    sources: list[Chain | None] = [None]
    case, latest, number = [key], None, 0
    for x in inputs:
        if type(x) is not Lazy or x.buffer.real is not None or len(case) > 3 * _MOST_PIECES:
            return run()
        case += x.place, x.buffer.dtype
        for box, source, levels in x.buffer.read():
            if source is not latest:
                if is_in_floats(latest := source):
                    return run()
                if source not in sources:
                    sources.append(source)
                number = sources.index(source)
            case += box, number, levels
    if known := _outcomes.get(tuple(case)):
        pieces = [Piece(box, sources[own], levels) for box, own, levels in known.parts]
        buffer = Buffer(inputs[0].buffer.trace, known.whole, known.dtype, pieces)
        buffer.may_be_padded = known.may_be_padded
        return Lazy.of(buffer, known.shadow, known.place)

    result = run()
    if type(result) is Lazy and all(result.buffer is not it.buffer for it in inputs):
        made = result.buffer
        if made.real is None and all(it.source in sources for it in made.pieces):
            parts = [(it.box, sources.index(it.source), it.levels) for it in made.pieces]
            described = made.place, made.dtype, made.may_be_padded
            _outcomes.put(tuple(case), _Outcome(*described, parts, result.shadow, result.place))
    return result
