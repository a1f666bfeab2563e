"""Data that a demuxer passes over in silence, and padding that it takes for damage."""

from pyvlpre.media.source import Source
from pyvlpre.media.video import flv, holes, matroska
from pyvlpre.media.video.opening import all_packets

_LOSSES = {
    "avi": holes.in_avi,
    "flv": flv.losses,
    "matroska,webm": matroska.losses,
    "mpegts": holes.in_transport_stream,
}
# Formats that state no length and stumble over padding, with the bytes that each may have between
# its last frame and its end. In others, zeros at the end stand for frames that are lost.
_TRAILERS = {"ivf": 12, "mpjpeg": 128, "nut": 256, "ogg": 1 << 16, "yuv4mpegpipe": 6}


def losses_in(source: Source, format: str) -> list[int]:
    """The places in the file where data is missing, in order."""
    if not (find := _LOSSES.get(format)):
        return []
    with source.open() as file:
        return find(file)


def ends_in_padding(source: Source, format: str, length: int) -> bool:
    """Whether nothing else follows the last whole packet."""
    if format not in _TRAILERS:
        return False
    with source.open() as file:
        padding = holes.start_of_padding(file)
    if padding == length:
        return False
    ends = ((it.pos or 0) + it.size for it in all_packets(source) if not it.is_corrupt)
    return padding <= max(ends, default=0) + _TRAILERS[format]
