"""SmolVLM and Idefics3: scale the longer side, stretch to whole tiles, and add a global view."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyvlpre.errors import UnfitSize
from pyvlpre.families.base import HALF, Family, Reader, Stock
from pyvlpre.families.config import Checkpoint, Config, Normalisation, settings_of
from pyvlpre.plan import Size
from pyvlpre.plan.clips import Clip
from pyvlpre.plan.items import Item, Mask
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Plan, Window

_LONGEST = 4096


def _with_long_side(size: Size, length: int) -> Size:
    ratio = size[0] / size[1]
    return (length, int(length / ratio)) if ratio >= 1 else (int(length * ratio), length)


@dataclass(frozen=True)
class SmolVLM(Family):
    like: str = "torchvision"
    longest: int | None = 2048  # None leaves the size as it is
    side: int = 512
    splits: bool = True
    max_tiles: int | None = None  # met by lowering `longest` a tile at a time
    tokens_per_tile: int = 64
    filter: str = "lanczos"
    normalisation: Normalisation = Normalisation(*HALF)  # noqa: RUF009 - a tuple
    max_frames: int = 64
    fps: float = 1
    video: "SmolVLM | None" = None

    @property
    def detail(self) -> int:
        across = math.ceil((self.longest or _LONGEST) / self.side)
        return (self.max_tiles or across**2) if self.splits else 1

    def with_detail(self, detail: int) -> "SmolVLM":
        return replace(self, max_tiles=detail)

    def for_video(self) -> "SmolVLM":
        model = self.video or self
        longest = model.longest and min(model.longest, _LONGEST)
        return replace(model, like=self.like, splits=False, longest=longest)

    def scaled(self, size: Size) -> Size:
        if self.longest is None:
            return size
        width, height = _with_long_side(size, self.longest)
        wide = size[0] >= size[1]
        even = (width, height + height % 2) if wide else (width + width % 2, height)
        result = max(even[0], 1), max(even[1], 1)
        if max(result) > _LONGEST:
            result = _with_long_side(result, _LONGEST)
        return max(result[0], 1), max(result[1], 1)

    def grid(self, scaled: Size) -> Size:
        if not self.splits:
            return 1, 1
        width, height = _with_long_side(scaled, math.ceil(max(scaled) / self.side) * self.side)
        return math.ceil(width / self.side), math.ceil(height / self.side)

    def plan(self, size: Size) -> Item:
        scaled = self.scaled(size)
        columns, rows = grid = self.grid(scaled)
        if self.max_tiles and columns * rows > self.max_tiles:
            return replace(self, longest=(max(grid) - 1) * self.side).plan(size)
        if 0 in grid:
            raise UnfitSize(size, "a side would vanish")
        tile, whole = (self.side, self.side), (columns * self.side, rows * self.side)
        table, count = self.normalisation.table(self.like), columns * rows + (whole != tile)
        steps: list[tuple[Size, list[Window]]] = [(scaled, [])] * (scaled not in (size, whole))
        steps.append((whole, [Window(tiles(whole, tile), table)]))
        if whole != tile:
            steps.append((tile, [Window(tiles(tile, tile, first=count - 1), table)]))
        sources = [size, *(target for target, _ in steps)]
        stages = (
            resample(sources[n], target, self.filter, self.like, *windows, input=n - 1)
            for n, (target, windows) in enumerate(steps)
        )
        shapes, tokens = {"pixel_values": (count, 3, *tile)}, count * self.tokens_per_tile
        inputs = {"pixel_attention_mask": Mask((count, *tile), "i8", lambda: np.ones((1, 1, 1)))}
        return Item([Plan(size, (*stages,))], shapes, [tokens], grid, inputs)

    def samples(self, items: int) -> list[int]:
        return [items]

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        duration = clip.length / clip.fps
        count = num_frames or max(1, min(round(self.fps * duration), self.max_frames))
        first, last = 0, clip.length - 1
        if duration - 2 > (num_frames or self.max_frames) * self.fps:  # skip a second at each end
            first, last = int(clip.fps), min(int(clip.length - clip.fps), last)
        steps = np.linspace(first, last, count, dtype=int)
        return (clip.first + (steps if num_frames else np.unique(steps))).tolist()

    def stock(self, size: Size, video: bool) -> Stock:
        settings = settings_of(size, self.filter, self.normalisation)
        settings["size"] = {"longest_edge": max(self.plan(size).plans[0].stages[0].size)}
        settings |= {"max_image_size": {"longest_edge": self.side}}
        return Stock("SmolVLMImageProcessor", settings | {"do_image_splitting": self.splits}, self)


def _read(config: Config, processor: Config) -> SmolVLM:
    config.require("do_pad", True)
    size, sampling = config.section("size"), config.section("video_sampling")
    if size.has("height"):
        raise config.error("size", "must give longest_edge")
    return SmolVLM(
        longest=size.count("longest_edge", 1456) if config.flag("do_resize", True) else None,
        side=config.section("max_image_size").count("longest_edge", 364),
        splits=config.flag("do_image_splitting", True),
        tokens_per_tile=processor.count("image_seq_len", 169),
        filter=config.filter("resample", "lanczos"),
        normalisation=config.normalisation(*HALF),
        max_frames=sampling.count("max_frames", None) or config.count("num_frames", 64),
        fps=sampling.number("fps", config.number("fps", 1)),
    )


def _from_transformers(checkpoint: Checkpoint) -> SmolVLM:
    images, processor = checkpoint.images, checkpoint.processor
    video = checkpoint.video or images  # as transformers' video processor falls back
    return replace(_read(images, processor), video=_read(video, processor))


_OPTIONS = "do_pad do_image_splitting max_image_size return_row_col_info"

PRESETS = {"smolvlm": SmolVLM(), "idefics3": SmolVLM(longest=1456, side=364, tokens_per_tile=169)}
READERS = {
    "SmolVLMImageProcessor": Reader(_from_transformers, _OPTIONS),
    "Idefics3ImageProcessor": Reader(_from_transformers, _OPTIONS),
    "SmolVLMVideoProcessor": Reader(_from_transformers, "do_pad max_image_size"),
}
