"""One item's share of a batch, and the collation of items into a batch."""

import collections
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import Unsupported
from pyvlpre.plan import Size
from pyvlpre.plan.counts import Counts, Unit, ranges, starts
from pyvlpre.plan.geometry import geometry_of
from pyvlpre.plan.stages import Plan
from pyvlpre.plan.work import Fill, Placement, Work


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


@dataclass(frozen=True)
class BatchPlan(Counts):
    """Everything about a batch that follows from its pictures' sizes."""

    items: Sequence[Item]
    firsts: Sequence[int]  # each item's first row
    shapes: Mapping[str, tuple[int, ...]]  # the first is `pixel_values`
    inputs: Mapping[str, Any]
    padding: Sequence[tuple[int, int]]  # the rows that no item has: the first, and how many
    parts: Mapping[str, Sequence[slice]]  # the first tensor's rows, by the items' own keywords

    @functools.cached_property
    def uploads(self) -> Mapping[str, dict[Any, Any]]:
        """Where a back end may keep its copies of each input."""
        return collections.defaultdict(dict)

    @functools.cached_property
    def work(self) -> Work:
        lengths = [math.prod(it[1:]) for it in self.items[0].shapes.values()]  # of a row
        tensors, placements = tuple(range(len(lengths))), []
        fills = [
            Fill(0, first * length, (count * length,), (1,), tensor)
            for first, count in self.padding
            for tensor, length in enumerate(lengths)
        ]
        for item, first in zip(self.items, self.firsts, strict=True):
            for plan, start in zip(item.plans, item.starts, strict=True):
                offsets = tuple([first * it + start for it in lengths])
                placements.append([Placement(plan, tensors, offsets)])
            fills += [it._replace(start=it.start + first * lengths[it.tensor]) for it in item.fills]
        return Work(list(self.shapes.values()), placements, fills)


def grouped(values: Sequence[Any], counts: Sequence[int]) -> list[Sequence[Any]]:
    return [values[first : first + n] for first, n in zip(starts(counts), counts, strict=True)]


def collate(items: Sequence[Item], samples: Sequence[int] | None = None) -> BatchPlan:
    """Lays the items' rows end to end. Or, given the number of items in each sample, adds an axis
    of samples in front, and pads the shorter ones with zeros."""
    if len({tuple([it[1:] for it in item.shapes.values()]) for item in items}) > 1:
        raise Unsupported("these images or frames come out in different sizes; batch them apart")
    rows = [it.rows for it in items]
    groups = grouped(rows, samples or [len(items)])
    used = [sum(it) for it in groups]
    most = max(used)
    lead = (len(groups), most) if samples else (most,)
    firsts = [n * most + start for n, group in enumerate(groups) for start in starts(group)]

    parts, listed = collections.defaultdict(list), collections.defaultdict(list)
    for item, first, count in zip(items, firsts, rows, strict=True):
        parts[next(iter(item.shapes))].append(slice(first, first + count))
        for name, value in item.inputs.items():
            listed[name].append(value)
    shapes = {name: (*lead, *shape[1:]) for name, shape in items[0].shapes.items()}
    inputs = {name: _joined(values, firsts, lead) for name, values in listed.items()}
    arrays = [it for it in inputs.values() if not isinstance(it, list)]
    tokens, tiled = [it for item in items for it in item.tokens], items[0].unit == "tile"
    distinct = {id(it): it for it in items}
    geometries = {key: geometry_of(it.plans[0], it.grid) for key, it in distinct.items()}
    return BatchPlan(
        sizes=[it.size for item in items for it in item.plans],
        num_tiles=rows if tiled else [1] * len(tokens),
        tokens=tokens,
        rows=ranges(rows, firsts) if tiled else ranges(tokens),
        grids=[item.grid for item in items for _ in item.plans],
        unit=items[0].unit,
        resized=next((it.size for it in items[0].plans[0].stages if it.windows), None),
        values=sum(map(math.prod, shapes.values())),
        other_bytes=sum(math.prod(it.shape) * np.dtype(it.dtype).itemsize for it in arrays),
        geometry=[it for item in items for it in [geometries[id(item)]] * len(item.plans)],
        items=items,
        firsts=firsts,
        shapes=shapes,
        inputs=inputs,
        padding=[(n * most + it, most - it) for n, it in enumerate(used) if it < most],
        parts=parts if len(parts) > 1 else {},
    )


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
