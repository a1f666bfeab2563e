"""Decoded video frames as pixels."""

from __future__ import annotations

import platform
import struct
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.colour.signals import UNSPECIFIED
from pyvlpre.media.colour.tables import array_of
from pyvlpre.media.pixels import UPRIGHT, Orientation, Pixels, Plane, YuvMatrix
from pyvlpre.media.video import ten_bits
from pyvlpre.media.video.colours import Colours, converted_bytes, converted_deep
from pyvlpre.media.video.pyav import FULL_RANGE, av, filtered, primaries_and_transfer, reformatted
from pyvlpre.plan import Size
from pyvlpre.plan.stages import Box

_BT601 = (
    YuvMatrix(128, 9539, 13075, -3209, -6660, 16525),
    YuvMatrix(0, 8192, 11485, -2819, -5850, 14516),
)
_BT709 = (
    YuvMatrix(128, 9539, 14686, -1747, -4366, 17305),
    YuvMatrix(0, 8192, 12901, -1534, -3835, 15201),
)
# By FFmpeg's AVColorSpace, for limited and full range. These are the constants of its x86 code;
# on other processors it rounds differently, and is left to do the conversion.
_MATRICES = {1: _BT709, 2: _BT601, 5: _BT601, 6: _BT601}
_ON_X86 = platform.machine().lower() in ("x86_64", "amd64")
_NARROWEST = 16  # from version 9, FFmpeg leaves narrower frames to its portable code
_RESERVED, _YCGCO, _FROM_PRIMARIES = 3, 8, 12
_MATRIX_OF_PRIMARIES = {1: 1, 4: 4, 6: 7, 7: 7, 9: 9}


class Framing(NamedTuple):
    """How every frame of a video is shown."""

    upright_size: Size  # with square pixels, before it is cropped and turned
    orientation: Orientation
    on_white: bool = False  # otherwise transparency is dropped
    crop: Box | None = None
    colours: Colours | None = None  # None if they stay as they are stored

    @property
    def size(self) -> Size:
        return self.orientation.of_size(self.crop[2:] if self.crop else self.upright_size)


def shown_geometry(
    frame: av.VideoFrame, pixel_aspect: Fraction | None, crop: Box | None, colours: Colours | None
) -> Framing:
    width = frame.width
    if pixel_aspect and abs(pixel_aspect - 1) > Fraction(2, 100):
        width = max(1, round(width * pixel_aspect))
        if crop:
            left = min(int(crop[0] * pixel_aspect), width - 1)
            kept = min(max(1, round(crop[2] * pixel_aspect)), width - left)
            crop = left, crop[1], kept, crop[3]
    return Framing((width, frame.height), _orientation(frame), True, crop, colours)


def stock_geometry(frame: av.VideoFrame) -> Framing:
    """As decord has it: turned, but neither mirrored nor stretched."""
    return Framing((frame.width, frame.height), _DECORD_TURNS.get(frame.rotation % 360, UPRIGHT))


_DECORD_TURNS = {
    90: Orientation(transpose=True, flip_y=True),
    180: Orientation(flip_x=True, flip_y=True),
    270: Orientation(transpose=True, flip_x=True),
}


def _orientation(frame: av.VideoFrame) -> Orientation:
    """The display matrix takes (x, y) to (a x + c y, b x + d y). Odd angles go to the nearest."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return UPRIGHT
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) + abs(c) > abs(a) + abs(d):
        return Orientation(transpose=True, flip_x=c < 0, flip_y=b < 0)
    return Orientation(flip_x=a < 0, flip_y=d < 0)


def frame_pixels(frame: av.VideoFrame, geometry: Framing) -> Pixels:
    return _uncropped(frame, geometry).cropped(geometry.crop).oriented(geometry.orientation)


def _uncropped(frame: av.VideoFrame, geometry: Framing) -> Pixels:
    """The pixels of PyAV's rgb24, and then in sRGB. Ordinary frames stay YUV, for the kernels."""
    size, colours, stored = geometry.upright_size, geometry.colours, FrameFormat.of(frame)
    conversion = colours.conversion(frame) if colours else None
    if stored.size == size and not conversion:
        splits_pairs = any(it % 2 for it in geometry.crop or ())
        if stored.matrix and not splits_pairs and all(it.line_size > 0 for it in frame.planes):
            planes = tuple(Plane(plane, 0, 1, plane.line_size) for plane in frame.planes)
            return Pixels(size, planes, stored.matrix)
        if pixels := ten_bits.converted(frame):
            return pixels
    frame = _as_progressive(frame) if stored.interlaced else frame
    if colours and conversion and (pixels := converted_deep(frame, size, colours)):
        array = array_of(pixels)
    else:
        array = _converted(frame, size, "rgb24")
        array = converted_bytes(array, conversion) if conversion else array
    components = frame.format.components
    if geometry.on_white and (frame.format.has_palette or any(it.is_alpha for it in components)):
        alpha = _converted(frame, size, "rgba")[..., 3:]
        if alpha.min() < 255:
            array = np.concatenate([array, alpha], axis=2)
    return array_pixels(array, "HWC", "the frame")


def _as_progressive(frame: av.VideoFrame) -> av.VideoFrame:
    """PyAV would convert each field apart, where decord and torchcodec take the frame as a whole.
    Only a filter can clear the mark and keep the frame's hidden tags."""
    return filtered(frame, ("setfield", "prog"))


def _converted(frame: av.VideoFrame, size: Size, format: str) -> NDArray[Any]:
    def reformat(to: str) -> NDArray[Any]:
        filter = "bilinear" if size == (frame.width, frame.height) else "bicubic"
        return reformatted(frame, size, to, filter).to_ndarray()

    # FFmpeg refuses these three matrices.
    if frame.colorspace == _RESERVED:
        frame.colorspace = UNSPECIFIED
    elif frame.colorspace == _FROM_PRIMARIES:
        primaries, _ = primaries_and_transfer(frame)
        frame.colorspace = _MATRIX_OF_PRIMARIES.get(primaries, _FROM_PRIMARIES)
    elif frame.colorspace == _YCGCO and format == "rgb24":
        frame.colorspace = UNSPECIFIED
        return _from_ycgco(reformat("yuv444p"), FrameFormat.of(frame).full_range)
    return reformat(format)


def _from_ycgco(planes: NDArray[Any], full_range: bool) -> NDArray[Any]:
    luma, green, orange = planes.astype(np.float32) - np.array([0, 128, 128])[:, None, None]
    rgb = np.stack([luma - green + orange, luma + green, luma - green - orange], axis=2)
    return (rgb if full_range else (rgb - 16) * (255 / 219)).round().clip(0, 255).astype(np.uint8)


class FrameFormat(NamedTuple):
    size: Size
    is_plain_420: bool = False  # 8 bits, even size
    colorspace: int = UNSPECIFIED
    full_range: bool = False
    interlaced: bool = False

    @staticmethod
    def of(frame: av.VideoFrame) -> FrameFormat:
        name = frame.format.name
        even = frame.width % 2 == frame.height % 2 == 0
        plain = name in ("yuv420p", "yuvj420p") and even
        full_range = name == "yuvj420p" or frame.color_range == FULL_RANGE
        size = frame.width, frame.height
        return FrameFormat(size, plain, frame.colorspace, full_range, frame.interlaced_frame)

    @property
    def matrix(self) -> YuvMatrix | None:
        """With which the kernels convert such a frame as FFmpeg would, if they can."""
        uses_x86_code = _ON_X86 and self.size[0] >= _NARROWEST
        if not (uses_x86_code and self.is_plain_420 and self.colorspace in _MATRICES):
            return None
        return _MATRICES[self.colorspace][self.full_range]

    def resembles(self, frame: av.VideoFrame) -> bool:
        """Apart from the pixel format, which a hardware frame hides."""
        other = FrameFormat.of(frame)._replace(is_plain_420=self.is_plain_420)
        return other == self
