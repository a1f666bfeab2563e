"""DeepSeek-VL: fit the longer side, and centre on a square of the mean colour."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pyvlpre.families.base import CLIP, HALF, Family, Reader, Stock
from pyvlpre.families.config import Checkpoint, Normalisation, settings_of
from pyvlpre.plan import Size, Triple
from pyvlpre.plan.items import Item
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Canvas, Plan, Window


def mean_colour(mean: Triple) -> tuple[int, int, int]:
    return int(mean[0] * 255), int(mean[1] * 255), int(mean[2] * 255)


class View(NamedTuple):
    name: str
    side: int
    filter: str
    fill: tuple[int, int, int]
    normalisation: Normalisation


@dataclass(frozen=True)
class DeepSeekVL(Family):
    views: tuple[View, ...]  # each is made from the one before; the hybrid model has two
    like: str = "pillow"
    rounding: str = "original"  # or "transformers", or "transformers-4"
    min_side: int = 14
    tokens_per_image: int = 576

    def fit(self, size: Size, side: int) -> Size:
        def scaled(length: int) -> int:
            if self.rounding == "original":
                return int(length / max(size) * side)
            exact = length * (side / max(size))
            return round(exact) if self.rounding == "transformers" else int(exact)

        return max(scaled(size[0]), self.min_side), max(scaled(size[1]), self.min_side)

    def plan(self, size: Size) -> Item:
        stages, shapes, source = [], dict[str, tuple[int, ...]](), size
        for n, view in enumerate(self.views):
            width, height = fitted = self.fit(source, view.side)
            side = max(fitted)  # transformers 4 can truncate it to one less than the view's
            canvas = Canvas((side, side), ((side - width) // 2, (side - height) // 2), view.fill)
            table, tensor = view.normalisation.table(self.like), len(self.views) - 1 - n
            window = Window(tiles(canvas.size, canvas.size), table, tensor=tensor)
            stage = resample(source, fitted, view.filter, self.like, window, canvas=canvas)
            stages.append(stage._replace(input=n - 1))
            shapes, source = {view.name: (1, 3, side, side), **shapes}, canvas.size
        return Item([Plan(size, (*stages,))], shapes, [self.tokens_per_image])

    def stock(self, size: Size, video: bool) -> Stock:
        settings: dict[str, Any] = {"min_size": self.min_side}
        for prefix, it in zip(("", "high_res_"), reversed(self.views), strict=False):
            settings |= settings_of((it.side, it.side), it.filter, it.normalisation, prefix)
        if self.views[0].normalisation.mean is None:  # the class takes its fill from the mean
            settings["image_mean"] = [(it + 0.5) / 255 for it in self.views[0].fill]
        name = f"DeepseekVL{'Hybrid' * (len(self.views) > 1)}ImageProcessor"
        return Stock(name, settings, replace(self, rounding="transformers"))


def from_original(checkpoint: Checkpoint) -> DeepSeekVL:
    checkpoint.require_model("multi_modality")
    images, processor = checkpoint.images, checkpoint.processor
    side, fill = images.count("image_size"), mean_colour(images.triple("image_mean", CLIP[0]))
    view = View("pixel_values", side, "bicubic", fill, images.normalisation(*CLIP))
    tokens = processor.count("num_image_tokens", 576)
    return DeepSeekVL((view,), min_side=images.count("min_size", 14), tokens_per_image=tokens)


def _from_transformers(checkpoint: Checkpoint, hybrid: bool = False) -> DeepSeekVL:
    images, processor = checkpoint.images, checkpoint.processor
    images.require("do_resize", True)
    images.require("do_pad", True)

    def view(prefix: str, side: int) -> View:
        usual = mean_colour(images.triple(f"{prefix}image_mean", CLIP[0]))
        return View(
            f"{prefix}pixel_values",
            images.square(f"{prefix}size", side),
            images.filter(f"{prefix}resample", "bicubic"),
            images.colour(f"{prefix}background_color", usual),
            images.normalisation(*CLIP, prefix),
        )

    return DeepSeekVL(
        (view("high_res_", 1024), view("", 384)) if hybrid else (view("", 384),),
        like="torchvision",
        rounding="transformers",
        min_side=images.count("min_size", 14),
        tokens_per_image=processor.count("num_image_tokens", 576),
    )


_SMALL = View("pixel_values", 384, "bicubic", mean_colour(HALF[0]), Normalisation(*HALF))
# The 7b model normalises inside its two vision towers.
_LARGE = View("pixel_values", 1024, "bicubic", mean_colour(CLIP[0]), Normalisation(None, None))
_OPTIONS = "min_size do_pad background_color"

PRESETS = {"deepseek-vl-1.3b": DeepSeekVL((_SMALL,)), "deepseek-vl-7b": DeepSeekVL((_LARGE,))}
READERS = {
    "VLMImageProcessor": Reader(from_original),
    "DeepseekVLImageProcessor": Reader(_from_transformers, _OPTIONS),
    "DeepseekVLHybridImageProcessor": Reader(
        functools.partial(_from_transformers, hybrid=True),
        f"{_OPTIONS} high_res_size high_res_resample high_res_image_mean high_res_image_std",
    ),
}
