"""One item's share of a batch, and the collation of items into a batch."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import Unsupported
from pyvlpre.plan import Size
from pyvlpre.plan.stages import Plan

Unit = Literal["tile", "token"]  # what a row of the vision encoder's output stands for


class Fill(NamedTuple):
    """A constant that goes through no table, for a strided place that no window covers."""

    value: float
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    tensor: int = 0


class Mask(NamedTuple):
    """An input that grows with the output, and so is made only when the batch is."""

    shape: tuple[int, ...]
    dtype: Any
    make: Callable[[], NDArray[Any]]  # it may have axes of length 1, which are broadcast
    filler: int = 0  # for the rows that pad a sample


class Item(NamedTuple):
    """An image, or frames that a model takes as one whole. Places count from its first row."""

    plans: Sequence[Plan]  # one for each picture
    shapes: Mapping[str, tuple[int, ...]]  # by the model's keyword; all have as many rows
    tokens: Sequence[int]  # for each picture; with 0 it shares those of the one before
    grid: Size = (1, 1)  # its columns and rows of units
    inputs: Mapping[str, Any] = {}  # the model's others: lists, arrays and masks
    unit: Unit = "tile"
    starts: Sequence[int] = (0,)  # where each picture starts, in elements
    fills: Sequence[Fill] = ()

    @property
    def rows(self) -> int:
        return next(iter(self.shapes.values()))[0]


class Placement(NamedTuple):
    plan: Plan
    offsets: tuple[int, ...]  # where the picture starts in each tensor, in elements


@dataclass(frozen=True)
class BatchPlan:
    """Everything about a batch that follows from its pictures' sizes."""

    items: Sequence[Item]
    shapes: Mapping[str, tuple[int, ...]]  # the first is `pixel_values`
    inputs: Mapping[str, Any]
    placements: Sequence[Placement]  # for each image or frame, as are the next three
    num_tiles: Sequence[int]
    tokens: Sequence[int]
    rows: Sequence[tuple[int, int]]  # its range in an encoder's output
    fills: Sequence[Fill]
    parts: Mapping[str, Sequence[slice]]  # the first tensor's rows, by the items' own keywords
    unit: Unit

    @functools.cached_property
    def pictures(self) -> set[Size]:
        """The size of each picture that is made on the way."""
        distinct = {id(it.plan): it.plan for it in self.placements}
        return {size for plan in distinct.values() for size in plan.pictures()}

    @functools.cached_property
    def _amounts(self) -> tuple[int, int]:
        arrays = [it for it in self.inputs.values() if not isinstance(it, list)]
        other_bytes = sum(math.prod(it.shape) * np.dtype(it.dtype).itemsize for it in arrays)
        return sum(map(math.prod, self.shapes.values())), other_bytes

    def nbytes(self, itemsize: int) -> int:
        return self._amounts[0] * itemsize + self._amounts[1]


def starts(lengths: Iterable[int]) -> list[int]:
    """Where each begins when they are laid end to end."""
    return list(itertools.accumulate(lengths, initial=0))[:-1]


def grouped(values: Sequence[Any], counts: Sequence[int]) -> list[Sequence[Any]]:
    return [values[first : first + n] for first, n in zip(starts(counts), counts, strict=True)]


def collate(items: Sequence[Item], samples: Sequence[int] | None = None) -> BatchPlan:
    """Lays the items' rows end to end. Or, given the number of items in each sample, adds an axis
    of samples in front, and pads the shorter ones with zeros."""
    shapes = {tuple([it[1:] for it in item.shapes.values()]) for item in items}
    if len(shapes) > 1:
        raise Unsupported("these images or frames come out in different sizes; batch them apart")
    sizes, rows = [math.prod(it) for it in shapes.pop()], [it.rows for it in items]
    groups = grouped(rows, samples or [len(items)])
    most = max(map(sum, groups))
    lead = (len(groups), most) if samples else (most,)
    firsts = [n * most + start for n, group in enumerate(groups) for start in starts(group)]

    fills = [
        Fill(0, (n * most + used) * size, ((most - used) * size,), (1,), tensor)
        for n, used in enumerate(map(sum, groups))
        for tensor, size in enumerate(sizes * (used < most))
    ]
    placements, parts, inputs = [], collections.defaultdict(list), collections.defaultdict(list)
    for item, first, count in zip(items, firsts, rows, strict=True):
        for plan, start in zip(item.plans, item.starts, strict=True):
            placements.append(Placement(plan, tuple([first * it + start for it in sizes])))
        fills += [it._replace(start=it.start + first * sizes[it.tensor]) for it in item.fills]
        parts[next(iter(item.shapes))].append(slice(first, first + count))
        for name, value in item.inputs.items():
            inputs[name].append(value)
    tokens, tiled = [it for item in items for it in item.tokens], items[0].unit == "tile"
    return BatchPlan(
        items,
        {name: (*lead, *shape[1:]) for name, shape in items[0].shapes.items()},
        {name: _joined(values, firsts, lead) for name, values in inputs.items()},
        placements,
        rows if tiled else [1] * len(tokens),
        tokens,
        _ranges(firsts, rows) if tiled else _ranges(starts(tokens), tokens),
        fills,
        parts if len(parts) > 1 else {},
        items[0].unit,
    )


def _ranges(firsts: Sequence[int], lengths: Sequence[int]) -> list[tuple[int, int]]:
    """One of length 0 repeats the one before."""
    ranges: list[tuple[int, int]] = []
    for first, length in zip(firsts, lengths, strict=True):
        ranges.append((first, first + length) if length else ranges[-1])
    return ranges


def _joined(values: list[Any], firsts: Sequence[int], lead: tuple[int, ...]) -> Any:
    if isinstance(model := values[0], list):
        return [it for value in values for it in value]
    if not isinstance(model, Mask):
        return np.concatenate(values)

    def make() -> NDArray[Any]:
        made = {it: it.make() for it in set(values)}
        whole = np.full((math.prod(lead), *made[model].shape[1:]), model.filler, model.dtype)
        for mask, first in zip(values, firsts, strict=True):
            whole[first : first + mask.shape[0]] = made[mask]
        return whole.reshape(*lead, *whole.shape[1:])

    return Mask((*lead, *model.shape[1:]), model.dtype, make)
