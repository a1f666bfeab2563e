"""A range of a video's frames, and spreading samples over it."""

import math
import platform
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Clip(NamedTuple):
    """The frames to sample from, both ends included."""

    first: int
    last: int
    fps: float

    @property
    def length(self) -> int:
        return self.last - self.first + 1

    def evenly(self, count: int, centred: bool) -> list[int]:
        """As transformers spreads frames, in float32; but never more than `count`."""
        gap = self.length / count
        start, end = gap / 2 * centred, self.length + gap
        steps = _torch_arange(start, end, gap)[:count]
        return [min(self.first + int(step), self.last) for step in steps.tolist()]


def _torch_arange(start: float, end: float, step: float) -> NDArray[np.float32]:
    """In float32. torch fills two vectors at a time, each from its first value once rounded."""
    lanes = 8 if platform.machine() == "x86_64" else 4
    places = np.arange(length := math.ceil((end - start) / step))
    lane = places % lanes * (places < length - length % (2 * lanes))
    return _fused(_fused(np.full(length, start), places - lane, step), lane, step)


def _fused(bases: NDArray[Any], counts: NDArray[Any], step: float) -> NDArray[np.float32]:
    """base + count * step, rounded once to double precision and then to single."""
    top, bottom = step.as_integer_ratio()
    pairs = zip(map(float.as_integer_ratio, bases.tolist()), counts.tolist(), strict=True)
    return np.array([(a * bottom + n * top * b) / (b * bottom) for (a, b), n in pairs], np.float32)
