"""From a call's options and its media's sizes to a plan. Estimates and results share it."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyvlpre.errors import MediaError, UnfitError, Unsupported, positive_int
from pyvlpre.families.base import Family, UnfitSize, plan_image
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.budget import BudgetError, largest_fitting
from pyvlpre.pipeline.draft import with_drafts
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.plan import Size
from pyvlpre.plan.items import BatchPlan, Item
from pyvlpre.runtime import limits
from pyvlpre.runtime.tensors import ITEMSIZES, dtype_name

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

    @staticmethod
    def checked(
        family: Family,
        dtype: "torch.dtype | str",
        max_tiles: int | None,
        max_tokens: int | None,
        sampling: Sampling | None = None,
    ) -> "Recipe":
        family = family.for_video() if sampling else family
        if max_tiles is not None:
            family = family.with_max_tiles(positive_int("max_tiles", max_tiles))
        most = getattr(family, "max_tiles", None) or 1  # the search for a grid grows with it
        limits.check("tiles", most, f"a grid of up to {most} tiles")
        budget = None if max_tokens is None else positive_int("max_tokens", max_tokens)
        return Recipe(family, dtype_name(dtype), budget, sampling)

    @property
    def dtype(self) -> "torch.dtype":
        import torch  # estimates do without it

        return getattr(torch, self.element)

    def plan(self, media: Media) -> "Planned":
        try:
            return self._video(media) if isinstance(media, VideoIndex) else self._pictures(media)
        except UnfitSize as error:
            if isinstance(media, VideoIndex):
                raise UnfitError(f"{media.source.name}: {error}") from None
            name = next(it.name for it in media if it.size == error.size)
            raise UnfitError(f"{name}: {error}") from None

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

    def _video(self, index: VideoIndex) -> "Planned":
        sampling = self.sampling or Sampling()

        def items(family: Family, count: int) -> list[Item]:
            return family.plan_video(index.geometry.size, count, count / sampling.seconds(index))

        def fitted(frames: list[int]) -> Planned:
            family, plan = _fitted(self.family, lambda it: items(it, len(frames)), self.max_tokens)
            return Planned(self, index, family, plan, frames, index.times[frames].tolist())

        frames = sampling.frames(index, self.family)
        try:
            return fitted(frames)
        except BudgetError as error:
            most, least, _ = error.args
            if sampling.fixes_count:
                raise BudgetError(most, least, ", or ask for fewer frames") from None
        coarsest = functools.partial(items, self.family.with_detail(1))
        count = largest_fitting(len(frames), coarsest, most)
        return fitted(sampling.with_count(count).frames(index, self.family))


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
