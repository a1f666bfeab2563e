"""A video's colour space, and frames that are in another than sRGB's."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.colour.profiles import Conversion, conversion_for
from pyvlpre.media.colour.signals import HLG, PQ, UNSPECIFIED, Signal, tables_for
from pyvlpre.media.colour.tables import Matrix, Tables, array_of, in_fixed_point
from pyvlpre.media.pixels import Pixels
from pyvlpre.media.video.pyav import FULL_RANGE, av, primaries_and_transfer, reformatted
from pyvlpre.plan import Size

# The weights of red and blue in luma, by the number of the matrix.
LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),
    2: (0.299, 0.114),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_RGB, _BT2020, _DOLBYS_MATRIX = 0, 9, 15
_BASE_LAYERS = {1: PQ, 2: 1, 4: HLG, 6: PQ}  # their transfers, by Dolby's "compatibility id"
_FROM_GBR = in_fixed_point(np.eye(3, 4)[[2, 0, 1]])


class Colours(NamedTuple):
    """The stream's tags, for frames that have none of their own."""

    primaries: int
    transfer: int
    profile: bytes = b""
    lacks_base_layer: bool = False  # it is Dolby Vision that only a licensed decoder can show

    @staticmethod
    def of(first: av.VideoFrame, stated: Colours, dolby: bytes) -> Colours:
        """`stated` are the container's, and `dolby` is its record for Dolby Vision."""
        primaries, transfer = stated._numbers(first)
        profile, compatibility = (dolby[2] >> 1, dolby[4] >> 4) if len(dolby) > 4 else (0, 0)
        if transfer == UNSPECIFIED:
            transfer = _BASE_LAYERS.get(compatibility, UNSPECIFIED)
        is_dolby = bool(dolby) or first.side_data.get("DOVI_RPU_BUFFER") is not None
        lacks = profile == 5 or first.colorspace == _DOLBYS_MATRIX
        icc = first.side_data.get("ICC_PROFILE")
        own = b"" if icc is None else bytes(icc)
        return Colours(primaries, transfer, own, lacks or (is_dolby and transfer == UNSPECIFIED))

    def _numbers(self, frame: av.VideoFrame | None) -> tuple[int, int]:
        primaries, transfer = primaries_and_transfer(frame) if frame else self[:2]
        return (
            self.primaries if primaries == UNSPECIFIED else primaries,
            self.transfer if transfer == UNSPECIFIED else transfer,
        )

    def signal(self, frame: av.VideoFrame | None = None) -> Signal:
        return Signal.numbered(*self._numbers(frame))

    def conversion(self, frame: av.VideoFrame | None = None) -> Conversion | None:
        """For bytes."""
        signal = self.signal(frame)
        if self.profile and not signal.is_hdr:
            return conversion_for(self.profile, "RGB")
        return None if signal.is_ordinary else Conversion(tables_for(signal))


def converted_bytes(rgb: NDArray[Any], conversion: Conversion) -> NDArray[Any]:
    if conversion.tables:
        return array_of(conversion.tables.converted(array_pixels(rgb, "HWC", "the frame")))
    return np.asarray(conversion.of_image(Image.fromarray(rgb)))


def settle_matrix(frame: av.VideoFrame, colours: Colours) -> None:
    if frame.colorspace == UNSPECIFIED and colours.signal(frame).is_hdr:
        frame.colorspace = _BT2020


def deep_tables(frame: av.VideoFrame, colours: Colours) -> tuple[Tables, Matrix] | None:
    """For a frame of over eight bits, since eight bits of HDR would show as bands. The matrix is
    for its own planes. None if it is converted as bytes all the same."""
    signal = colours.signal(frame)
    if colours.profile and not signal.is_hdr:
        return None
    if frame.colorspace in LUMA_WEIGHTS:
        return tables_for(signal, 1024), _from_yuv(
            frame.colorspace, frame.color_range == FULL_RANGE
        )
    return (tables_for(signal, 1024), _FROM_GBR) if frame.colorspace == _RGB else None


def converted_deep(frame: av.VideoFrame, size: Size, colours: Colours) -> Pixels | None:
    """From ten bits. None for other frames."""
    settle_matrix(frame, colours)
    if frame.format.components[0].bits <= 8 or not (found := deep_tables(frame, colours)):
        return None
    tables, matrix = found
    is_same_size = size == (frame.width, frame.height)
    is_direct = frame.format.name == "yuv420p10le" and is_same_size and frame.colorspace != _RGB
    if not is_direct:
        frame, matrix = reformatted(frame, size, "gbrp10le", "bicubic"), _FROM_GBR
    planes = [(it, it.line_size) for it in frame.planes]
    return tables.converted_ten_bits(planes, size, is_direct, matrix)


@functools.cache
def _from_yuv(colorspace: int, is_full_range: bool) -> Matrix:
    red, blue = LUMA_WEIGHTS[colorspace]
    luma = np.array([red, 1 - red - blue, blue])
    differences = (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)
    black, spans = (0, [1023] * 3) if is_full_range else (64, [876, 896, 896])
    weights = np.linalg.inv([luma, *differences]) * 1023 / spans
    return in_fixed_point(np.column_stack([weights, -weights @ [black, 512, 512]]))
