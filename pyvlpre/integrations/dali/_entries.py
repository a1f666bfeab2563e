"""One file of a loader's batch: what DALI is asked for, and our own decoder if it cannot."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pyvlpre.datasets.kinds import is_video
from pyvlpre.media.decoders import by_position
from pyvlpre.media.gpu.dali import colour, images, segments, video
from pyvlpre.media.gpu.dali.pipelines import Sample
from pyvlpre.media.image.pictures import open_image
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.media.source import Source
from pyvlpre.media.video.index import VideoIndex, scan_index
from pyvlpre.media.video.reading import load_frames, open_video
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.running import check_limits

_ONLY_JPEG = "of images, it takes only colour and grey JPEG, in sRGB and with square pixels"


@dataclass(frozen=True)
class Settings:
    images: Recipe
    videos: Recipe
    on_damage: str


class Image:
    frames: Sequence[int] = (0,)
    times: Sequence[float] = (0.0,)
    own_decoder = "pillow"

    def __init__(self, source: Source, settings: Settings) -> None:
        self.name, self.picture = source.name, open_image(source, style=settings.images.style)
        self.plan = settings.images.plan([self.picture]).plan
        check_limits(self.plan, settings.images.dtype, self.name)

    def obstacle(self, device: torch.device) -> str | None:
        return None if images.is_for_dali(self.picture) else _ONLY_JPEG

    def sample(self) -> Sample:
        return images.sample_of(self.picture)

    def pixels(self, decoded: torch.Tensor) -> list[Pixels]:
        return [images.pixels_of(self.picture, decoded)]


class Video:
    def __init__(self, index: VideoIndex, settings: Settings) -> None:
        self.name, self._index, self._settings = index.source.name, index, settings
        planned = settings.videos.plan(index)
        check_limits(planned.plan, settings.videos.dtype, self.name)
        self.plan, self.frames = planned.plan, planned.frames or []
        self.times = planned.timestamps or []
        self.own_decoder = index.decoder
        self._wanted, self._clip = sorted(set(self.frames)), video.Clip(index)

    def obstacle(self, device: torch.device) -> str | None:
        if len(self._wanted) > video.most_frames(self._index):
            return "it would hold too many frames at once"
        if not colour.is_bt601(self._index.first.colorspace):
            return "it would convert the colours as BT.601, and clip the saturated ones"
        return video.obstacle(self._index, device)

    def sample(self) -> Sample:
        source, packets = self._index.source, self._index.packets
        assert packets
        with contextlib.closing(segments.cut(source, packets, self._wanted, joined=True)) as cut:
            self._segment = next(cut)
        return self._clip.sample_of(self._segment)

    def pixels(self, decoded: torch.Tensor) -> list[Pixels]:
        by_number = dict(self._clip.pixels_of(self._segment, decoded))
        return [by_number[frame] for frame in self.frames]

    def decode(self, first: int) -> Arrivals:
        """With our own decoder. The frames are numbered from `first`."""
        return by_position(load_frames(self._index, self._wanted), self.frames, first)

    def counted_from_the_start(self) -> "Video":
        """For when its timestamps have proved wrong. See Note [Frame numbers]."""
        return Video(scan_index(self._index.request), self._settings)


Entry = Image | Video


def open_entry(source: Source, settings: Settings) -> Entry:
    if is_video(source):
        return Video(open_video(source, settings.on_damage, settings.videos.color), settings)
    return Image(source, settings)
