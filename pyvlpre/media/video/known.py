"""The videos that pyvlpre is known to decode as torchcodec, decord, torchvision and OpenCV do.

Note [Known videos]
Every drop-in decodes what this list allows, and leaves all else to the decoder that it replaces.
Those disagree among themselves about more than 8 bits, odd sizes, wide gamuts and HDR, a second
track, and turns that are mirrored, oblique or stated in Matroska. Add an entry only together with a
clip in the tests' `awkward_clips`, which are compared with each of them.
"""

from __future__ import annotations

import struct

from pyvlpre.errors import Unsupported
from pyvlpre.media.video.container import Container
from pyvlpre.media.video.frames import FrameFormat
from pyvlpre.media.video.pyav import av, primaries_and_transfer

_MP4 = "mov,mp4,m4a,3gp,3g2,mj2"
_CONTAINERS = (_MP4, "matroska,webm", "avi", "flv", "mpegts")
_CODECS = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mjpeg")
# By their numbers in ITU-T H.273: unspecified, and those of standard and high definition and sRGB.
_PRIMARIES = (1, 2, 4, 5, 6, 7)
_TRANSFERS = (1, 2, 4, 5, 6, 7, 13, 14, 15)
_ONE = 1 << 16
_UNTURNED = (_ONE, 0, 0, _ONE)
_QUARTER_TURNS = ((0, _ONE, -_ONE, 0), (-_ONE, 0, 0, -_ONE), (0, -_ONE, _ONE, 0))


def check_file(container: Container) -> None:
    if container.format not in _CONTAINERS:
        raise Unsupported(f"its container is {container.format}")
    if container.codec not in _CODECS:
        raise Unsupported(f"its codec is {container.codec}")
    if not container.has_one_film:
        raise Unsupported("it has several video tracks")


def check_layout(container: Container, frame: av.VideoFrame, hidden_columns: int) -> None:
    if hidden_columns:
        raise Unsupported("it is cropped on the left")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    may_turn = container.format == _MP4 and container.codec != "mjpeg"  # which has EXIF of its own
    if (a, b, c, d) != _UNTURNED and not (may_turn and (a, b, c, d) in _QUARTER_TURNS):
        raise Unsupported("its orientation is not a quarter turn that an MP4 or MOV file states")


def check_frame(frame: av.VideoFrame, first: FrameFormat) -> None:
    stored = FrameFormat.of(frame)
    if not stored.is_plain_420:
        shape = f"{frame.format.name} at {frame.width}x{frame.height}"
        raise Unsupported(f"its frames are {shape}, and not 8-bit 4:2:0 of even size")
    if not stored.matrix:
        raise Unsupported("its colours are not BT.601 or BT.709, converted as on x86-64")
    primaries, transfer = primaries_and_transfer(frame)
    if primaries not in _PRIMARIES or transfer not in _TRANSFERS:
        raise Unsupported("its colours are HDR or of a wide gamut")
    if stored[:4] != first[:4]:
        raise Unsupported("its frames change in size or colours")
