"""Telling images from videos."""

import contextlib
from pathlib import PurePath

from pyvlpre.errors import LimitError
from pyvlpre.media.image.formats import open_header
from pyvlpre.media.source import Source
from pyvlpre.media.video import animation

_IMAGES = "apng avif bmp gif heic heif jfif jp2 jpe jpeg jpg pgm png ppm tga tif tiff webp"
_VIDEOS = (
    "264 265 3g2 3gp asf avi dv f4v flv h264 h265 hevc ivf m2ts m2v m4v mjpeg mjpg mkv mov mp4 "
    "mpeg mpg mts mxf ogv rm rmvb ts vob webm wmv y4m"
)
_TABLES = (".csv", ".json", ".jsonl", ".parquet", ".tsv", ".xlsx")
IMAGE_SUFFIXES = frozenset(f".{it}" for it in _IMAGES.split())
VIDEO_SUFFIXES = frozenset(f".{it}" for it in _VIDEOS.split())


def is_video(source: Source) -> bool:
    """By the suffix if it is a video's, otherwise by the content. An animated image is one."""
    suffix = PurePath(source.content).suffix.lower() if isinstance(source.content, str) else ""
    if suffix in VIDEO_SUFFIXES:
        return True
    # Reading it as what it seems to be will give the error.
    with source.open() as file, contextlib.suppress(Exception):
        try:
            header = open_header(file, source)
        except LimitError:
            return False
        return header.format in animation.FORMATS and header.is_animated
    if suffix in _TABLES:
        raise source.error("not an image; a list must be named .txt, with one path on each line")
    return suffix not in IMAGE_SUFFIXES
