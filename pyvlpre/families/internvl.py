"""InternVL 1.5 to 3.5: stretch to the nearest grid of tiles, then add a thumbnail."""

from dataclasses import dataclass, replace

from pyvlpre.families.base import CLIP, IMAGENET, Family, Reader, Stock, choose_grid
from pyvlpre.families.config import Checkpoint, Config, Normalisation, settings_of
from pyvlpre.plan import Size
from pyvlpre.plan.clips import Clip
from pyvlpre.plan.items import Item
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Plan, Window


@dataclass(frozen=True)
class InternVL(Family):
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

    def plan(self, size: Size) -> Item:
        (width, height), table = self.tile, self.normalisation.table(self.like)
        columns, rows = grid = choose_grid(size, self.tile, self.min_tiles, self.max_tiles)
        whole, count = (columns * width, rows * height), columns * rows
        window = Window(tiles(whole, self.tile), table)
        stages = [resample(size, whole, self.filter, self.like, window)]
        if self.thumbnail and count > 1:
            window = Window(tiles(self.tile, self.tile, first=count), table)
            stages.append(resample(size, self.tile, self.filter, self.like, window))
            count += 1
        shapes = {"pixel_values": (count, 3, height, width)}
        inputs = {"num_patches_list": [count]} if self.original else {}
        return Item([Plan(size, (*stages,))], shapes, [count * self.tokens_per_tile], grid, inputs)

    @property
    def detail(self) -> int:
        return self.max_tiles

    def with_detail(self, detail: int) -> "InternVL":
        return replace(self, min_tiles=min(self.min_tiles, detail), max_tiles=detail)

    def for_video(self) -> "InternVL":
        return replace(self.video or self, like=self.like).with_detail(1)

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        count = num_frames or 32
        if not self.original:
            return clip.evenly(count, centred=True)
        gap = (clip.last - clip.first) / count
        return [int(clip.first + gap / 2 + round(gap * i)) for i in range(count)]

    def stock(self, size: Size, video: bool) -> Stock:
        settings = settings_of(self.tile, self.filter, self.normalisation)
        settings |= {"min_patches": self.min_tiles, "max_patches": self.max_tiles}
        return Stock("GotOcr2ImageProcessor", settings | {"crop_to_patches": True}, self)


def _from_original(checkpoint: Checkpoint) -> InternVL:
    """With the defaults of InternVLChatModel."""
    config, vision = checkpoint.model, checkpoint.model.section("vision_config")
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


def _from_transformers(checkpoint: Checkpoint) -> InternVL:
    """InternVLProcessor turns cropping on, whatever the image processor's config says."""

    def read(config: Config) -> InternVL:
        config.require("do_resize", True)
        return InternVL(
            like="torchvision",
            tile=config.size("size", (384, 384)),
            min_tiles=config.count("min_patches", 1),
            max_tiles=config.count("max_patches", 12),
            tokens_per_tile=checkpoint.processor.count("image_seq_length", 256),
            filter=config.filter("resample", "bicubic"),
            normalisation=config.normalisation(*CLIP),
            original=False,
        )

    checkpoint.require_model("internvl")
    video = read(checkpoint.video) if checkpoint.video else None
    return replace(read(checkpoint.images), video=video)


PRESETS = {f"internvl{it}": InternVL() for it in ("1.5", "2", "2.5", "3", "3.5")}
READERS = {
    "internvl_chat": Reader(_from_original),
    "GotOcr2ImageProcessor": Reader(_from_transformers, "crop_to_patches min_patches max_patches"),
    "InternVLVideoProcessor": Reader(_from_transformers, "initial_shift"),
}
