"""Strided sets of addresses, and cutting one along the border of another.

A digit is (count, stride, step). Counting it moves an address by its stride, and a place in some
source by its step.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyvlpre.errors import Unsupported

Dimension = tuple[int, int, int]
_Pending = tuple[int, int, int, int]  # a count, the stride that is yet to be matched, and a digit's

_MOST_CUTS = 20_000


class Lattice(NamedTuple):
    start: int
    origin: int  # in the source
    digits: tuple[Dimension, ...]  # by falling stride; each spans all those after it


def lattice_of(start: int, origin: int, digits: Iterable[Dimension]) -> Lattice:
    """With rising addresses, and as few digits as can be."""
    rising = []
    for count, stride, step in digits:
        if stride < 0:
            start, origin = start + (count - 1) * stride, origin + (count - 1) * step
            stride, step = -stride, -step
        if count > 1:
            rising.append((stride, count, step))
    joined: list[Dimension] = []
    for stride, count, step in sorted(rising):
        if joined and (last := joined[-1])[0] * last[1] == stride and last[0] * last[2] == step:
            joined[-1] = (last[0] * count, last[1], last[2])
        else:
            joined.append((count, stride, step))
    return Lattice(start, origin, tuple(joined[::-1]))


def span(digits: Iterable[Sequence[int]]) -> int:
    """From the first address to the last."""
    total = 0
    for it in digits:
        total += (it[0] - 1) * it[1]
    return total


def is_nested(digits: Sequence[Dimension]) -> bool:
    return all(span(digits[n + 1 :]) < it[1] for n, it in enumerate(digits))


def _levels(box: Lattice) -> list[tuple[int, int, int, int, int]]:
    """Each digit cuts the addresses into cells. These begin at multiples of its stride, if they
    can, because other boxes are likely to lie that way too."""
    digits = box.digits if box.digits and box.digits[-1][1] == 1 else (*box.digits, (1, 1, 0))
    levels, start = [], box.start
    for n, (count, stride, step) in enumerate(digits):
        shift = start % stride if start % stride + span(digits[n + 1 :]) >= stride else 0
        first, start = divmod(start - shift, stride)
        levels.append((first, first + count, stride, step, shift))
    return levels


@functools.lru_cache(maxsize=4096)  # pictures of any size end up in the same few grids of tiles
def cut(
    address: int, box: tuple[_Pending, ...], at: tuple[int, int], by: Lattice, inside: bool
) -> list[Lattice]:
    """The parts of a box that lie inside `by`, or outside it.

    The box begins at `address`. Its parts are given by its digits' own strides and steps, from `at`
    on, and those inside also gain the steps that they take through `by`.
    """
    levels, found = _levels(by), list[Lattice]()
    todo = [(0, address, *at, [it for it in box if it[0] > 1])]
    for _ in range(_MOST_CUTS):
        if not todo:
            return found
        depth, address, start, origin, digits = todo.pop()
        while depth < len(levels):
            first, end, stride, step, shift = levels[depth]
            cell, rest = divmod(address - shift, stride)
            within = across = 0
            for count, pending, _, _ in digits:
                if pending % stride:
                    within += (count - 1) * pending
                else:
                    across += (count - 1) * (pending // stride)
            is_apart = cell >= end or cell + across + (rest + within) // stride < first
            if is_apart or rest + within >= stride or cell < first or cell + across >= end:
                break
            digits = [
                it if it[1] % stride else (it[0], 0, it[2], it[3] + it[1] // stride * step)
                for it in digits
            ]
            depth, address, origin = depth + 1, rest, origin + (cell - first) * step
        if depth == len(levels) or is_apart:
            if inside == (depth == len(levels)):
                own = [(count, stride, step) for count, _, stride, step in digits]
                found.append(lattice_of(start, origin + by.origin * inside, own))
            continue

        wraps = rest + within >= stride
        chosen = max([it for it in digits if it[1] and bool(it[1] % stride) == wraps], key=_pending)
        digits = digits.copy()
        digits.remove(chosen)
        count, pending, own_stride, own_step = chosen
        if wraps:
            parts = _cells(count, pending, rest + within - (count - 1) * pending, stride)
        else:
            jump = pending // stride
            parts = _ranges(count, jump, first - cell, end - cell, across - (count - 1) * jump)
        for skip, counts in parts:
            more = [(n, pending * k, own_stride * k, own_step * k) for n, k in counts if n > 1]
            place = address + skip * pending, start + skip * own_stride, origin + skip * own_step
            todo.append((depth, *place, digits + more))
    raise Unsupported("its strides are too irregular")


def _pending(digit: _Pending) -> int:
    return digit[1]


_Parts = list[tuple[int, list[tuple[int, int]]]]  # each: where it begins; its counts and multiples


def _cells(count: int, stride: int, reach: int, cell: int) -> _Parts:
    """Cuts a digit that crosses a cell's border. Those below it reach that far into the cell."""
    if cell % stride == 0 and reach < stride:
        each = cell // stride
        whole = count - count % each
        return [
            (0, [(each, 1), (count // each, each)]),
            *[(whole, [(count - whole, 1)])] * (whole < count),
        ]
    fitting = max(1, -(-(cell - reach) // stride))
    return [(0, [(fitting, 1)]), (fitting, [(count - fitting, 1)])]


def _ranges(count: int, jump: int, first: int, end: int, reach: int) -> _Parts:
    """Cuts a digit where it enters and leaves the cells from `first` to `end`."""
    borders = {-(-it // jump) for it in (first - reach, first, end - reach, end)}
    starts = [0, *(sorted(it for it in borders if 0 < it < count) or [1])]
    return [(at, [(to - at, 1)]) for at, to in zip(starts, [*starts[1:], count], strict=True)]
