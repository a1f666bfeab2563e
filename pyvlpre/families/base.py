"""What a model family provides, and what several of them share."""

import functools
import math
import platform
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import Unsupported, one_of
from pyvlpre.families.config import Checkpoint
from pyvlpre.plan import Size
from pyvlpre.plan.items import BatchPlan, Item, collate
from pyvlpre.plan.resampling import LIKES

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
HALF = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


class Clip(NamedTuple):
    """The frames to sample from, both ends included."""

    first: int
    last: int
    fps: float

    @property
    def length(self) -> int:
        return self.last - self.first + 1

    def evenly(self, count: int, centred: bool) -> list[int]:
        """As transformers spreads frames, in float32; but never more than `count`."""
        gap = self.length / count
        start, end = gap / 2 * centred, self.length + gap
        steps = _torch_arange(start, end, gap)[:count]
        return [min(self.first + int(step), self.last) for step in steps.tolist()]


def _torch_arange(start: float, end: float, step: float) -> NDArray[np.float32]:
    """In float32. torch fills two vectors at a time, each from its first value once rounded."""
    lanes = 8 if platform.machine() == "x86_64" else 4
    places = np.arange(length := math.ceil((end - start) / step))
    lane = places % lanes * (places < length - length % (2 * lanes))
    return _fused(_fused(np.full(length, start), places - lane, step), lane, step)


def _fused(bases: NDArray[Any], counts: NDArray[Any], step: float) -> NDArray[np.float32]:
    """base + count * step, rounded once to double precision and then to single."""
    top, bottom = step.as_integer_ratio()
    pairs = zip(map(float.as_integer_ratio, bases.tolist()), counts.tolist(), strict=True)
    return np.array([(a * bottom + n * top * b) / (b * bottom) for (a, b), n in pairs], np.float32)


class Family:
    """A frozen dataclass of a model's settings. The defaults treat a video as some images."""

    like: str

    def plan(self, size: Size) -> Item:
        """Of one image."""
        raise NotImplementedError

    def matching(self: Any, like: str | None) -> "Family":
        """With that library's arithmetic."""
        return self if like is None else replace(self, like=one_of("like", like, LIKES))

    def samples(self, items: int) -> list[int] | None:
        """If the model's tensors have an axis of samples: how many of the items go in each."""
        return None

    def collate(self, items: Sequence[Item]) -> BatchPlan:
        return collate(items, self.samples(len(items)))

    @property
    def detail(self) -> int:
        """The setting that trades detail for tokens: 1 is the least. Usually the most tiles."""
        return 1

    def with_detail(self, detail: int) -> "Family":
        return self

    def with_max_tiles(self, max_tiles: int) -> "Family":
        return self.with_detail(max_tiles)

    def with_pixels(self, least: int | None, most: int | None) -> "Family":
        """With these bounds on the area of each image or frame."""
        raise ValueError("min_pixels and max_pixels are only for Qwen-VL's presets; use max_tokens")

    def for_video(self) -> "Family":
        """The settings for frames, which the two methods below are called on."""
        return self.with_detail(1)

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        return clip.evenly(num_frames or 8, centred=True)

    def plan_video(self, size: Size, num_frames: int, rate: float) -> list[Item]:
        """`rate` is how many frames were sampled for each second."""
        return [plan_image(self, size)] * num_frames

    def stock(self, size: Size, video: bool) -> "Stock":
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


@functools.lru_cache(maxsize=2048)
def plan_image(family: Family, size: Size) -> Item:
    return family.plan(size)


def choose_grid(size: Size, tile: Size, min_tiles: int, max_tiles: int) -> Size:
    """The (columns, rows) nearest in aspect. A tie goes to more tiles if they are half filled."""
    width, height = size
    grids = [(c, r) for c in range(1, max_tiles + 1) for r in range(1, max_tiles // c + 1)]
    best, least = (1, 1), float("inf")
    for columns, rows in sorted(grids, key=lambda grid: grid[0] * grid[1]):
        error = abs(width / height - columns / rows)
        filled = width * height > 0.5 * tile[0] * tile[1] * columns * rows
        if columns * rows >= min_tiles and (error < least or (error == least and filled)):
            best, least = (columns, rows), error
    return best


class UnfitSize(Unsupported):
    """The model's own code refuses a picture of this size."""

    def __init__(self, size: Size, reason: str) -> None:
        super().__init__(f"the model cannot take {size[0]}x{size[1]} pixels: {reason}")
        self.size = size
