"""From a call's options and its media's sizes to a plan. Estimates and results share it."""

import bisect
import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pyvlpre.errors import MediaError, UnfitError, Unsupported, positive_int
from pyvlpre.families.base import Family, UnfitSize, plan_image
from pyvlpre.media.image.pictures import Picture, Style, own_style
from pyvlpre.media.video import listed
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.budget import BudgetError, largest_fitting
from pyvlpre.pipeline.draft import with_drafts
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.plan import Size
from pyvlpre.plan.items import BatchPlan, Item
from pyvlpre.runtime import limits
from pyvlpre.runtime.tensors import ITEMSIZES, dtype_name, dtype_named

if TYPE_CHECKING:
    import torch

Media = Sequence[Picture] | VideoIndex


class Recipe(NamedTuple):
    """With the media, it determines the tensors."""

    family: Family
    element: str = "float32"
    max_tokens: int | None = None
    sampling: Sampling | None = None  # for video; pictures then count as the sampled frames
    draft: bool = False
    least_tokens: int = 128  # of a frame, below which a budget would rather drop frames
    color: str = "shown"  # with which its media are opened

    @staticmethod
    def checked(
        family: Family,
        dtype: "torch.dtype | str",
        max_tiles: int | None,
        max_tokens: int | None,
        sampling: Sampling | None = None,
        *,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        color: str = "shown",
    ) -> "Recipe":
        family = family.for_video() if sampling else family
        if max_tiles is not None:
            family = family.with_max_tiles(positive_int("max_tiles", max_tiles))
        if min_pixels is not None or max_pixels is not None:
            family = family.with_pixels(*_bounds(min_pixels, max_pixels))
        most = getattr(family, "max_tiles", None) or 1  # the search for a grid grows with it
        limits.check("tiles", most, f"a grid of up to {most} tiles")
        budget = None if max_tokens is None else positive_int("max_tokens", max_tokens)
        recipe = Recipe(family, dtype_name(dtype), budget, sampling, color=color)
        return recipe._replace(least_tokens=0) if min_pixels else recipe

    @property
    def dtype(self) -> "torch.dtype":
        return dtype_named(self.element)

    @property
    def style(self) -> Style:
        return own_style(self.color)

    def plan(self, media: Media, frames: list[int] | None = None) -> "Planned":
        """`frames` are those of a video, if they have been chosen already."""
        try:
            if not isinstance(media, VideoIndex):
                return self._pictures(media)
            return self._of_frames(media, frames) if frames else self._video(media)
        except UnfitSize as error:
            if isinstance(media, VideoIndex):
                raise UnfitError(f"{media.source.name}: {error}") from None
            name = next(it.name for it in media if it.size == error.size)
            raise UnfitError(f"{name}: {error}") from None

    def plan_listed(self, frames: Any, layout: str | None) -> "Planned":
        """Of a list or an array of frames, all of which are taken by default."""
        sampling = self.sampling or Sampling()
        rate = sampling.fps or listed.USUAL_RATE
        index = listed.index_of(frames, rate, layout, self.style)
        sampling = sampling if sampling.fixes_count else replace(sampling, fps=rate)
        return self._replace(sampling=sampling).plan(index)

    def _pictures(self, pictures: Sequence[Picture]) -> "Planned":
        sizes, most = tuple([picture.size for picture in pictures]), self.max_tokens
        if not self.sampling:
            family, plan = _plan_images(self.family, most, sizes)
            if self.draft:
                pictures, plan = with_drafts(pictures, plan)
            return Planned(self, pictures, family, plan)
        if len(set(sizes)) > 1:
            raise MediaError(f"{pictures[0].name}: the video's frames differ in size")
        clip = _fitted(self.family, lambda it: it.plan_video(sizes[0], len(sizes), 1), most)
        return Planned(self, pictures, *clip)

    def _of_frames(self, index: VideoIndex, frames: list[int]) -> "Planned":
        items = functools.partial(self._items, index, len(frames))
        family, plan = _fitted(self.family, items, self.max_tokens)
        return Planned(self, index, family, plan, frames, index.times[frames].tolist())

    def _items(self, index: VideoIndex, count: int, family: Family) -> list[Item]:
        seconds = (self.sampling or Sampling()).seconds(index)
        return family.plan_video(index.geometry.size, count, count / seconds)

    def _video(self, index: VideoIndex) -> "Planned":
        sampling, budget = self.sampling or Sampling(), self.max_tokens
        frames = sampling.frames(index, self.family)
        try:
            planned = self._of_frames(index, frames)
            if sampling.fixes_count or not budget or planned.family == self.family:
                return planned
            count = len(frames)
        except BudgetError as error:
            budget, least, _ = error.args
            if sampling.fixes_count:
                raise BudgetError(budget, least, ", or ask for fewer frames") from None
            coarsest = self.family.with_detail(1)
            count = largest_fitting(len(frames), lambda n: self._items(index, n, coarsest), budget)
        if (count := self._legible_count(index, count)) < len(frames):
            frames = sampling.with_count(count).frames(index, self.family)
        return self._of_frames(index, frames)

    def _legible_count(self, index: VideoIndex, most: int) -> int:
        """The most frames that each keep the size that `least_tokens` buy, or else one group."""

        def tokens(count: int, budget: int | None) -> Sequence[int]:
            plan = _fitted(self.family, functools.partial(self._items, index, count), budget)[1]
            return plan.tokens if plan.unit == "token" else [0]  # a tile cannot shrink

        with contextlib.suppress(BudgetError):  # the model has a floor of its own
            groups = sum(map(bool, tokens(2, None)))
            if self.least_tokens and groups:
                floor = max(tokens(2, groups * self.least_tokens))
                counts = range(step := 2 // groups, most + 1, step)
                edge = bisect.bisect(
                    counts, False, key=lambda n: max(tokens(n, self.max_tokens)) < floor
                )
                return most if edge == len(counts) else counts[max(0, edge - 1)]
        return most


class Planned(NamedTuple):
    recipe: Recipe
    media: Media
    family: Family  # with the detail that the budget allows
    plan: BatchPlan
    frames: list[int] | None = None
    timestamps: list[float] | None = None

    @property
    def nbytes(self) -> int:
        return self.plan.nbytes(ITEMSIZES[self.recipe.element])


class Delegated(Family):
    """Other code makes its tensors, so its plans have sizes and counts, but no stages."""

    def run(self, planned: Planned, backend: Any, decoder: str) -> Any:
        raise NotImplementedError


def _bounds(least: Any, most: Any) -> tuple[int | None, int | None]:
    least = None if least is None else positive_int("min_pixels", least)
    most = None if most is None else positive_int("max_pixels", most)
    if least and most and least > most:
        raise ValueError(f"min_pixels ({least}) must not be over max_pixels ({most})")
    return least, most


def _fitted(
    family: Family, plan: Callable[[Family], list[Item]], max_tokens: int | None
) -> tuple[Family, BatchPlan]:
    """With the most detail that fits."""
    if max_tokens:
        at = family.with_detail
        family = at(largest_fitting(family.detail, lambda it: plan(at(it)), max_tokens))
    collated = family.collate(plan(family))
    if max_tokens and not any(collated.tokens):
        raise Unsupported("max_tokens cannot apply, since this model's tokens count as 0")
    return family, collated


@functools.lru_cache(maxsize=8)
def _plan_images(
    family: Family, most: int | None, sizes: tuple[Size, ...]
) -> tuple[Family, BatchPlan]:
    return _fitted(family, lambda it: [plan_image(it, size) for size in sizes], most)
