"""What a batch costs, which is known before any pixel is."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pyvlpre.plan import Size
from pyvlpre.plan.geometry import Geometry

Unit = Literal["tile", "token"]  # what a row of the vision encoder's output stands for


@dataclass(frozen=True)
class Counts:
    sizes: Sequence[Size]  # for each image or frame, as are the next four
    num_tiles: Sequence[int]
    tokens: Sequence[int]  # with 0 it shares those of the one before
    rows: Sequence[tuple[int, int]]  # its range in an encoder's output
    grids: Sequence[Size | None]  # its columns and rows of units, if they are known
    unit: Unit
    resized: Size | None  # the first picture as the model cuts it up, before any padding
    values: int  # in the tensors of pixels
    other_bytes: int  # in the other tensors
    geometry: Sequence[Geometry] | None  # for each picture, as if it had been stored upright

    def nbytes(self, itemsize: int) -> int:
        return self.values * itemsize + self.other_bytes


def starts(lengths: Iterable[int]) -> list[int]:
    """Where each begins when they are laid end to end."""
    return list(itertools.accumulate(lengths, initial=0))[:-1]


def ranges(lengths: Sequence[int], firsts: Sequence[int] = ()) -> list[tuple[int, int]]:
    """By default they lie end to end. One of length 0 repeats the one before."""
    result: list[tuple[int, int]] = []
    for first, length in zip(firsts or starts(lengths), lengths, strict=True):
        result.append((first, first + length) if length or not result else result[-1])
    return result


def shared(total: int, weights: Sequence[int]) -> list[int]:
    """In whole numbers, by their weights; or evenly if these are all 0."""
    ends = list(itertools.accumulate(weights if any(weights) else [1] * len(weights), initial=0))
    return [total * b // ends[-1] - total * a // ends[-1] for a, b in itertools.pairwise(ends)]
