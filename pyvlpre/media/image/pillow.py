"""Pillow images as pixels, in Pillow's own memory wherever it can be reached."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from pyvlpre.errors import LimitError, MediaError, UnreadableError
from pyvlpre.media.image import internals, png
from pyvlpre.media.pixels import UPRIGHT, Orientation, Pixels, strided

_EXIF_ORIENTATIONS = {
    2: Orientation(flip_x=True),
    3: Orientation(flip_x=True, flip_y=True),
    4: Orientation(flip_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_x=True),
    7: Orientation(transpose=True, flip_x=True, flip_y=True),
    8: Orientation(transpose=True, flip_y=True),
}


@contextlib.contextmanager
def reporting(name: str) -> Iterator[None]:
    """Pillow's plugins raise nearly every built-in exception on bad data."""
    try:
        yield
    except MediaError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{name}: {error}") from None
    except Exception as error:
        cause = str(error) or repr(error)
        raise UnreadableError(f"{name}: cannot decode the image: {cause}") from error


def exif_orientation(image: Any) -> Orientation:
    if image.format == "TIFF":  # Pillow turns these itself
        return UPRIGHT
    try:
        # PNG's override would decode the whole image to look for a late EXIF chunk.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        return _EXIF_ORIENTATIONS.get(tag, UPRIGHT)
    except Exception:  # viewers show an image whose metadata is broken
        return UPRIGHT


def opened_elsewhere(image: Any) -> Image.Image:
    """Something that has the orientation of an image that the caller opened."""
    if image.format != "PNG" or not (file := internals.file_of(image)):
        return image
    holder = Image.new("1", (0, 0))
    holder.info = png.orientation_info(file) | image.info
    return holder


def _black_and_white(image: Any, samples: NDArray[Any]) -> tuple[int, int]:
    """By what the file says. Nobody fills 32 bits, though, so there the values decide."""
    tags, base = getattr(image, "tag_v2", {}), ExifTags.Base
    bits = tags.get(base.BitsPerSample, [32 if image.mode == "I" else 16])[0]
    bits = 16 if image.format in ("PNG", "PPM") else bits
    signed = tags.get(base.SampleFormat, [1])[0] == 2
    if bits == 32:
        values = samples.view(np.uint32) if tags and not signed else samples
        low, high = int(values.min()), int(values.max())
        for white in (255, 65535):  # a filter may have overshot both ends
            if high <= 1.25 * white and (low >= 0 or (low >= -white / 4 and high > white / 2)):
                return 0, white
        if not tags or max(high, -low) < 1 << 24:
            raise ValueError("its values have no known range; scale them to 8 or 16 bits")
    least = -(1 << bits - 1) * signed
    ends = least, least + (1 << bits) - 1
    return ends[::-1] if tags.get(base.PhotometricInterpretation) == 0 else ends


def as_shown(image: Image.Image) -> Image.Image:
    """Transparency on white, and deep grey scaled where Pillow's conversion would clip it."""
    if image.mode == "F":
        raise ValueError("floating-point values have no fixed range; scale them to 8 or 16 bits")
    if image.mode.startswith("I"):
        samples = np.asarray(image)
        black, white = _black_and_white(image, samples)
        levels = samples.view(np.uint32) if white == (1 << 32) - 1 else samples
        scaled = (levels.astype(np.float64) - black) * (255 / (white - black))
        grey = scaled.round().clip(0, 255).astype(np.uint8)
        if isinstance(transparent := image.info.get("transparency"), int):
            grey[samples == transparent] = 255
        return Image.fromarray(grey)
    if not image.has_transparency_data:
        return image
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    paper = Image.new("RGB", image.size, "white")
    paper.paste(rgba, mask=rgba)
    return paper


def pillow_pixels(image: Image.Image) -> Pixels:
    """The pixels of `image.convert("RGB")`."""
    image.load()
    if image.mode not in ("RGB", "RGBA", "RGBX", "L"):
        image = image.convert("RGB")
    step = 1 if image.mode == "L" else 4
    strides = (step * image.width, step, 0 if image.mode == "L" else 1)
    return strided(_exported(image, step) or internals.copied(image, step), image.size, strides)


class _ArrowArray(ctypes.Structure):
    """The leading fields of the structure in Arrow's C data interface."""

    _fields_ = (
        ("length", ctypes.c_int64),
        ("null_count", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("n_buffers", ctypes.c_int64),
        ("n_children", ctypes.c_int64),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("children", ctypes.POINTER(ctypes.c_void_p)),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Export:
    """Keeps Pillow's memory alive for as long as an array refers to it."""

    def __init__(self, capsule: object, address: int, length: int) -> None:
        self._capsule = capsule
        self.__array_interface__ = {"shape": (length,), "typestr": "|u1", "data": (address, True)}


def _exported(image: Image.Image, step: int) -> memoryview | None:
    if not internals.has_packed_rows(image):
        return None
    try:
        _, capsule = image.__arrow_c_array__()
    except ValueError:  # it lies in several blocks
        return None
    array = _ArrowArray.from_address(_capsule_pointer(capsule, b"arrow_array"))
    if array.n_children:
        array = _ArrowArray.from_address(array.children[0])
    if (array.length, array.offset, array.n_buffers) != (image.width * image.height * step, 0, 2):
        return None
    return np.asarray(_Export(capsule, array.buffers[1], array.length)).data
