"""Pillow images as pixels, in Pillow's own memory wherever it can be reached."""

import ctypes
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from pyvlpre.pixels import UPRIGHT, Orientation, Pixels, strided

_core: Any = Image.core  # type: ignore[attr-defined]

_EXIF_ORIENTATIONS = {
    2: Orientation(flip_x=True),
    3: Orientation(flip_x=True, flip_y=True),
    4: Orientation(flip_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_x=True),
    7: Orientation(transpose=True, flip_x=True, flip_y=True),
    8: Orientation(transpose=True, flip_y=True),
}


def exif_orientation(image: Image.Image) -> Orientation:
    if image.format == "TIFF":  # Pillow turns these itself
        return UPRIGHT
    try:
        # PNG's override would decode the whole image to look for a late EXIF chunk.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        return _EXIF_ORIENTATIONS.get(tag, UPRIGHT)
    except Exception:  # viewers show an image whose metadata is broken
        return UPRIGHT


def as_shown(image: Image.Image) -> Image.Image:
    """Transparency on white, and 16-bit grey scaled where Pillow's conversion would clip it."""
    if image.mode == "F":
        raise ValueError("floating-point values have no fixed range; scale them to 8 or 16 bits")
    if image.mode.startswith("I"):
        levels = np.asarray(image).clip(0, 65535).astype(np.uint32)
        grey = ((levels + 128) // 257).astype(np.uint8)
        if isinstance(transparent := image.info.get("transparency"), int):
            grey[levels == transparent] = 255
        return Image.fromarray(grey)
    if not image.has_transparency_data:
        return image
    return on_white(image)


def on_white(image: Image.Image) -> Image.Image:
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(rgba, mask=rgba)
    return white


def pillow_pixels(image: Image.Image) -> Pixels:
    """The pixels of `image.convert("RGB")`."""
    image.load()
    if image.mode not in ("RGB", "RGBA", "RGBX", "L"):
        image = image.convert("RGB")
    step = 1 if image.mode == "L" else 4
    strides = (step * image.width, step, 0 if image.mode == "L" else 1)
    return strided(_exported(image, step) or _copied(image, step), image.size, strides)


def _copied(image: Image.Image, step: int) -> Any:
    """One plain copy with the GIL released, where `np.asarray` makes two and holds it."""
    memory: Any = np.empty(image.height * image.width * step, np.uint8)
    mode = "L" if step == 1 else "RGBX"
    target = Image.frombuffer(mode, image.size, memory, "raw", mode, 0, 1)
    target.im.paste(image.im, (0, 0, *image.size))
    return memory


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
    # Pillow's export takes memory borrowed from elsewhere for its own, and padded rows for packed.
    if image.readonly or _core.get_alignment() != 1:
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
