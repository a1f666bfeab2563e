"""From a caller's sampling options to frame numbers."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import FrameIndexError, finite_number, one_of, positive_int
from pyvlpre.media.arrays import is_array
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.preprocessing import Preprocessing
from pyvlpre.plan.clips import Clip
from pyvlpre.runtime import limits

_COUNTS = ("num_frames", "fps", "indices", "timestamps")

SLACK = 1e-6  # of a second or a frame: covers floating-point error and nothing real


def samples_in(seconds: float, fps: float) -> int:
    """How many multiples of 1 / fps come before the end, counting 0."""
    return max(1, math.ceil(seconds * fps - SLACK))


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


def _count(name: str, value: Any) -> int:
    limits.check("frames", count := positive_int(name, value), f"{name}={count}")
    return count


def _rate(name: str, value: Any) -> float:
    if (rate := finite_number(name, value)) <= 0:
        raise ValueError(f"{name} must be positive, not {rate}")
    return rate


def _time(name: str, value: Any) -> float:
    if (time := finite_number(name, value)) < 0:
        raise ValueError(f"{name} must not be negative, not {time}")
    return time


def _times(name: str, values: Any) -> list[float]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(listed, Iterable) or isinstance(listed, str | bytes):
        raise TypeError(f"{name} must be a sequence of seconds, not {values!r}")
    times = [_time(name, it) for it in itertools.islice(listed, limits.current().frames + 1)]
    limits.check("frames", len(times), f"the number of {name}")
    return _some(name, times)


def _some(name: str, values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError(f"{name} is empty")
    return values


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "num_frames": _count,
    "fps": _rate,
    "indices": lambda name, it: _some(name, as_indices(it)),
    "start": _time,
    "end": finite_number,
    "snap": functools.partial(one_of, choices=["keyframe"]),
    "timestamps": _times,
    "max_frames": positive_int,
    "select": functools.partial(one_of, choices=["even", "changes"]),
}
OPTIONS = tuple(_CHECKS)


@dataclass(frozen=True)
class Sampling:
    num_frames: int | None = None
    fps: float | None = None
    indices: list[int] | None = None
    start: float | None = None
    end: float | None = None
    snap: str | None = None
    pick: Callable[[VideoIndex], list[int]] | None = None  # instead, a drop-in's own rule
    timestamps: list[float] | None = None
    max_frames: int | None = None
    select: str | None = None  # with "changes", the frames here only bound those that are taken

    @staticmethod
    def among(options: Mapping[str, Any]) -> "Sampling":
        given = {name: options[name] for name in OPTIONS if options.get(name) is not None}
        if len(named := [it for it in _COUNTS if it in given]) > 1:
            raise ValueError(f"{' and '.join(named)} contradict each other; give only one")
        checked = {name: _CHECKS[name](name, it) for name, it in given.items()}
        if checked.get("select") == "even":
            del checked["select"]
        self = Sampling(**checked)
        if self.indices or self.timestamps:
            if self.start is not None or self.end is not None:
                raise ValueError(f"{named[0]} cannot be combined with start or end")
            if self.max_frames or self.select:
                raise ValueError(f"{named[0]} cannot be combined with max_frames or select")
        if self.end is not None and self.end <= (self.start or 0):
            raise ValueError(f"end ({self.end}) must be later than start ({self.start or 0})")
        return self

    @property
    def fixes_count(self) -> bool:
        return bool(self.num_frames or self.indices or self.timestamps)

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

    def frames(self, index: VideoIndex, model: Preprocessing) -> list[int]:
        if self.pick:
            return check_indices(index, self.pick(index))
        if self.max_frames and self.fps and self.seconds(index) * self.fps > self.max_frames:
            return self.with_count(self.max_frames).frames(index, model)
        frames, allowed = self._exact_frames(index, model), index.readable
        if self.max_frames and len(frames) > self.max_frames:
            frames = self.with_count(self.max_frames)._exact_frames(index, model)
        if self.snap:
            keyframes = index.keyframes
            whole = keyframes if allowed is None else np.intersect1d(keyframes, allowed)
            allowed = whole if len(whole) else allowed
        return frames if allowed is None else _moved(frames, allowed, index.times)

    def _exact_frames(self, index: VideoIndex, model: Preprocessing) -> list[int]:
        if self.indices is not None:
            return check_indices(index, self.indices)
        if self.timestamps:
            if (last := max(self.timestamps)) > index.duration + SLACK:
                cause = f"the timestamp {last:g} s is after the video's end ({index.duration:g} s)"
                raise index.source.error(cause)
            return _on_screen(index, np.array(self.timestamps))
        clip, start, seconds = self.clip(index), self.start or 0.0, self.seconds(index)
        if self.fps is not None:
            subject = f"{index.source.name}: fps={self.fps:g} for {seconds:g} s"
            limits.check("frames", seconds * self.fps - SLACK, subject)
            count = samples_in(seconds, self.fps)
            return _on_screen(index, start + np.arange(count) / self.fps)
        return model.sample(clip, self.num_frames)


def _on_screen(index: VideoIndex, times: NDArray[Any]) -> list[int]:
    return (np.searchsorted(index.times, times + SLACK, side="right") - 1).tolist()


def _moved(frames: list[int], allowed: NDArray[np.int64], times: NDArray[np.float64]) -> list[int]:
    """Each to the allowed frame that is nearest in time; of two, to the earlier."""
    after = allowed[np.searchsorted(allowed, frames).clip(max=len(allowed) - 1)]
    before = allowed[(np.searchsorted(allowed, frames, side="right") - 1).clip(min=0)]
    later_is_nearer = times[after] - times[frames] < times[frames] - times[before] - SLACK
    return np.where(later_is_nearer, after, before).tolist()


def _nearest(index: VideoIndex, time: float) -> int:
    """At a constant rate this is round(time * fps), with ties to even."""
    return round(round(float(np.interp(time, index.times, np.arange(index.num_frames))), 6))
