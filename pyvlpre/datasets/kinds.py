"""Telling images, videos and documents apart."""

import contextlib
from pathlib import PurePath

from pyvlpre.datasets.remote import is_url
from pyvlpre.errors import LimitError
from pyvlpre.media.document import pdf
from pyvlpre.media.image.formats import has_more_pages, open_header
from pyvlpre.media.source import Source
from pyvlpre.media.video import animation

_IMAGES = "apng avif bmp gif heic heif jfif jp2 jpe jpeg jpg pgm png ppm tga tif tiff webp"
_VIDEOS = (
    "264 265 3g2 3gp asf avi dv f4v flv h264 h265 hevc ivf m2ts m2v m4v mjpeg mjpg mkv mov mp4 "
    "mpeg mpg mts mxf ogv rm rmvb ts vob webm wmv y4m"
)
_TABLES = (".csv", ".json", ".jsonl", ".tsv", ".xlsx")
_FOR_RAY = {
    ".tar": 'read_webdataset({!r}, decoder=None).rename_columns({{"jpg": "bytes"}})',
    ".parquet": 'read_parquet({!r}).rename_columns({{"image": "bytes"}})',
}
_ADVICE = """this holds many files, which Ray Data can read. Put in your own column's name:
    import ray
    from pyvlpre.integrations.ray import Preprocess
    rows = ray.data.{}
    rows = rows.map_batches(Preprocess("internvl2"))"""
IMAGE_SUFFIXES = frozenset(f".{it}" for it in _IMAGES.split())
VIDEO_SUFFIXES = frozenset(f".{it}" for it in _VIDEOS.split())

DOCUMENTS = ("pdf", "tiff")  # among the kinds
# A stored result without `pages` has only the first page of a TIFF. A run that meets it reports
# one of these in place of the file's kind.
FIRST_PAGE_NOTICES = {
    "kept": "an earlier result of only its first page was kept; --pages 1- stores every page",
    "replaced": "an earlier result of only its first page was replaced by one of every page; "
    "--pages 1 stores only the first",
}


def kind_of(source: Source) -> str:
    """One of "image", "video", "pdf" and "tiff": by the suffix if it is a video's, otherwise by the
    content. An animated image is a video, and a TIFF of one page is an image."""
    name = source.content if isinstance(source.content, str) else source.name * is_url(source.name)
    suffix = PurePath(name).suffix.lower()
    if suffix in _FOR_RAY:
        raise source.error(_ADVICE.format(_FOR_RAY[suffix].format(source.name)))
    if suffix in VIDEO_SUFFIXES:
        return "video"
    # Reading it as what it seems to be will give the error.
    with source.open() as file, contextlib.suppress(Exception):
        if file.read(len(pdf.SIGNATURE)) == pdf.SIGNATURE:
            return "pdf"
        file.seek(0)
        try:
            header = open_header(file, source)
        except LimitError:
            return "image"
        if header.format == "TIFF" and has_more_pages(header):
            return "tiff"
        return "video" if header.format in animation.FORMATS and header.is_animated else "image"
    if suffix in _TABLES:
        raise source.error("not an image; a list must be named .txt, with one path on each line")
    return "pdf" if suffix == ".pdf" else "image" if suffix in IMAGE_SUFFIXES else "video"


def is_video(source: Source) -> bool:
    return kind_of(source) == "video"
