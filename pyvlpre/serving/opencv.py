"""Videos as OpenCV reads them, since it is the default decoder of both engines."""

from dataclasses import replace
from typing import Any

from pyvlpre.errors import Unsupported
from pyvlpre.media.source import Source
from pyvlpre.media.video.drop_in import check_header
from pyvlpre.media.video.index import Request, VideoIndex, predict_index
from pyvlpre.media.video.stock import Header
from pyvlpre.runtime.versions import release_of

_FIRST_TO_READ_TAGS = (4, 13)  # the earliest version known to follow a video's colour matrix


def header_of(capture: Any) -> Header:
    import cv2

    names = ("FRAME_WIDTH", "FRAME_HEIGHT", "FRAME_COUNT", "FPS")
    width, height, count, fps = (capture.get(getattr(cv2, f"CAP_PROP_{it}")) for it in names)
    return Header(int(count), fps, int(count) / fps if fps > 0 else 0, (int(width), int(height)))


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
    frames and their numbers are those that OpenCV gives. See Note [Known videos]."""
    if not (index := predict_index(Request(source, as_shown=False, only_known=True))):
        raise Unsupported("its frames must be counted from the start, which OpenCV does sooner")
    is_tagged = index.first.full_range or index.first.colorspace == 1
    if is_tagged and release_of("cv2") < _FIRST_TO_READ_TAGS:
        raise Unsupported("this version of OpenCV may ignore its colour matrix")
    if not header.duration:
        raise Unsupported("its header gives no rate")
    check_header(index, header)
    return replace(index, stated_fps=header.fps, duration=header.duration)
