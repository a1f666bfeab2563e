"""A conversion as tables, and the kernel that applies them.

See Note [Colour tables] in csrc/core/colours.h.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.media.pixels import Pixels, strided
from pyvlpre.plan import Size
from pyvlpre.runtime import memory
from pyvlpre.runtime.workers import threads_per_task

Floats = NDArray[np.float64]
Matrix = Sequence[Sequence[int]]
Curve = Callable[[Floats], Floats]

_INSTRUCTION_SET = _cpu.instruction_sets()[0]  # all give the same bytes


def from_srgb(signal: Floats) -> Floats:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def to_srgb(light: Floats) -> Floats:
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


class Tables(NamedTuple):
    shares: NDArray[np.float32]
    gains: NDArray[np.float32]
    bytes: NDArray[np.uint8]

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment,misc]

    @staticmethod
    def of(light: Floats, matrix: Floats, encode: Curve, gain: Curve | None = None) -> "Tables":
        """`light` has a row for each channel, with the linear value of each level. `matrix` takes
        those to sRGB's red, green and blue, and in a fourth row to the luminance for `gain`."""
        rows = np.zeros((4, 3))
        rows[: len(matrix)] = matrix
        shares = np.ascontiguousarray(light[:, :, None] * rows.T[:, None, :], np.float32)
        levels = (255 * encode(_steps())).round().clip(0, 255).astype(np.uint8)
        return Tables(shares, np.float32(gain(_steps()) if gain else []), levels)  # type: ignore[arg-type]

    def converted(self, pixels: Pixels, rgb: NDArray[np.uint8] | None = None) -> Pixels:
        """`rgb` receives them. It may be their own memory, if that holds nothing but packed RGB."""
        rgb = memory.allocate(3 * math.prod(pixels.size)) if rgb is None else rgb
        _cpu.convert_colours(pixels, self, rgb, _INSTRUCTION_SET, threads_per_task())
        return _packed(rgb, pixels.size)

    def converted_ten_bits(
        self, planes: Sequence[tuple[Any, int]], size: Size, is_halved: bool, matrix: Matrix
    ) -> Pixels:
        """Each plane comes with its stride."""
        rgb = memory.allocate(3 * math.prod(size))
        _cpu.convert_ten_bit_colours(
            planes, size, is_halved, matrix, self, rgb, _INSTRUCTION_SET, threads_per_task()
        )
        return _packed(rgb, size)


def in_fixed_point(matrix: Floats) -> Matrix:
    """It takes three 10-bit samples, and a 1, to levels."""
    fixed = (matrix * (1 << 14)).round().astype(int)
    fixed[:, 3] += 1 << 13
    return fixed.tolist()


def _steps() -> Floats:
    """The middle of the floats that begin with each 16 bits, within a range that has meaning."""
    middles = (np.arange(1 << 16, dtype=np.uint32) << 16 | 1 << 15).view(np.float32)
    return np.nan_to_num(middles).clip(0, 1000).astype(np.float64)


def _packed(rgb: NDArray[np.uint8], size: Size) -> Pixels:
    return strided(rgb, size, (3 * size[0], 3, 1))


def array_of(converted: Pixels) -> NDArray[np.uint8]:
    """[height, width, 3]"""
    return converted.planes[0].memory.reshape(*converted.size[::-1], 3)
