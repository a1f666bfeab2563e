"""The common forms of JPEG and PNG, decoded by the optional extensions. The pixels are Pillow's.

Each function returns None for any other file, and at any sign of trouble. Pillow then takes it.
"""

import functools
import importlib
import itertools
import os
import threading
from collections.abc import Sequence
from typing import Any, BinaryIO

from PIL import Image, features

from pyvlpre.media.image import internals, png
from pyvlpre.media.pixels import Coded, Pixels, Plane, strided
from pyvlpre.plan import Size
from pyvlpre.runtime import cancellation, logger, memory
from pyvlpre.runtime.threads import num_threads
from pyvlpre.runtime.workers import threads_per_task

_SHORT_HEADER = 4096
_MOST_METADATA = 32 << 20
LIBRARIES = {"jpeg": ("libjpeg-turbo", "libjpeg-dev"), "png": ("libdeflate", "libdeflate-dev")}
_is_the_first_lack = threading.Lock()


@functools.cache
def extension(format: str) -> Any:
    """None if it has not been built, or its library has gone."""
    if format == "jpeg" and not features.check_feature("libjpeg_turbo"):
        return None  # this Pillow gives other pixels
    try:
        return importlib.import_module(f"pyvlpre._{format}")
    except ImportError as error:
        logger.debug("Pillow will decode every %s file: %s", format.upper(), error)
        if _is_the_first_lack.acquire(blocking=False):  # pip hides what a build says
            logger.warning("pyvlpre's %s", _lack_of_codecs())
        return None


def _lack_of_codecs() -> str:
    lacking = [it for it in LIBRARIES if not _loads(it)]
    formats = " and ".join(it.upper() for it in lacking)
    names, packages = zip(*(LIBRARIES[it] for it in lacking), strict=True)
    return (
        f"own {formats} decoding is missing, so Pillow does it more slowly. Install the wheel that "
        f"scripts/wheel builds. Or install {' and '.join(names)} "
        f"(on Debian, {' and '.join(packages)}), and then pyvlpre again."
    )


def _loads(format: str) -> bool:
    try:
        return bool(importlib.import_module(f"pyvlpre._{format}"))
    except ImportError:
        return False


def bare_jpeg_size(file: BinaryIO) -> Size | None:
    """Of a file with no metadata that says how to show it. Pillow would parse every table too."""
    if not (jpeg := extension("jpeg")):
        return None
    found = jpeg.header(file.read(_SHORT_HEADER))
    file.seek(0)
    return found[0] if found and not found[2] else None


def bare_jpeg_sizes(paths: Sequence[str]) -> list[Size | None]:
    """The same for many files, on all threads."""
    if not (jpeg := extension("jpeg")):
        return [None] * len(paths)
    return jpeg.bare_sizes([*map(os.fsencode, paths)], _SHORT_HEADER, num_threads())


def reduced(size: Size, divisor: int) -> Size:
    return -(-size[0] // divisor), -(-size[1] // divisor)


def _longest(size: Size) -> int:
    """What follows has been appended to the file, and is not read."""
    return 8 * size[0] * size[1] + _MOST_METADATA


def _content(file: BinaryIO, size: Size) -> bytes:
    length = min(file.seek(0, os.SEEK_END), _longest(size))
    file.seek(0)
    return file.read(length)


def decode_jpeg(
    file: BinaryIO, size: Size, divisor: int = 1, into: memoryview | None = None
) -> Pixels | None:
    """`into` is the memory of a PIL image."""
    if not (jpeg := extension("jpeg")):
        return None
    found = jpeg.header(content := _content(file, size))
    if not found or found[0] != size:
        return None
    (width, height), channels = reduced(size, divisor), found[1]
    channels = len(into) // (width * height) if into else channels
    rows = into or memory.allocate(width * height * channels)
    if not jpeg.decode(
        content, rows, divisor, threads_per_task(), *(it.flag for it in cancellation.signals())
    ):
        cancellation.check()
        return None
    return _packed(rows, (width, height), channels)


def _packed(rows: Any, size: Size, channels: int) -> Pixels:
    return strided(rows, size, (size[0] * channels, channels, int(channels > 1)))


def _files(contents: Sequence[str | bytes], sizes: Sequence[Size]) -> list[Any]:
    return [
        (isinstance(it, str), os.fsencode(it), _longest(size), size)
        for it, size in zip(contents, sizes, strict=True)
    ]


def decode_jpegs(contents: Sequence[str | bytes], sizes: Sequence[Size]) -> list[Pixels | None]:
    """Of paths or bytes, one after the other. The GIL is taken only once for them all."""
    if not (jpeg := extension("jpeg")):
        return [None] * len(sizes)
    files = _files(contents, sizes)
    ends = list(itertools.accumulate([3 * width * height for width, height in sizes], initial=0))
    rows = memory.allocate(ends[-1])
    channels = jpeg.decode_all(files, rows, *(it.flag for it in cancellation.signals()))
    cancellation.check()
    return [
        _packed(rows[ends[n] : ends[n + 1]], size, channels[n]) if channels[n] else None
        for n, size in enumerate(sizes)
    ]


def decode_jpegs_for_a_gpu(
    contents: Sequence[str | bytes], sizes: Sequence[Size], gpu: Any
) -> list[Coded | Pixels | None]:
    """The same, but only as far as their planes, in pinned memory. Grey ones are then pixels."""
    if not (jpeg := extension("jpeg")):
        return [None] * len(sizes)
    blocks = []

    def allocate(size: int) -> Any:
        blocks.append(memory.pinned(size, gpu))
        return blocks[0].numpy()

    threads = threads_per_task() if len(sizes) == 1 else 1
    stops = [it.flag for it in cancellation.signals()]
    found = jpeg.decode_planes(_files(contents, sizes), allocate, threads, *stops)
    cancellation.check()
    return [it and _planes(blocks[0], size, *it) for it, size in zip(found, sizes, strict=True)]


def _planes(
    target: Any, size: Size, start: int, end: int, places: Any, halves: tuple[bool, bool]
) -> Coded | Pixels | None:
    own = target[start:end]
    if len(places) == 1:
        return strided(own, size, (places[0][1], 1, 0))
    if size[0] <= 4:  # where libjpeg does not interpolate
        return None
    return Coded(size, [Plane(own, offset, 1, pitch) for offset, pitch in places], halves)


def decode_png(file: BinaryIO, size: Size) -> Pixels | Image.Image | None:
    """An image if it has transparency."""
    if not extension("png") or not (found := png.plain_stream(_content(file, size), size)):
        return None
    (stream, channels), (width, height) = found, size
    stride = 1 + width * channels
    rows = memory.allocate(stride * height + 1)  # Pillow wants as long a last row as the others
    is_sound, is_opaque = extension("png").decode(stream, rows[:-1], width, height, channels)
    if is_opaque:
        return strided(rows, size, (stride, channels, int(channels > 1)), offset=1)
    if not is_sound:
        return None
    return Image.frombuffer("RGBA", size, rows[1:], "raw", "RGBA", stride, 1)  # type: ignore[arg-type]


def load(image: Any) -> None:
    """Does what `image.load()` does, with its errors, and sooner if the file has a common form."""
    if not fill(image):
        image.load()


def fill(image: Any) -> bool:
    """Loads an image that Pillow has opened, if its file has a common form."""
    if not internals.is_as_opened(image):
        return False
    decode = _png_image if image.format == "PNG" else _jpeg_image
    if filled := decode(image, internals.file_of(image)):
        logger.debug("%s: decoded by our own codec", image.filename or "the image")
        internals.finish_loading(image, filled)
    return bool(filled)


def _png_image(image: Any, file: BinaryIO) -> Image.Image | None:
    pixels = decode_png(file, image.size) if png.ends_with_its_pixels(file) else None
    if isinstance(pixels, Pixels):
        return internals.unpacked(image.mode, pixels)
    return pixels and pixels.copy()


def _jpeg_image(image: Any, file: BinaryIO) -> Image.Image | None:
    channels, divisor = internals.jpeg_settings(image)
    if not (jpeg := extension("jpeg")) or channels != len(image.mode):
        return None
    size = image.size
    if divisor > 1:
        found = jpeg.header(_content(file, (size[0] * divisor, size[1] * divisor)))
        size = found[0] if found else size
    filled, into = internals.blank(image.mode, image.size)
    fits = into and reduced(size, divisor) == image.size
    return filled if fits and decode_jpeg(file, size, divisor, into) else None
