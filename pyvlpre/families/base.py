"""What a model family provides, and what several of them share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pyvlpre.errors import Unsupported, one_of
from pyvlpre.families.config import Checkpoint
from pyvlpre.pipeline.preprocessing import Counted, Preprocessing
from pyvlpre.plan import Size
from pyvlpre.plan.counts import Counts
from pyvlpre.plan.items import BatchPlan, Item, collate
from pyvlpre.plan.resampling import LIKES

if TYPE_CHECKING:
    import torch

    from pyvlpre.pipeline.runner import Outputs, Runner

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
HALF = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


class Family(Preprocessing):
    """Preprocessing whose rules are written down here. By default a video is some images."""

    def plan(self, size: Size) -> Item:
        """Of one image."""
        raise NotImplementedError

    def plan_video(self, size: Size, num_frames: int, rate: float) -> list[Item]:
        return [_plan_image(self, size)] * num_frames

    def samples(self, items: int) -> list[int] | None:
        """If the model's tensors have an axis of samples: how many of the items go in each."""
        return None

    def matching(self: Any, like: str | None) -> Family:
        return self if like is None else replace(self, like=one_of("like", like, LIKES))

    def count(self, sizes: tuple[Size, ...], rate: float | None = None) -> BatchPlan:
        if rate is None:
            return self._collate([_plan_image(self, it) for it in sizes])
        return self._collate(self.plan_video(sizes[0], len(sizes), rate))

    def run(
        self, parts: Sequence[Counted], runner: Runner, dtype: torch.dtype, out: torch.Tensor | None
    ) -> Outputs:
        plan = plan_in(parts[0].counts)
        if len(parts) > 1:
            plan = self._collate([it for part in parts for it in plan_in(part.counts).items])
        return runner.fill(plan, [it.media for it in parts], dtype, out)

    def _collate(self, items: Sequence[Item]) -> BatchPlan:
        return collate(items, self.samples(len(items)))

    def stock(self, size: Size, video: bool) -> Stock:
        """For the parity tests and `pyvlpre bench`."""
        raise Unsupported(f"{type(self).__name__} names no class in transformers")


class Stock(NamedTuple):
    """A class in transformers, and the settings with which it does what a family does."""

    name: str
    settings: dict[str, Any]
    family: Any  # changed to follow that class, wherever the model's own code differs


class Reader(NamedTuple):
    """It is listed under a checkpoint's model type, or under the name of a processor's class."""

    read: Callable[[Checkpoint], Family]
    options: str = ""  # those of a call to that class that it follows, besides the usual ones


def plan_in(counts: Counts) -> BatchPlan:
    """A family's counts come with its whole plan."""
    assert isinstance(counts, BatchPlan)
    return counts


@functools.lru_cache(maxsize=2048)
def _plan_image(family: Family, size: Size) -> Item:
    return family.plan(size)


@functools.lru_cache(maxsize=64)
def _grids(most: int) -> list[Size]:
    grids = [(c, r) for c in range(1, most + 1) for r in range(1, most // c + 1)]
    return sorted(grids, key=math.prod)


def choose_grid(size: Size, tile: Size, min_tiles: int, max_tiles: int) -> Size:
    """The (columns, rows) nearest in aspect. A tie goes to more tiles if they are half filled."""
    width, height = size
    best, least = (1, 1), float("inf")
    for columns, rows in _grids(max_tiles):
        error = abs(width / height - columns / rows)
        filled = width * height > 0.5 * tile[0] * tile[1] * columns * rows
        if columns * rows >= min_tiles and (error < least or (error == least and filled)):
            best, least = (columns, rows), error
    return best
