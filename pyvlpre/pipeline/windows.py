"""A video cut into windows of time, with a plan for each.

The samples are those of the whole video: sample n is the frame on screen at n / fps.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pyvlpre.errors import finite_number
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.video import listed
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.live import Shown
from pyvlpre.pipeline.preprocessing import Preprocessing
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.pipeline.sampling import SLACK, Sampling, samples_in
from pyvlpre.plan.clips import Clip
from pyvlpre.runtime import limits


class _Sample(NamedTuple):
    frame: int
    time: float
    picture: Picture


@dataclass(frozen=True)
class _Window(Sampling):
    """It counts as a list of its samples, which is all that there is of a live one."""

    fps: float = 1
    kept: int | None = None  # by a budget

    def with_count(self, num_frames: int) -> Sampling:
        return replace(self, kept=num_frames)

    def seconds(self, index: VideoIndex) -> float:
        return samples_in(super().seconds(index), self.fps) / self.fps

    def frames(self, index: VideoIndex, model: Preprocessing) -> list[int]:
        samples = super().frames(index, model)
        if not self.kept:
            return samples
        return [samples[it] for it in model.sample(Clip(0, len(samples) - 1, self.fps), self.kept)]


class Windows(NamedTuple):
    recipe: Recipe
    fps: float
    seconds: float

    @staticmethod
    def checked(recipe: Recipe, fps: Any, seconds: Any) -> "Windows":
        for name, value in (("fps", fps), ("window", seconds)):
            if finite_number(name, value) <= 0:
                raise ValueError(f"{name} must be positive, not {value}")
        limits.check("frames", fps * seconds, f"fps={fps:g} for a window of {seconds:g} s")
        return Windows(recipe, float(fps), float(seconds))

    def spans(self) -> Iterator[range]:
        """The numbers of the samples in each window that has any."""
        first = 0
        while True:
            window = math.floor((first + SLACK) / (self.fps * self.seconds))
            end = max(first + 1, math.ceil((window + 1) * self.seconds * self.fps - SLACK))
            yield range(first, end)
            first = end

    def of_index(self, index: VideoIndex, span: range) -> Planned | None:
        """None after the video's end."""
        if span.start >= samples_in(index.duration, self.fps):
            return None
        part = _Window(fps=self.fps, start=span.start / self.fps, end=span.stop / self.fps)
        return self.recipe._replace(sampling=part).plan(index)

    def of_frames(self, frames: Iterator[Shown]) -> Iterator[Planned]:
        """Each as soon as the frame after its last sample has come."""
        samples = self._samples(frames)
        for span in self.spans():
            if not (taken := list(itertools.islice(samples, len(span)))):
                return
            yield self._planned(taken)

    def _samples(self, frames: Iterator[Shown]) -> Iterator[_Sample]:
        def is_before(sample: int, following: Shown) -> bool:
            if following.picture:
                return sample / self.fps + SLACK < following.time
            return sample < samples_in(following.time, self.fps)

        number = 0
        for shown, following in itertools.pairwise(frames):
            picture = None
            while shown.picture and is_before(number, following):
                picture, number = picture or shown.picture(), number + 1
                yield _Sample(shown.number, shown.time, picture)

    def _planned(self, samples: list[_Sample]) -> Planned:
        """A budget may take fewer frames, from among these."""
        index = listed.index_of([it.picture for it in samples], self.fps, None, self.recipe.style)
        planned = self.recipe.plan(index)
        kept = [samples[it] for it in planned.frames or ()]
        pictures, numbers = {it.frame: it.picture for it in kept}, [it.frame for it in kept]
        media = replace(index, pictures=pictures)
        return planned._replace(media=media, frames=numbers, timestamps=[it.time for it in kept])
