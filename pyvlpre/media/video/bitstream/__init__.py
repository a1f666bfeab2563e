"""What the packets' own headers say about them, without decoding.

Containers are often wrong about the order of frames and about which can be decoded alone. The
readers here find both from a few bytes of each packet. See Note [Frame numbers].
"""

from collections.abc import Callable

from pyvlpre.media.video.bitstream import h264, hevc, simple
from pyvlpre.media.video.bitstream.base import Headers

_INTRA_ONLY = (
    "cfhd dnxhd dvvideo ffvhuff huffyuv jpeg2000 magicyuv png prores rawvideo utvideo v210"
)

# By FFmpeg's name for the codec. Each takes the stream's extradata.
READERS: dict[str, Callable[[bytes], Headers]] = {
    **dict.fromkeys(_INTRA_ONLY.split(), simple.IntraOnly),
    "av1": simple.Av1,
    "h264": h264.H264,
    "hevc": hevc.Hevc,
    "mjpeg": simple.Mjpeg,
    "mpeg4": simple.Mpeg4,
    "vp8": simple.Vp8,
    "vp9": simple.Vp9,
}
