"""10-bit 4:2:0 frames, as phones record HDR, converted as FFmpeg does it but faster.

FFmpeg's result depends on its version, and on where the frame's U and V samples lie, which PyAV
does not tell. So FFmpeg first converts a few pixels of noise that carry the frame's tags, and we
go on only if we can repeat that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.media.pixels import Pixels, strided
from pyvlpre.media.video import swscale
from pyvlpre.media.video.pyav import av, reformatted
from pyvlpre.plan import Size
from pyvlpre.runtime import memory

_FORMAT = "yuv420p10le"
_SAMPLE = (32, 8)
_MATRICES = (9, 1, 5)  # BT.2020, BT.709 and BT.601
_INSTRUCTION_SET = _cpu.instruction_sets()[0]


class TenBitColours(NamedTuple):
    """See TenBitColours in csrc/core/colours.h."""

    red_v: int
    green_u: int
    green_v: int
    blue_u: int
    is_full_range: bool
    is_left: bool
    is_top: bool


def colours_of(frame: av.VideoFrame) -> TenBitColours | None:
    """With which our kernels give PyAV's rgb24, if they can."""
    width, height = frame.width, frame.height
    if frame.format.name != _FORMAT or width % 2 or height % 2 or frame.interlaced_frame:
        return None
    if width <= _SAMPLE[0] or height <= _SAMPLE[1] or min(it.line_size for it in frame.planes) <= 0:
        return None
    return _colours_that_give(_converted_noise(frame))


def converted(frame: av.VideoFrame) -> Pixels | None:
    """The pixels of PyAV's rgb24, or None if it must make them itself."""
    if not (colours := colours_of(frame)):
        return None
    width, height = size = frame.width, frame.height
    rgb = _convert([(it, it.line_size) for it in frame.planes], size, colours)
    return None if rgb is None else strided(rgb, size, (width, 1, width * height))


def _convert(planes: Sequence[tuple[Any, int]], size: Size, colours: TenBitColours) -> Any:
    rgb = memory.allocate(3 * math.prod(size))
    return rgb if _cpu.convert_ten_bits(planes, size, colours, rgb, _INSTRUCTION_SET) else None


@functools.cache
def _noise() -> list[NDArray[np.uint16]]:
    random, (width, height) = np.random.default_rng(0), _SAMPLE
    return [random.integers(0, 1024, (height // it, width // it), np.uint16) for it in (1, 2, 2)]


def _converted_noise(like: av.VideoFrame) -> bytes:
    """Only a frame that is made from another has its hidden tags."""
    try:
        sample = reformatted(like, _SAMPLE, _FORMAT, "point")
        for plane, noise in zip(sample.planes, _noise(), strict=True):
            np.frombuffer(plane, np.uint16).reshape(len(noise), -1)[:, : noise.shape[1]] = noise  # type: ignore[call-overload]
        rgb = reformatted(sample, _SAMPLE, "rgb24", "bilinear").to_ndarray()
        return rgb.transpose(2, 0, 1).tobytes()
    except av.FFmpegError:  # a matrix that it refuses
        return b""


@functools.lru_cache(maxsize=32)
def _colours_that_give(wanted: bytes) -> TenBitColours | None:
    planes = [(it, it.strides[0]) for it in _noise()]
    candidates = (
        TenBitColours(*swscale.slopes(swscale.MATRICES[matrix], full_range), full_range, *place)
        for matrix in _MATRICES
        for full_range in (False, True)
        for place in ((True, False), (True, True), (False, False))
    )
    return next((it for it in candidates if bytes(_convert(planes, _SAMPLE, it)) == wanted), None)
