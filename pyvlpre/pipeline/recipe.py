"""From a call's options and its media's sizes to its counts. Estimates and results share them."""

import bisect
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pyvlpre.errors import MediaError, UnfitError, UnfitSize, Unsupported, positive_int
from pyvlpre.media.image.pictures import Picture, Style, own_style
from pyvlpre.media.pixels import EXIF_NUMBERS, UPRIGHT, Orientation
from pyvlpre.media.video import listed
from pyvlpre.media.video.index import Frames, VideoIndex
from pyvlpre.pipeline.budget import BudgetError, largest_fitting
from pyvlpre.pipeline.preprocessing import Counted, Preprocessing
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.plan import Size
from pyvlpre.plan.counts import Counts
from pyvlpre.plan.geometry import Geometry, measured_as
from pyvlpre.runtime import limits
from pyvlpre.runtime.tensors import ITEMSIZES, dtype_name, dtype_named

if TYPE_CHECKING:
    import torch


class Recipe(NamedTuple):
    """With the media, it determines the tensors."""

    model: Preprocessing
    element: str = "float32"
    max_tokens: int | None = None
    sampling: Sampling | None = None  # for video; pictures then count as the sampled frames
    least_tokens: int = 128  # of a frame, below which a budget would rather drop frames
    color: str = "shown"  # with which its media are opened

    @staticmethod
    def checked(
        model: Preprocessing,
        dtype: "torch.dtype | str",
        max_tiles: int | None,
        max_tokens: int | None,
        sampling: Sampling | None = None,
        *,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        color: str = "shown",
    ) -> "Recipe":
        model = model.for_video() if sampling else model
        if max_tiles is not None:
            model = model.with_max_tiles(positive_int("max_tiles", max_tiles))
        if min_pixels is not None or max_pixels is not None:
            model = model.with_pixels(*_bounds(min_pixels, max_pixels))
        most = getattr(model, "max_tiles", None) or 1  # the search for a grid grows with it
        limits.check("tiles", most, f"a grid of up to {most} tiles")
        budget = None if max_tokens is None else positive_int("max_tokens", max_tokens)
        recipe = Recipe(model, dtype_name(dtype), budget, sampling, color=color)
        return recipe._replace(least_tokens=0) if min_pixels else recipe

    @property
    def dtype(self) -> "torch.dtype":
        return dtype_named(self.element)

    @property
    def style(self) -> Style:
        return own_style(self.color)

    def plan(
        self, media: Sequence[Picture] | VideoIndex, frames: list[int] | None = None
    ) -> "Planned":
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
        sizes, rate = tuple([it.size for it in pictures]), 1 if self.sampling else None
        if self.sampling and len(set(sizes)) > 1:
            raise MediaError(f"{pictures[0].name}: the video's frames differ in size")
        return Planned(self, pictures, *_fitted(self.model, self.max_tokens, sizes, rate), rate)

    def _of_frames(self, index: VideoIndex, frames: list[int]) -> "Planned":
        sizes, rate = self._taken(index, len(frames))
        model, counts = _fitted(self.model, self.max_tokens, sizes, rate)
        return Planned(self, index, model, counts, rate, frames, index.times[frames].tolist())

    def _taken(self, index: VideoIndex, count: int) -> tuple[tuple[Size, ...], float]:
        """The sizes and the rate of that many frames."""
        return (index.geometry.size,) * count, count / (self.sampling or Sampling()).seconds(index)

    def _video(self, index: VideoIndex) -> "Planned":
        sampling, budget = self.sampling or Sampling(), self.max_tokens
        frames = sampling.frames(index, self.model)
        try:
            planned = self._of_frames(index, frames)
            if sampling.fixes_count or not budget or planned.model == self.model:
                return planned
            count = len(frames)
        except BudgetError as error:
            budget, least, _ = error.args
            if sampling.fixes_count:
                raise BudgetError(budget, least, ", or ask for fewer frames") from None
            coarsest = self.model.with_detail(1)
            count = largest_fitting(
                len(frames), lambda n: coarsest.count(*self._taken(index, n)), budget
            )
        if (count := self._legible_count(index, count)) < len(frames):
            frames = sampling.with_count(count).frames(index, self.model)
        return self._of_frames(index, frames)

    def _legible_count(self, index: VideoIndex, most: int) -> int:
        """The most frames that each keep the size that `least_tokens` buy, or else one group."""

        def tokens(count: int, budget: int | None) -> Sequence[int]:
            _, counts = _fitted(self.model, budget, *self._taken(index, count))
            return counts.tokens if counts.unit == "token" else [0]  # a tile cannot shrink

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
    media: Sequence[Picture] | VideoIndex
    model: Preprocessing  # with the detail that the budget allows
    counts: Counts
    rate: float | None = None  # of a video's sampled frames
    frames: list[int] | None = None
    timestamps: list[float] | None = None

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes(ITEMSIZES[self.recipe.element])

    @property
    def geometry(self) -> list[Geometry] | None:
        """That of its counts, with what only the media can tell."""
        media, upright = self.media, self.counts.geometry
        if upright is None:
            return None
        if isinstance(media, VideoIndex) and media.codec:
            return [_turned(upright[0], media.geometry.orientation)] * len(upright)
        if isinstance(media, VideoIndex):
            media = [media.pictures[it] for it in self.frames or ()]
        if not media or media[0].is_stack:
            return list(upright)
        return [
            measured_as(it, picture.points) if picture.points else _turned(it, picture.orientation)
            for it, picture in zip(upright, media, strict=True)
        ]

    @property
    def counted(self) -> Counted:
        media = self.media
        taken = Frames(media, self.frames or []) if isinstance(media, VideoIndex) else media
        return Counted(self.model, self.counts, taken, self.rate)


def _turned(geometry: Geometry, by: Orientation) -> Geometry:
    return geometry if by == UPRIGHT else replace(geometry, orientation=EXIF_NUMBERS[by])


def _bounds(least: Any, most: Any) -> tuple[int | None, int | None]:
    least = None if least is None else positive_int("min_pixels", least)
    most = None if most is None else positive_int("max_pixels", most)
    if least and most and least > most:
        raise ValueError(f"min_pixels ({least}) must not be over max_pixels ({most})")
    return least, most


@functools.lru_cache(maxsize=8)
def _fitted(
    model: Preprocessing, max_tokens: int | None, sizes: tuple[Size, ...], rate: float | None
) -> tuple[Preprocessing, Counts]:
    """With the most detail that fits."""
    if max_tokens:
        at = model.with_detail
        model = at(largest_fitting(model.detail, lambda it: at(it).count(sizes, rate), max_tokens))
    counts = model.count(sizes, rate)
    if max_tokens and not any(counts.tokens):
        raise Unsupported("max_tokens cannot apply, since this model's tokens count as 0")
    return model, counts
