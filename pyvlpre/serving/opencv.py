"""Videos as OpenCV reads them, since it is the default decoder of both engines."""

from dataclasses import replace
from typing import Any, NamedTuple

from pyvlpre.errors import Unsupported
from pyvlpre.media.source import Source
from pyvlpre.media.video.index import Request, VideoIndex, predict_index
from pyvlpre.plan import Size

_COMPARED = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mjpeg")
_FIRST_TO_READ_TAGS = (4, 13)  # the earliest version known to follow a video's colour matrix


class Header(NamedTuple):
    """What OpenCV takes from a video's header."""

    size: Size
    num_frames: int
    fps: float


def header_of(capture: Any) -> Header:
    import cv2

    names = ("FRAME_WIDTH", "FRAME_HEIGHT", "FRAME_COUNT", "FPS")
    width, height, count, fps = (capture.get(getattr(cv2, f"CAP_PROP_{it}")) for it in names)
    return Header((int(width), int(height)), int(count), fps)


def read_header(source: Source) -> Header:
    import cv2

    with source.open() as file:
        capture = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
        try:
            return header_of(capture)
        finally:
            capture.release()


def index_of(source: Source, header: Header) -> VideoIndex:
    """With the header's rate. It raises `Unsupported`, here or when they are decoded, unless the
    frames and their numbers are those that OpenCV gives."""
    import cv2

    index = predict_index(Request(source, as_shown=False))
    if not index or not index.packets:
        raise Unsupported("its frames must be counted from the start")
    if index.codec not in _COMPARED or not index.first.matrix:
        raise Unsupported("OpenCV may convert its colours differently")
    is_tagged = index.first.full_range or index.first.colorspace == 1
    if is_tagged and tuple(map(int, cv2.__version__.split(".")[:2])) < _FIRST_TO_READ_TAGS:
        raise Unsupported("this version of OpenCV may ignore its colour matrix")
    if (index.geometry.size, index.num_frames) != header[:2] or not header.fps > 0:
        raise Unsupported("its header does not describe its frames")
    return replace(
        index,
        geometry=index.geometry._replace(only_plain=True),
        stated_fps=header.fps,
        duration=index.num_frames / header.fps,
    )
