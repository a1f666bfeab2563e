"""Decoded video frames as pixels."""

from __future__ import annotations

import platform
import struct
from fractions import Fraction
from typing import NamedTuple

from pyvlpre.media.pyav import av
from pyvlpre.pixels import UPRIGHT, Orientation, Pixels, Plane, Size, YuvMatrix, strided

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
_FULL_RANGE = 2


class Geometry(NamedTuple):
    """How every frame of a video is shown."""

    upright_size: Size  # with square pixels, before it is turned
    orientation: Orientation

    @property
    def size(self) -> Size:
        return self.orientation.of_size(self.upright_size)


def geometry_of(frame: av.VideoFrame, pixel_aspect: Fraction | None, as_shown: bool) -> Geometry:
    """Without `as_shown`, as decord has it: turned, but neither mirrored nor stretched."""
    orientation = _orientation(frame)
    width = frame.width
    if not as_shown:
        orientation = _DECORD_TURNS.get(frame.rotation % 360, UPRIGHT)
    elif pixel_aspect and abs(pixel_aspect - 1) > Fraction(2, 100):
        width = max(1, round(width * pixel_aspect))
    return Geometry((width, frame.height), orientation)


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


def frame_pixels(frame: av.VideoFrame, geometry: Geometry) -> Pixels:
    """The pixels of PyAV's rgb24. Ordinary frames stay YUV, for the kernels to convert."""
    size = geometry.upright_size
    stored = FrameFormat.of(frame)
    if stored.size == size and stored.matrix and all(it.line_size > 0 for it in frame.planes):
        planes = tuple(Plane(plane, 0, 1, plane.line_size) for plane in frame.planes)
        return Pixels(size, planes, stored.matrix).oriented(geometry.orientation)
    resized = stored.size != size
    rgb = frame.reformat(*size, "rgb24", interpolation="BICUBIC" if resized else None, threads=1)
    array = rgb.to_ndarray()
    y_stride = array.strides[0]
    offset = max(0, -y_stride) * (size[1] - 1)
    return strided(array, size, (y_stride, 3, 1), offset).oriented(geometry.orientation)


class FrameFormat(NamedTuple):
    size: Size
    is_plain_420: bool  # progressive, 8 bits, even size
    colorspace: int
    full_range: bool

    @staticmethod
    def of(frame: av.VideoFrame) -> FrameFormat:
        name = frame.format.name
        even = frame.width % 2 == frame.height % 2 == 0
        plain = name in ("yuv420p", "yuvj420p") and even and not frame.interlaced_frame
        full_range = name == "yuvj420p" or frame.color_range == _FULL_RANGE
        return FrameFormat((frame.width, frame.height), plain, frame.colorspace, full_range)

    @property
    def matrix(self) -> YuvMatrix | None:
        """With which the kernels convert such a frame as FFmpeg would, if they can."""
        if not (_ON_X86 and self.is_plain_420 and self.colorspace in _MATRICES):
            return None
        return _MATRICES[self.colorspace][self.full_range]

    def resembles(self, frame: av.VideoFrame) -> bool:
        """Apart from the pixel format, which a hardware frame hides."""
        other = FrameFormat.of(frame)._replace(is_plain_420=not frame.interlaced_frame)
        return other == self
