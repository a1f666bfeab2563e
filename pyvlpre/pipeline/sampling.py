"""From a caller's sampling options to frame numbers."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import FrameIndexError, finite_number, one_of, positive_int
from pyvlpre.families.base import Clip, Family
from pyvlpre.media.arrays import is_array
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.runtime import limits

OPTIONS = ("num_frames", "fps", "indices", "start", "end", "snap")

_SLACK = 1e-6  # of a second or a frame: covers floating-point error and nothing real


def as_indices(indices: Any) -> list[int]:
    if is_array(indices):
        limits.check("frames", math.prod(indices.shape), "the number of indices")
    listed = indices.tolist() if hasattr(indices, "tolist") else indices
    if not isinstance(listed, Iterable) or isinstance(listed, str | bytes):
        raise TypeError(f"indices must be a sequence of integers, not {indices!r}")
    result = []
    for index in itertools.islice(listed, limits.current().frames + 1):
        if isinstance(index, bool) or not hasattr(index, "__index__"):
            raise TypeError(f"indices must be integers, not {index!r}")
        result.append(operator.index(index))
    limits.check("frames", len(result), "the number of indices")
    return result


def check_indices(index: VideoIndex, indices: list[int]) -> list[int]:
    for frame in indices:
        if not 0 <= frame < index.num_frames:
            raise FrameIndexError(
                f"{index.source.name}: frame {frame} is out of range; "
                f"the video has frames 0 to {index.num_frames - 1}"
            )
    return list(indices)


@dataclass(frozen=True)
class Sampling:
    num_frames: int | None = None
    fps: float | None = None
    indices: list[int] | None = None
    start: float | None = None
    end: float | None = None
    snap: str | None = None
    pick: Callable[[VideoIndex], list[int]] | None = None  # instead, a drop-in's own rule

    @staticmethod
    def checked(
        num_frames: Any, fps: Any, indices: Any, start: Any, end: Any, snap: Any
    ) -> "Sampling":
        given = {"num_frames": num_frames, "fps": fps, "indices": indices}
        if len(named := [name for name, value in given.items() if value is not None]) > 1:
            raise ValueError(f"{' and '.join(named)} contradict each other; give only one")
        if indices is not None:
            if start is not None or end is not None:
                raise ValueError("indices cannot be combined with start or end")
            if not (indices := as_indices(indices)):
                raise ValueError("indices is empty")
        if num_frames is not None:
            num_frames = positive_int("num_frames", num_frames)
            limits.check("frames", num_frames, f"num_frames={num_frames}")
        if fps is not None and (fps := finite_number("fps", fps)) <= 0:
            raise ValueError(f"fps must be positive, not {fps}")
        if start is not None and (start := finite_number("start", start)) < 0:
            raise ValueError(f"start must not be negative, not {start}")
        if end is not None and (end := finite_number("end", end)) <= (start or 0):
            raise ValueError(f"end ({end}) must be later than start ({start or 0})")
        if snap is not None:
            one_of("snap", snap, ["keyframe"])
        return Sampling(num_frames, fps, indices, start, end, snap)

    @staticmethod
    def among(options: Mapping[str, Any]) -> "Sampling":
        return Sampling.checked(*map(options.get, OPTIONS))

    @property
    def fixes_count(self) -> bool:
        return self.num_frames is not None or self.indices is not None

    def with_count(self, num_frames: int) -> "Sampling":
        return replace(self, num_frames=num_frames, fps=None)

    def seconds(self, index: VideoIndex) -> float:
        return min(self.end or math.inf, index.duration) - (self.start or 0)

    def clip(self, index: VideoIndex) -> Clip:
        if (start := self.start or 0.0) >= index.duration:
            raise index.source.error(
                f"start ({start} s) is not before the video's end ({index.duration:g} s)"
            )
        last = index.num_frames - 1 if self.end is None else _nearest(index, self.end)
        return Clip(_nearest(index, start) if start else 0, last, index.fps)

    def frames(self, index: VideoIndex, family: Family) -> list[int]:
        if self.pick:
            return check_indices(index, self.pick(index))
        frames, allowed = self._exact_frames(index, family), index.readable
        if self.snap:
            keyframes = index.keyframes
            whole = keyframes if allowed is None else np.intersect1d(keyframes, allowed)
            allowed = whole if len(whole) else allowed
        return frames if allowed is None else _moved(frames, allowed, index.times)

    def _exact_frames(self, index: VideoIndex, family: Family) -> list[int]:
        if self.indices is not None:
            return check_indices(index, self.indices)
        clip, start, seconds = self.clip(index), self.start or 0.0, self.seconds(index)
        if self.fps is not None:
            exact = seconds * self.fps - _SLACK
            subject = f"{index.source.name}: fps={self.fps:g} for {seconds:g} s"
            limits.check("frames", exact, subject)
            count = max(1, math.ceil(exact))
            moments = start + np.arange(count) / self.fps + _SLACK
            return (np.searchsorted(index.times, moments, side="right") - 1).tolist()
        return family.sample(clip, self.num_frames)


def _moved(frames: list[int], allowed: NDArray[np.int64], times: NDArray[np.float64]) -> list[int]:
    """Each to the allowed frame that is nearest in time; of two, to the earlier."""
    after = allowed[np.searchsorted(allowed, frames).clip(max=len(allowed) - 1)]
    before = allowed[(np.searchsorted(allowed, frames, side="right") - 1).clip(min=0)]
    later_is_nearer = times[after] - times[frames] < times[frames] - times[before] - _SLACK
    return np.where(later_is_nearer, after, before).tolist()


def _nearest(index: VideoIndex, time: float) -> int:
    """At a constant rate this is round(time * fps), with ties to even."""
    return round(round(float(np.interp(time, index.times, np.arange(index.num_frames))), 6))
