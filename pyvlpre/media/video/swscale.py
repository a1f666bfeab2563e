"""How FFmpeg 8 takes YUV to RGB when it interpolates rows of chroma, which FFmpeg 7 cannot."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[Any]

# How V and U add to red, green and blue, by the number of the colour matrix.
MATRICES = {
    9: (110013, -12277, -42626, 140363),
    1: (117489, -13975, -34925, 138438),
    5: (104597, -25675, -53279, 132201),
    4: (104448, -24759, -53109, 132798),
    7: (117579, -16907, -35559, 136230),
}
# By the number of a siting: where chroma lies between its first and last pixel, in 256ths.
_PLACES = {1: (0, 128), 3: (0, 0), 4: (128, 0), 5: (0, 256), 6: (128, 256)}
_ONE = 1 << 16
_UNIT = 1 << 17  # of positions
_NEGLIGIBLE = 0.002  # a weight


def slopes(matrix: Sequence[int], full_range: bool) -> tuple[int, int, int, int]:
    """In steps of luma, with FFmpeg's rounding."""
    step = _ONE if full_range else _ONE * 255 // 219
    scaled = (int((it * _ONE + _ONE // 2) / step) for it in _in_range(matrix, full_range))
    red_v, green_u, green_v, blue_u = scaled
    return red_v, green_u, green_v, blue_u


def _in_range(matrix: Sequence[int], full_range: bool) -> Sequence[int]:
    return [int(it * 224 / 255) for it in matrix] if full_range else matrix


class YuvPicture(NamedTuple):
    planes: Sequence[Samples]
    depth: int
    subsampling: tuple[int, int]  # across and down
    siting: int
    matrix: int
    is_full_range: bool


def to_rgb(picture: YuvPicture) -> Samples:
    """With an even width, each two pixels share their chroma."""
    planes, depth, subsampling, siting, matrix, full_range = picture
    height, width = planes[0].shape
    places = zip(_PLACES.get(siting, (128, 128)), subsampling, strict=True)
    across, down = ((place * (factor - 1) + 128) // factor for place, factor in places)
    y, u, v = (it.astype(np.int32) for it in planes)
    columns = width if width % 2 else width // 2
    u, v = (_stretched(it.T, columns, across, 14).T >> depth - 1 for it in (u, v))
    u, v = (_stretched(it, height, down, 12) for it in (u, v))
    mix = _by_products if width % 2 else _by_steps
    channels = mix((y << 15) >> depth, u, v, MATRICES.get(matrix, MATRICES[5]), full_range)
    return np.stack(channels, -1).clip(0, 255).astype(np.uint8)


def _stretched(rows: Samples, count: int, place: int, bits: int) -> Samples:
    """To that many rows, linearly, with weights of so many bits."""
    if len(rows) == 2 * count > 2:  # for 4:4:0
        padded = np.pad(rows, [(1, 1), (0, 0)], "edge")
        return (padded[:-2:2] + 3 * (rows[::2] + rows[1::2]) + padded[3::2]) << (bits - 3)
    step = (len(rows) * _ONE + count // 2) // count
    positions = step - (place << 9) + 2 * step * np.arange(count)
    if len(rows) < 4:  # too few for a filter of two taps
        positions = (positions + _UNIT // 2) // _UNIT * _UNIT
    before, fraction = np.divmod(positions, _UNIT)
    fraction = np.where(fraction >= (1 - _NEGLIGIBLE) * _UNIT, _UNIT, fraction)
    weight = ((((_UNIT - fraction) << bits) + _UNIT // 2) // _UNIT).astype(np.int32)[:, None]
    first, second = (rows.take(it, 0, mode="clip") for it in (before, before + 1))
    return first * weight + second * ((1 << bits) - weight)


# These two take luma of 15 bits, and chroma of 27.


def _by_products(
    y: Samples, u: Samples, v: Samples, matrix: Sequence[int], full: bool
) -> list[Samples]:
    red_v, green_u, green_v, blue_u = ((it + 4) >> 3 for it in _in_range(matrix, full))
    y = (4 * y * 8192 if full else (4 * y - 8192) * 9539) + (1 << 21)
    u, v = ((it - (128 << 19)) >> 10 for it in (u, v))
    return [(y + it) >> 22 for it in (v * red_v, u * green_u + v * green_v, u * blue_u)]


def _by_steps(
    y: Samples, u: Samples, v: Samples, matrix: Sequence[int], full: bool
) -> list[Samples]:
    """As in csrc/cpu/ten_bits.cpp."""

    def steps(chroma: Samples, slope: int) -> Samples:
        level = ((chroma + (1 << 18)) >> 19).clip(0, 255)
        return ((level * slope >> 16) - (slope >> 9)).repeat(2, 1)

    red_v, green_u, green_v, blue_u = slopes(matrix, full)
    moves = steps(v, red_v), steps(u, green_u) + steps(v, green_v), steps(u, blue_u)
    moved = [((y + 64) >> 7) + it for it in moves]
    gain = _ONE * 255 // 219
    return moved if full else [(((it + 326) * gain + _ONE // 2) >> 16) - 400 for it in moved]
