"""InternVL 1.5 to 3.5: stretch to the nearest grid of tiles, then add a thumbnail."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyvlpre import plan
from pyvlpre.families.base import CLIP, IMAGENET, Clip
from pyvlpre.families.config import Config, Normalisation
from pyvlpre.plan import BatchPlan, Output, Placement, Plan, Size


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


@dataclass(frozen=True)
class InternVL:
    like: str = "pillow"
    tile: Size = (448, 448)
    min_tiles: int = 1
    max_tiles: int = 12
    thumbnail: bool = True
    tokens_per_tile: int = 256
    filter: str = "bicubic"
    normalisation: Normalisation = Normalisation(*IMAGENET)  # noqa: RUF009 - a tuple
    original: bool = True  # the model's own code, as opposed to transformers'
    video: "InternVL | None" = None  # transformers configures frames separately

    def plan_images(self, sizes: Sequence[Size], max_tiles: int | None) -> BatchPlan:
        planned = [_plan(self, size, max_tiles or self.max_tiles) for size in sizes]
        counts = [count for _, count in planned]
        width, height = self.tile
        starts = itertools.accumulate((3 * width * height * n for n in counts), initial=0)
        return BatchPlan(
            [Placement(it, (start,)) for (it, _), start in zip(planned, starts, strict=False)],
            shapes={"pixel_values": (sum(counts), 3, height, width)},
            num_tiles=counts,
            num_tokens=sum(counts) * self.tokens_per_tile,
            other_inputs={"num_patches_list": list(counts)} if self.original else {},
        )

    def plan_video(self, size: Size, num_frames: int, max_tiles: int | None) -> BatchPlan:
        family = replace(self.video, like=self.like) if self.video else self
        return family.plan_images([size] * num_frames, max_tiles or 1)

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        count = num_frames or 32
        if self.original:
            gap = (clip.last - clip.first) / count
            return [int(clip.first + gap / 2 + round(gap * i)) for i in range(count)]
        gap = (clip.last - clip.first + 1) / count
        centres = (gap / 2 + np.arange(count) * gap).astype(np.float32)
        return [min(clip.first + int(centre), clip.last) for centre in centres]


@functools.lru_cache(maxsize=1024)
def _plan(model: InternVL, size: Size, max_tiles: int) -> tuple[Plan, int]:
    columns, rows = choose_grid(size, model.tile, min(model.min_tiles, max_tiles), max_tiles)
    width, height = model.tile
    views = [(columns * width, rows * height)]
    if model.thumbnail and columns * rows > 1:
        views.append(model.tile)
    table = model.normalisation.table(model.like)
    stages = []
    for number, view in enumerate(views):
        output = Output(plan.tiles(view, model.tile), table, number * 3 * views[0][0] * views[0][1])
        stages.append(plan.resample(size, view, model.filter, model.like, output))
    return Plan(size, tuple(stages)), columns * rows + len(views) - 1


def from_original(config: Config) -> InternVL:
    """From the `config.json` of an InternVLChatModel, with that class's defaults."""
    vision = config.section("vision_config")
    side = config.count("force_image_size", None) or vision.count("image_size")
    config.require("pad2square", False)
    dynamic = config.flag("dynamic_image_size", False)
    patches = (side // vision.count("patch_size", 14)) ** 2
    return InternVL(
        tile=(side, side),
        min_tiles=config.count("min_dynamic_patch", 1) if dynamic else 1,
        max_tiles=config.count("max_dynamic_patch", 6) if dynamic else 1,
        thumbnail=config.flag("use_thumbnail", False),
        tokens_per_tile=int(patches * config.number("downsample_ratio", 0.5) ** 2),
    )


def from_transformers(processor: Config, images: Config, video: Config | None) -> InternVL:
    """InternVLProcessor turns cropping on, whatever the image processor's config says."""

    def read(config: Config) -> InternVL:
        config.require("do_resize", True)
        return InternVL(
            like="torchvision",
            tile=config.size("size", (384, 384)),
            min_tiles=config.count("min_patches", 1),
            max_tiles=config.count("max_patches", 12),
            tokens_per_tile=processor.count("image_seq_length", 256),
            filter=config.filter("resample", "bicubic"),
            normalisation=config.normalisation(*CLIP),
            original=False,
        )

    return replace(read(images), video=read(video) if video else None)
