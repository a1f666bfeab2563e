"""Opens an image file's header with Pillow's plugins.

`Image.open` is not used: its limit on pixels is a global that belongs to the application and
refuses a 200 MP photo, and some of its formats start other programs.
"""

import contextlib
import importlib.util
import struct
from collections.abc import Collection
from typing import Any, BinaryIO

from PIL import features

from pyvlpre.errors import UnknownImageError
from pyvlpre.media.image import internals, png
from pyvlpre.media.source import Source
from pyvlpre.runtime import limits

# Those that Pillow only identifies, or hands to Ghostscript or to another plugin.
_LEFT_OUT = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_NOT_ITS_FORMAT = (SyntaxError, IndexError, TypeError, struct.error)
_SUBFILE_TYPE, _SUB_FILES, _DNG_VERSION = 254, 330, 50706
_REDUCED, _MASK = 1, 4


def open_header(file: BinaryIO, source: Source, only: Collection[str] | None = None) -> Any:
    """`only` has Pillow's names of the formats to try."""
    image = _identified(file, source, only)
    limits.check_size(image.size, source.name)
    if 0 in image.size:
        raise source.error(f"the image is empty: its size is {image.size}")
    if image.format == "TIFF":
        tags = image.tag_v2
        if _DNG_VERSION in tags or (tags.get(_SUBFILE_TYPE, 0) & 1 and _SUB_FILES in tags):
            raise source.error("this is a camera's raw file, of which only a preview could be read")
    return image


def _identified(file: BinaryIO, source: Source, only: Collection[str] | None) -> Any:
    head = file.read(16)
    for name, plugin, accepts in internals.plugins():
        if name in _LEFT_OUT or (only and name not in only):
            continue
        with contextlib.suppress(*_NOT_ITS_FORMAT):
            if (verdict := not accepts or accepts(head)) and not isinstance(verdict, str):
                file.seek(0)
                return png.opened(file) if name == "PNG" else plugin(file, "")
    if head[4:11] == b"ftypavi" and not ("avif" in features.modules and features.check("avif")):
        raise UnknownImageError(f"{source.name}: reading AVIF needs Pillow 11.3 or later")
    if not only and head.startswith(b"%PDF-"):
        raise UnknownImageError(
            f"{source.name}: not an image in a known format; Preprocessor.document reads PDF"
        )
    if only or head[4:8] != b"ftyp" or head[8:12] not in _HEIC_BRANDS:
        raise UnknownImageError(f"{source.name}: not an image in a known format")
    if not importlib.util.find_spec("pillow_heif"):
        raise UnknownImageError(f"{source.name}: reading HEIC needs the package pillow-heif")
    import pillow_heif

    file.seek(0)
    return pillow_heif.HeifImageFile(file)


def is_page(image: Any) -> bool:
    """A TIFF's smaller copies of a picture, and its masks, are no pages."""
    return not getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & (_REDUCED | _MASK)


def has_more_pages(image: Any) -> bool:
    """It may be left at another page."""
    if image.format not in ("TIFF", "DCX") or not image.is_animated:
        return False
    with contextlib.suppress(Exception):  # the first page is sound, whatever comes after it
        for frame in range(1, limits.current().frames):
            image.seek(frame)
            if is_page(image):
                return True
    return False
