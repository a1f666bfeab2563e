"""What the executor takes. A family's batch and a trace both come down to this."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyvlpre.plan import Size
from pyvlpre.plan.stages import Plan


class Fill(NamedTuple):
    """A constant that goes through no table, for a strided place that no window covers."""

    value: float
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    tensor: int = 0


class Placement(NamedTuple):
    plan: Plan
    tensors: tuple[int, ...]  # those that the plan's windows count, which all have one type
    offsets: tuple[int, ...]  # where the picture starts in each of them, in elements


class Stretch(NamedTuple):
    """Pictures in a row that share a plan and its tensors."""

    first: int
    plan: Plan
    tensors: tuple[int, ...]
    offsets: Sequence[tuple[int, ...]]


def stretches_in(placements: Sequence[Sequence[Placement]]) -> list[Stretch]:
    stretches, first = [], 0
    for targets, run in itertools.groupby(placements, lambda own: [it[:2] for it in own]):
        alike = list(run)
        for n, (plan, tensors) in enumerate(targets):
            stretches.append(Stretch(first, plan, tensors, [own[n].offsets for own in alike]))
        first += len(alike)
    return stretches


@dataclass(frozen=True)
class Work:
    shapes: Sequence[tuple[int, ...]]  # of the tensors
    placements: Sequence[Sequence[Placement]]  # for each picture; one without any is not decoded
    fills: Sequence[Fill] = ()

    @functools.cached_property
    def pictures(self) -> set[Size]:
        """The size of each picture that is made on the way."""
        distinct = {id(it.plan): it.plan for own in self.placements for it in own}
        return {size for plan in distinct.values() for size in plan.pictures()}

    @functools.cached_property
    def stretches(self) -> list[Stretch]:
        return stretches_in(self.placements)

    @functools.cached_property
    def wanted(self) -> list[int]:
        """The numbers of the pictures that it reads."""
        return [number for number, own in enumerate(self.placements) if own]


def apart(works: Sequence[Work]) -> Work:
    """As one, in which each keeps tensors of its own."""
    shapes: list[tuple[int, ...]] = []
    placements, fills = [], []
    for work in works:
        first = len(shapes)
        shapes += work.shapes
        fills += [it._replace(tensor=first + it.tensor) for it in work.fills]
        for own in work.placements:
            moved = [it._replace(tensors=tuple(first + n for n in it.tensors)) for it in own]
            placements.append(moved)
    return Work(shapes, placements, fills)
