"""What each level of each channel becomes in a tensor."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyvlpre.errors import Unsupported
from pyvlpre.plan import Triple


@dataclass(frozen=True)
class Table:
    """The float32 value of each of the 256 levels of each channel.

    The other fields hint that it is (level / range - mean) / spread. They never change a result.
    """

    data: bytes = field(repr=False)
    range: float = 1
    mean: Triple = (0, 0, 0)
    spread: Triple = (1, 1, 1)

    def __hash__(self) -> int:
        return hash(self.data)  # which Python keeps

    def __post_init__(self) -> None:
        if not np.isfinite(np.frombuffer(self.data, np.float32)).all():
            raise Unsupported("the normalised values would not be finite")


@functools.lru_cache(maxsize=64)
def normalisation(mean: Triple, std: Triple, like: str, scale: float = 1 / 255) -> Table:
    """(level * scale - mean) / std, rounded at the same points as the reference rounds it."""
    mean32, std32 = np.array([mean, std], np.float32)
    if like == "torchvision":  # transformers folds the scale into the constants
        mean32, std32, scale = mean32 * np.float32(1 / scale), std32 * np.float32(1 / scale), 1
    scaled = (np.arange(256) * scale).astype(np.float32)
    values = (scaled - mean32[:, None]) / std32[:, None]
    return Table(values.tobytes(), 1 / scale, tuple(mean32.tolist()), tuple(std32.tolist()))


def rescaling(scale: float, like: str) -> Table:
    levels: Any = np.arange(256, dtype=np.float32 if like == "torchvision" else np.float64)
    return Table(np.tile((levels * scale).astype(np.float32), 3).tobytes(), 1 / scale)


LEVELS = rescaling(1, "pillow")
