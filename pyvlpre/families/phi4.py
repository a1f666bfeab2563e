"""Phi-4-multimodal: fit into whole tiles, pad with white, and put a global view first."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import UnfitSize
from pyvlpre.families.base import HALF, Family, Reader, Stock, choose_grid
from pyvlpre.families.config import Checkpoint, Normalisation, Unmatched, settings_of
from pyvlpre.plan import Size
from pyvlpre.plan.items import Item, Mask
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample, resample_in_floats
from pyvlpre.plan.stages import Canvas, Plan, Window


@dataclass(frozen=True)
class Phi4(Family):
    like: str = "pillow"
    side: int = 448
    patch: int = 14
    max_tiles: int = 36
    normalisation: Normalisation = Normalisation(*HALF)  # noqa: RUF009 - a tuple
    name: str = "input_image_embeds"

    def plan(self, size: Size) -> Item:
        (width, height), side, tile = size, self.side, (self.side, self.side)
        grid = math.ceil(width / side), math.ceil(height / side)
        if math.prod(grid) > self.max_tiles:
            grid = choose_grid(size, tile, 1, self.max_tiles)
        whole = grid[0] * side, grid[1] * side
        x, y = whole[0] / width, whole[1] / height
        fitted = (whole[0], int(height * x)) if x < y else (int(width * y), whole[1])
        if min(fitted) < 10:
            raise UnfitSize(size, "a side would be under 10 pixels")

        table, white = self.normalisation.table(self.like), Canvas(whole, fill=(255, 255, 255))
        cut, view = Window(tiles(whole, tile, first=1), table), Window(tiles(tile, tile), table)
        padded = resample(size, fitted, "bilinear", self.like, cut, canvas=white)
        shrunk = resample_in_floats(tile, "bicubic", False, view, input=0)
        plan = Plan(size, (padded, shrunk))

        views, cells = 1 + math.prod(grid), side // self.patch
        across, down = (grid[n] * cells - (whole[n] - fitted[n]) // self.patch for n in (0, 1))
        tokens, mask = _tokens((across, down), cells), (grid, cells, across, down)
        inputs = {
            "image_sizes": np.array([whole[::-1]], np.int64),
            "image_attention_mask": Mask((views, cells, cells), "f4", lambda: _mask(*mask), 1),
            "num_img_tokens": [tokens],
        }
        return Item([plan], {self.name: (views, 3, side, side)}, [tokens], grid, inputs)

    def samples(self, items: int) -> list[int]:
        return [1] * items

    @property
    def detail(self) -> int:
        return self.max_tiles

    def with_detail(self, detail: int) -> "Phi4":
        return replace(self, max_tiles=detail)

    def stock(self, size: Size, video: bool) -> Stock:
        tiling = {"dynamic_hd": self.max_tiles, "patch_size": self.patch}
        settings = settings_of((self.side, self.side), "bicubic", self.normalisation) | tiling
        return Stock("Phi4MultimodalImageProcessor", settings, self)


def _mask(grid: Size, cells: int, across: int, down: int) -> NDArray[np.bool_]:
    """For each view, the patches that are not padding."""
    columns = np.arange(grid[0] * cells).reshape(1, -1, 1, cells) < across
    rows = np.arange(grid[1] * cells).reshape(-1, 1, cells, 1) < down
    return np.vstack([np.ones((1, cells, cells), bool), (rows & columns).reshape(-1, cells, cells)])


def _tokens(unmasked: Size, cells: int) -> int:
    """The global view and a separator; then every other patch, and a mark for each row."""
    across, down = (it // cells * ((cells + 1) // 2) + (it % cells + 1) // 2 for it in unmasked)
    return 273 + across * down + down * bool(across)


def _from_transformers(checkpoint: Checkpoint) -> Phi4:
    images = checkpoint.images
    if images.filter("resample", "bicubic") != "bicubic":  # it applies only to the global view
        raise images.error("resample", "must be 3 (bicubic)", Unmatched)
    return Phi4(
        like="torchvision",
        side=images.square("size", 448),
        patch=images.count("patch_size", 14),
        max_tiles=images.count("dynamic_hd", 36),
        normalisation=images.normalisation(*HALF),
        name="image_pixel_values",
    )


PRESETS = {"phi-4-multimodal": Phi4()}
READERS = {
    "Phi4MMImageProcessor": Reader(lambda it: Phi4(max_tiles=it.images.count("dynamic_hd"))),
    "Phi4MultimodalImageProcessor": Reader(_from_transformers, "patch_size dynamic_hd"),
}
