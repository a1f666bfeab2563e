"""Qwen2-VL, 2.5-VL and 3-VL: one resize to whole patches, within bounds on the area."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pyvlpre.errors import UnfitSize
from pyvlpre.families.base import CLIP, HALF, Family, Reader, Stock
from pyvlpre.families.config import Checkpoint, Config, Normalisation, settings_of
from pyvlpre.plan import Size
from pyvlpre.plan.clips import Clip
from pyvlpre.plan.items import Item
from pyvlpre.plan.layouts import patches
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Plan, Window

_GENERATIONS = {"qwen2_vl": "2", "qwen2_5_vl": "2.5", "qwen3_vl": "3", "qwen3_vl_moe": "3"}
_MIN_FRAMES, _MAX_FRAMES, _DEFAULT_FPS = 4, 768, 2


@dataclass(frozen=True)
class QwenVL(Family):
    generation: str  # "2", "2.5" or "3"
    min_pixels: int
    max_pixels: int  # of an image or frame; in generation 3, of a whole clip
    patch: int = 14
    merge: int = 2
    temporal: int = 2
    normalisation: Normalisation = Normalisation(*CLIP)  # noqa: RUF009 - a tuple
    filter: str = "bicubic"
    like: str = "torchvision"
    resizes: bool = True
    rounds_frames: bool = False  # as transformers 4 does for generation 3
    video: "QwenVL | None" = None
    each: tuple[int | None, int | None] = (None, None)  # a caller's bounds for an image or frame

    @property
    def factor(self) -> int:
        return self.patch * self.merge

    @property
    def detail(self) -> int:
        return math.ceil(self.max_pixels / self.factor**2)

    def with_detail(self, detail: int) -> "QwenVL":
        pixels = min(detail * self.factor**2, self.max_pixels)
        return replace(self, max_pixels=max(pixels, min(self.min_pixels, self.max_pixels)))

    def with_max_tiles(self, max_tiles: int) -> "QwenVL":
        raise ValueError("Qwen-VL has no tiles; limit it with max_tokens")

    def with_pixels(self, least: int | None, most: int | None) -> "QwenVL":
        if self.generation == "3" and not self.video:  # its own bounds are for a whole clip
            return replace(self, each=(least, most))
        most = most or max(self.max_pixels, least or 0)
        return replace(self, min_pixels=least or min(self.min_pixels, most), max_pixels=most)

    def for_video(self) -> "QwenVL":
        return replace(self.video or self, like=self.like)

    def fit(self, size: Size, frames: int | None = None) -> Size:
        (width, height), factor = size, self.factor
        if not self.resizes:
            if width % factor or height % factor:
                raise UnfitSize(size, f"without resizing, sides must be multiples of {factor}")
            return size
        tested = scaled = 1  # the frames that the bounds are tested for, and shared among
        if frames and self.generation == "3":
            tested = scaled = math.ceil(frames / self.temporal) * self.temporal
            if self.rounds_frames:
                tested, scaled = round(frames / self.temporal) * self.temporal, frames
            if min(size) < factor:
                scale = max(factor / height, factor / width)
                width, height = int(width * scale), int(height * scale)
        if max(width, height) / min(width, height) > 200:
            raise UnfitSize(size, "the aspect ratio is over 200")
        sides = [round(it / factor) for it in (width, height)]
        least = self.each[0] * scaled if self.each[0] else self.min_pixels
        most = min(self.max_pixels, (self.each[1] or self.max_pixels) * scaled)
        if any(self.each):
            least, most = (least, max(most, least)) if self.each[0] else (min(least, most), most)
        if tested * math.prod(sides) * factor**2 > most:
            beta = math.sqrt(scaled * height * width / most)
            sides = [max(1, math.floor(it / beta / factor)) for it in (width, height)]
        elif tested * math.prod(sides) * factor**2 < least:
            beta = math.sqrt(least / (scaled * height * width))
            sides = [math.ceil(it * beta / factor) for it in (width, height)]
        return sides[0] * factor, sides[1] * factor

    def plan(self, size: Size) -> Item:
        return self._item(size, self.fit(size), 1, "pixel_values", "image_grid_thw")

    def plan_video(self, size: Size, num_frames: int, rate: float) -> list[Item]:
        target = self.fit(size, num_frames)
        item = self._item(size, target, num_frames, "pixel_values_videos", "video_grid_thw")
        seconds = {"second_per_grid_ts": np.array([self.temporal / rate], np.float32)}
        more = seconds if self.generation == "2.5" else {}
        return [item._replace(inputs={**item.inputs, **more})]

    def _item(self, size: Size, target: Size, frames: int, name: str, grid_name: str) -> Item:
        """Frames go in pairs, and the last one fills what is left of its pair."""
        table, slots, area = self.normalisation.table(self.like), self.temporal, self.patch**2

        def plan(copies: int) -> Plan:
            window = Window(patches(target, self.patch, self.merge, slots, copies), table)
            return Plan(size, (resample(size, target, self.filter, self.like, window),))

        grid = math.ceil(frames / slots), target[1] // self.patch, target[0] // self.patch
        rows, columns = grid[1] * grid[2], 3 * slots * area
        return Item(
            [plan(1)] * (frames - 1) + [plan(grid[0] * slots - frames + 1)],
            {name: (grid[0] * rows, columns)},
            [0 if n % slots else rows // self.merge**2 for n in range(frames)],
            (target[0] // self.factor, target[1] // self.factor),
            {grid_name: np.array([grid], np.int64)},
            unit="token",
            starts=[n // slots * rows * columns + n % slots * area for n in range(frames)],
        )

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        wanted = clip.length / clip.fps * _DEFAULT_FPS
        usual = int(min(max(wanted, _MIN_FRAMES), _MAX_FRAMES, clip.length))
        if self.generation == "3":
            steps = np.linspace(0, clip.length - 1, num_frames or usual).round().astype(int)
            return (clip.first + steps).tolist()
        return clip.evenly(num_frames or max(1, usual - usual % self.temporal), centred=False)

    def stock(self, size: Size, video: bool) -> Stock:
        settings = settings_of(size, self.filter, self.normalisation)
        settings["size"] = {"shortest_edge": self.min_pixels, "longest_edge": self.max_pixels}
        settings |= {"patch_size": self.patch, "merge_size": self.merge}
        settings["temporal_patch_size"] = self.temporal
        name = f"Qwen{self.generation[0]}VLVideoProcessor" if video else "Qwen2VLImageProcessor"
        return Stock(name, settings | {"do_sample_frames": False} if video else settings, self)


def _preset(generation: str) -> QwenVL:
    if generation == "3":
        images = QwenVL("3", 65536, 16777216, patch=16, normalisation=Normalisation(*HALF))
        return replace(images, video=replace(images, min_pixels=4096, max_pixels=25165824))
    return QwenVL(generation, 3136, 12845056, video=QwenVL(generation, 100352, 602112))


def _read(config: Config, generation: str, video: bool) -> QwenVL:
    """With the defaults of transformers' classes. Generation 3 has its own only for video."""
    newer = video and generation == "3"
    least, most = (131072, 786432) if newer else (100352, 602112) if video else (3136, 1003520)
    if video:
        config.require("cap_pixels_per_frame", False)
    size = config.section("size")
    return QwenVL(
        generation,
        config.count("min_pixels", None) or size.count("shortest_edge", least),
        config.count("max_pixels", None) or size.count("longest_edge", most),
        patch=config.count("patch_size", 16 if newer else 14),
        merge=config.count("merge_size", 2),
        temporal=config.count("temporal_patch_size", 2),
        normalisation=config.normalisation(*(HALF if newer else CLIP)),
        filter=config.filter("resample", "bicubic"),
        resizes=config.flag("do_resize", True),
    )


def _from_transformers(checkpoint: Checkpoint) -> QwenVL:
    checkpoint.require_model(*_GENERATIONS)
    video = checkpoint.video or checkpoint.images  # as transformers' video processor falls back
    is_third = checkpoint.video and video.text("video_processor_type", "").startswith("Qwen3")
    generation = _GENERATIONS.get(checkpoint.model_type, "3" if is_third else "2")
    images = _read(checkpoint.images, generation, video=False)
    return replace(images, video=_read(video, generation, video=True))


_OPTIONS = "min_pixels max_pixels patch_size temporal_patch_size merge_size"
_VIDEO_OPTIONS = f"{_OPTIONS} min_frames max_frames cap_pixels_per_frame max_video_tokens"

PRESETS = {f"qwen{it}-vl": _preset(it) for it in ("2", "2.5", "3")}
READERS = {
    **{f"Qwen{it}VLImageProcessor": Reader(_from_transformers, _OPTIONS) for it in ("2", "2_5_")},
    **{f"Qwen{it}VLVideoProcessor": Reader(_from_transformers, _VIDEO_OPTIONS) for it in "23"},
}
