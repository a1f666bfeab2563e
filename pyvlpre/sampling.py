"""From a caller's sampling options to frame numbers."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyvlpre.errors import finite_number, positive_int
from pyvlpre.families.base import Clip, Family
from pyvlpre.media.index import VideoIndex
from pyvlpre.media.video import check_indices

_SLACK = 1e-6  # of a second or a frame: covers floating-point error and nothing real


def as_indices(indices: Any) -> list[int]:
    listed = indices.tolist() if hasattr(indices, "tolist") else indices
    if not isinstance(listed, Iterable) or isinstance(listed, str | bytes):
        raise TypeError(f"indices must be a sequence of integers, not {indices!r}")
    result = []
    for index in listed:
        if isinstance(index, bool) or not hasattr(index, "__index__"):
            raise TypeError(f"indices must be integers, not {index!r}")
        result.append(operator.index(index))
    return result


@dataclass(frozen=True)
class Sampling:
    num_frames: int | None
    fps: float | None
    indices: list[int] | None
    start: float | None
    end: float | None

    @staticmethod
    def checked(num_frames: Any, fps: Any, indices: Any, start: Any, end: Any) -> "Sampling":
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
        if fps is not None and (fps := finite_number("fps", fps)) <= 0:
            raise ValueError(f"fps must be positive, not {fps}")
        if start is not None and (start := finite_number("start", start)) < 0:
            raise ValueError(f"start must not be negative, not {start}")
        if end is not None and (end := finite_number("end", end)) <= (start or 0):
            raise ValueError(f"end ({end}) must be later than start ({start or 0})")
        return Sampling(num_frames, fps, indices, start, end)

    @property
    def fixes_count(self) -> bool:
        return self.num_frames is not None or self.indices is not None

    def with_count(self, num_frames: int) -> "Sampling":
        return replace(self, num_frames=num_frames, fps=None)

    def seconds(self, index: VideoIndex) -> float:
        return min(self.end or math.inf, index.duration) - (self.start or 0)

    def frames(self, index: VideoIndex, family: Family) -> list[int]:
        if self.indices is not None:
            check_indices(index, self.indices)
            return list(self.indices)
        start = self.start or 0.0
        end = index.duration if self.end is None else min(self.end, index.duration)
        if start >= index.duration:
            raise index.source.error(
                f"start ({start} s) is not before the video's end ({index.duration:g} s)"
            )
        if self.fps is not None:
            count = max(1, math.ceil((end - start) * self.fps - _SLACK))
            moments = start + np.arange(count) / self.fps + _SLACK
            return (np.searchsorted(index.times, moments, side="right") - 1).tolist()
        first = _nearest(index, start) if start else 0
        return family.sample(Clip(first, _nearest(index, end), index.fps), self.num_frames)


def _nearest(index: VideoIndex, time: float) -> int:
    """At a constant rate this is round(time * fps), with ties to even."""
    return round(round(float(np.interp(time, index.times, np.arange(index.num_frames))), 6))
