"""One file of a loader's batch: what DALI is asked for, and our own decoder if it cannot."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from pyvlpre.datasets.kinds import is_video
from pyvlpre.media.gpu.dali import colour, images, segments, video
from pyvlpre.media.gpu.dali.pipelines import Sample
from pyvlpre.media.image.pictures import at_hand, open_image
from pyvlpre.media.source import Source
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.reading import open_video
from pyvlpre.pipeline.recipe import Planned, Recipe

_ONLY_JPEG = "of images, it takes only colour and grey JPEG, in sRGB and with square pixels"


@dataclass(frozen=True)
class Recipes:
    images: Recipe
    videos: Recipe
    on_damage: str


class Image:
    frames: Sequence[int] = (0,)
    times: Sequence[float] = (0.0,)
    own_decoder = "pillow"

    def __init__(self, planned: Planned) -> None:
        assert not isinstance(planned.media, VideoIndex)
        self.planned, (self.picture,) = planned, planned.media
        self.name = self.picture.name

    def obstacle(self, device: torch.device) -> str | None:
        return None if images.is_for_dali(self.picture) else _ONLY_JPEG

    def sample(self) -> Sample:
        return images.sample_of(self.picture)

    def with_pixels(self, decoded: torch.Tensor) -> Planned:
        pixels = images.pixels_of(self.picture, decoded)
        return self.planned._replace(media=[at_hand(self.name, pixels)])


class Video:
    def __init__(self, planned: Planned) -> None:
        index = planned.media
        assert isinstance(index, VideoIndex)
        self.name, self._index = index.source.name, index
        self.planned, self.frames = planned, planned.frames or []
        self.times = planned.timestamps or []
        self.own_decoder = index.decoder
        self._wanted, self._clip = sorted(set(self.frames)), video.DaliVideo(index)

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

    def with_pixels(self, decoded: torch.Tensor) -> Planned:
        frames = self._clip.pixels_of(self._segment, decoded)
        pictures = {number: at_hand(self.name, it) for number, it in frames}
        return self.planned._replace(media=replace(self._index, pictures=pictures))


Entry = Image | Video


def entry_for(planned: Planned) -> Entry:
    return Video(planned) if isinstance(planned.media, VideoIndex) else Image(planned)


def open_entry(source: Source, recipes: Recipes) -> Entry:
    if is_video(source):
        index = open_video(source, recipes.on_damage, recipes.videos.color)
        return Video(recipes.videos.plan(index))
    return Image(recipes.images.plan([open_image(source, style=recipes.images.style)]))
