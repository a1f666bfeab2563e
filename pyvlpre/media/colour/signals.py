"""Colour spaces that are stated by primaries and a transfer, numbered as in ITU-T H.273.

FFmpeg can convert these too, but not in every version, and its first call takes seconds. So the
standards' formulas fill the tables, and the tests compare the results with FFmpeg's.
"""

import functools
from typing import NamedTuple

import numpy as np

from pyvlpre.media.colour.tables import Curve, Floats, Tables, from_srgb, to_srgb

UNSPECIFIED, SRGB, PQ, HLG = 2, 13, 16, 18

Primaries = tuple[float, ...]  # x and y of white, red, green and blue

_D65 = 0.3127, 0.3290
_P3 = 0.680, 0.320, 0.265, 0.690, 0.150, 0.060
_BT709 = *_D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060
_BT2020 = *_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046
# Those of standard definition are not here, since players show them as BT.709.
_PRIMARIES = {
    8: (0.310, 0.316, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: _BT2020,
    10: (1 / 3, 1 / 3, 1, 0, 0, 1, 0, 0),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
# The other transfers of standard dynamic range are those of television, which keep their curve.
_TO_LIGHT: dict[int, Curve] = {
    8: lambda it: it,
    9: lambda it: np.where(it > 0, 10 ** (2 * (it - 1)), 0),
    10: lambda it: np.where(it > 0, 10 ** (2.5 * (it - 1)), 0),
    17: lambda it: it**2.6 * 52.37 / 48,
}
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_SCREEN_GAMMA = 2.4  # ITU-R BT.1886
_WHITE, _HLG_PEAK, _PQ_PEAK = 203, 1000, 10000  # in cd/m2; ITU-R BT.2408 and BT.2100
_KNEE = 0.875


class Signal(NamedTuple):
    primaries: Primaries = _BT709
    transfer: int = SRGB
    gamma: float | None = None  # instead of the transfer, light is the signal to this power

    @staticmethod
    def numbered(primaries: int, transfer: int) -> "Signal":
        is_bt2020 = primaries == UNSPECIFIED and transfer in (PQ, HLG)
        return Signal(_BT2020 if is_bt2020 else _PRIMARIES.get(primaries, _BT709), transfer)

    @staticmethod
    def measured(primaries: Primaries | None, gamma: float | None) -> "Signal":
        """As a PNG gives them. Values near sRGB's stand for it, and senseless ones are ignored."""
        is_sound = primaries and len(primaries) == 8 and _is_gamut(primaries)
        if not (primaries and is_sound) or np.allclose(primaries, _BT709, rtol=0, atol=0.01):
            primaries = _BT709
        is_own = gamma and 0.2 < gamma < 5 and abs(gamma / 2.2 - 1) > 0.05
        return Signal(tuple(primaries), SRGB, gamma if is_own else None)

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def is_ordinary(self) -> bool:
        has_own_curve = self.gamma or self.is_hdr or self.transfer in _TO_LIGHT
        return self.primaries == _BT709 and not has_own_curve


@functools.lru_cache(maxsize=32)
def tables_for(signal: Signal, levels: int = 256) -> Tables:
    values, to_xyz = np.linspace(0, 1, levels), _to_xyz(signal.primaries)
    matrix = np.vstack([np.linalg.solve(_to_xyz(_BT709), to_xyz), to_xyz[1]])
    encode: Curve = to_srgb
    if signal.gamma:
        light = values**signal.gamma
    elif signal.transfer == PQ:
        light, encode = _from_pq(values) * _PQ_PEAK / _WHITE, _rolled_off
    elif signal.transfer == HLG:
        light, encode = _from_hlg(values), _rolled_off
    elif signal.transfer in (SRGB, *_TO_LIGHT):
        light = _TO_LIGHT.get(signal.transfer, from_srgb)(values)
    else:
        light, encode = values**_SCREEN_GAMMA, _for_a_screen
    gain = _hlg_gain if signal.transfer == HLG else None
    return Tables.of(np.stack([light] * 3), matrix, encode, gain)


def _with_z(primaries: Primaries) -> tuple[Floats, Floats]:
    """White, and a column for each primary."""
    points = np.reshape(primaries, (4, 2)).T
    points = np.vstack([points, 1 - points.sum(0)])
    return points[:, 0], points[:, 1:]


def _is_gamut(primaries: Primaries) -> bool:
    white, corners = _with_z(primaries)
    is_triangle = abs(np.linalg.det(corners)) > 0.01
    return bool(is_triangle and white.min() > 0.1 and np.linalg.solve(corners, white).min() > 0)


def _to_xyz(primaries: Primaries) -> Floats:
    """With its white adapted to D65."""
    (white, corners), (d65, _) = _with_z(primaries), _with_z(_BT709)
    white, d65 = white / white[1], d65 / d65[1]
    adapt = np.linalg.solve(_BRADFORD, (_BRADFORD @ d65 / (_BRADFORD @ white))[:, None] * _BRADFORD)
    return adapt @ (corners * np.linalg.solve(corners, white))


def _from_pq(signal: Floats) -> Floats:
    power = signal ** (32 / 2523)
    return (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)


def _from_hlg(signal: Floats) -> Floats:
    """The light of the scene."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)


def _hlg_gain(luminance: Floats) -> Floats:
    """From the light of the scene to that of the reference display."""
    return luminance**0.2 * _HLG_PEAK / _WHITE


def _for_a_screen(light: Floats) -> Floats:
    return light ** (1 / _SCREEN_GAMMA)


def _rolled_off(light: Floats) -> Floats:
    """Reference white is a light of 1. Above the knee, a hyperbola takes PQ's peak to 1."""
    signal, peak = _for_a_screen(light), (_PQ_PEAK / _WHITE) ** (1 / _SCREEN_GAMMA)
    over, room, most = np.maximum(signal - _KNEE, 0), 1 - _KNEE, peak - _KNEE
    return np.minimum(signal, _KNEE) + over / (1 + over * (1 / room - 1 / most))
