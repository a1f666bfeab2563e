"""All that pyvlpre needs of Pillow beyond its public calls. No other module may reach in.

The image tests run on the oldest and the newest Pillow for the sake of this file.
"""

import contextlib
import ctypes
import functools
import io
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, MpoImagePlugin, PngImagePlugin

from pyvlpre import _cpu
from pyvlpre.media.pixels import Pixels

_core: Any = Image.core  # type: ignore[attr-defined]
_WATCHED = "pyvlpre_watched"
_MODES = {  # in which our codecs fill an image of each class
    JpegImagePlugin.JpegImageFile: ("RGB", "L"),
    MpoImagePlugin.MpoImageFile: ("RGB", "L"),
    PngImagePlugin.PngImageFile: ("RGB", "L", "RGBA"),
}


def plugins() -> Iterator[tuple[str, Any, Any]]:
    """Each format's name, its class and its test of a file's start, as `Image.open` tries them."""
    seen: list[str] = []
    for register in (Image.preinit, Image.init):
        register()
        seen += (new := [it for it in Image.ID if it not in seen])
        yield from ((name, *Image.OPEN[name]) for name in new)


def png_info(file: BinaryIO, chunks: Iterable[tuple[bytes, int, int]]) -> dict[Any, Any]:
    """What Pillow would put in `info` for these names, offsets and lengths; but for broken ones."""
    stream = PngImagePlugin.PngStream(file)
    for name, offset, length in chunks:
        with contextlib.suppress(ValueError, SyntaxError, OSError, IndexError, struct.error):
            stream.call(name, file.seek(offset), length)
    return stream.im_info


def is_lazy(image: Any) -> bool:
    return bool(getattr(image, "tile", None))


def file_of(image: Any) -> Any:
    """That of an image that is yet to be decoded, unless it has been closed."""
    file = getattr(image, "fp", None)
    return file if is_lazy(image) and not getattr(file, "closed", False) else None


def reopened(image: Any) -> Image.Image | None:
    """An image like one that has not been decoded yet, over a copy of its file, if there is one."""
    if not (file := file_of(image)) or image.tell():
        return None
    with contextlib.suppress(Exception):  # decoding it will tell
        position, _, data = file.tell(), file.seek(0), file.read()
        file.seek(position)
        twin = type(image)(io.BytesIO(data), image.filename)
        if image.decoderconfig:  # `draft` has been called
            twin._size, twin._mode, twin.tile = image.size, image.mode, list(image.tile)
            twin.decoderconfig = image.decoderconfig
        if (twin.size, twin.mode, twin.tile) == (image.size, image.mode, image.tile):
            twin.info = dict(image.info)
            return twin
    return None


def seek_tiff(image: Any, offset: int) -> None:
    """From the first picture to the one whose tags lie there. `seek` would read all between."""
    if offset != image.tag_v2.offset:
        image._TiffImageFile__next = offset
        image.seek(1)


def allocate(image: Any) -> None:
    """Gives a lazy image the memory that it will be decoded into."""
    if image.format == "TIFF":  # or it would apply Pillow's limit
        size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
        image.im = Image.new(image.mode, size, None).im
    elif image.format in ("JPEG", "MPO") and image.width * image.height > 1 << 21:
        # Pillow would spread over 16 MB in blocks, which it cannot export.
        image.im = _core.new_block(image.mode, image.size)


def block_of(image: Image.Image) -> memoryview | None:
    """The own memory of a loaded grey or colour image, if it is one block. Pillow's export takes
    padded rows for packed, and borrowed memory for its own."""
    size = image.width * image.height * (1 if image.mode == "L" else 4)
    if image.readonly or _core.get_alignment() != 1:
        return None
    try:
        memory = _cpu.exported(image.im.__arrow_c_array__(), size)
    except ValueError:  # it lies in several blocks
        return None
    return memory and memoryview(memory)


def memory_of(image: Image.Image) -> Any:
    """A buffer with the rows of a loaded grey or colour image, which is a copy only if need be."""
    if block := block_of(image):
        return block
    step, own = 1 if image.mode == "L" else 4, alias(image)
    if table := _table_of_rows(image, step):
        return _cpu.Scattered(table, image.height, step * image.width, lambda: _copied(own, step))
    return _copied(image, step)


def _storage(mode: Any) -> Any:
    """The start of Pillow's ImagingMemoryInstance."""
    fields = [
        ("mode", mode),
        *((it, ctypes.c_int) for it in ("type", "depth", "bands", "width", "height")),
        *(
            (it, ctypes.c_void_p)
            for it in ("palette", "rows8", "rows32", "rows", "block", "blocks")
        ),
        *((it, ctypes.c_int) for it in ("pixel_bytes", "row_bytes")),
    ]
    return type("Storage", (ctypes.Structure,), {"_fields_": fields})


_STORAGES = _storage(ctypes.c_int), _storage(ctypes.c_char * 7)  # the mode once had a name
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _table_of_rows(image: Image.Image, step: int) -> int | None:
    """Its address, if the structure holds all that is known of the image where it is expected."""
    address = _pointer_in(image.getim(), b"Pillow Imaging")
    expected = len(image.getbands()), *image.size, step, step * image.width
    for it in (kind.from_address(address) for kind in _STORAGES):
        is_listed_twice = it.rows == (it.rows8 if step == 1 else it.rows32)
        if (
            it.bands,
            it.width,
            it.height,
            it.pixel_bytes,
            it.row_bytes,
        ) == expected and is_listed_twice:
            return it.rows
    return None


def _copied(image: Image.Image, step: int) -> Any:
    """One plain copy with the GIL released, where `np.asarray` makes two and holds it."""
    memory: Any = np.empty(image.height * image.width * step, np.uint8)
    mode = "L" if step == 1 else "RGBX"
    target = Image.frombuffer(mode, image.size, memory, "raw", mode, 0, 1)
    target.im.paste(image.im, (0, 0, *image.size))
    return memory


def is_as_opened(image: Any) -> bool:
    """Whether it is the first picture of a JPEG or PNG, and yet to be decoded in the usual way."""
    if type(image) not in _MODES or image.mode not in _MODES[type(image)] or not file_of(image):
        return False
    codec = "zip" if image.format == "PNG" else "jpeg"
    is_whole = [it[:2] for it in image.tile] == [(codec, (0, 0, *image.size))]
    return is_whole and image._im is None and not image.tell()


def jpeg_settings(image: Any) -> tuple[int, int]:
    """The channels in its file, and the divisor of its sides that `draft` has chosen."""
    return image.layers, image.decoderconfig[0] if image.decoderconfig else 1


def blank(mode: str, size: tuple[int, int]) -> tuple[Image.Image, memoryview | None]:
    """A black grey or RGB image in one block, and that block if it can be reached."""
    image = Image.Image()._new(_core.new_block(mode, size))
    if block := block_of(image):
        _cpu.advise_huge_pages(block)
    return image, block


def made_of(original: Image.Image, result: Image.Image) -> Image.Image:
    """With the result's pixels, and all that Pillow's methods hand on from the original."""
    return original._new(result.im)


def unpacked(mode: str, pixels: Pixels) -> Image.Image:
    """From rows of packed pixels of that mode."""
    memory, offset, _, stride = pixels.planes[0]
    return Image.frombytes(mode, pixels.size, memory[offset:], "raw", mode, stride)


def finish_loading(image: Any, filled: Image.Image) -> None:
    """Leaves an image that `is_as_opened` as `load` would, with the other one's pixels."""
    image.im, image.tile, image.readonly, image.map = filled.im, [], 0, None
    if image.format == "PNG":
        image._text, image.png = image.png.im_text, None
    if image._exclusive_fp and image._close_exclusive_fp_after_loading:
        image.fp.close()
    image.fp = None


def hollow(mode: str, size: tuple[int, int], info: dict[Any, Any]) -> Image.Image:
    """An image whose `im` is yet to be set."""
    image = Image.Image()
    image._mode, image._size, image.info = mode, size, dict(info)
    return image


def alias(image: Image.Image) -> Image.Image:
    """Of a loaded image's memory. It keeps that if the image is closed or gets other memory."""
    result = image._new(image.im)
    result.readonly = image.readonly
    return result


def duplicate(image: Image.Image) -> Image.Image:
    """Of the same class and with the same attributes, but with pixels or a file of its own. One
    that is yet to be decoded and cannot be opened again is returned as it is."""
    if is_lazy(image):
        return reopened(image) or image
    result: Any = object.__new__(type(image))
    vars(result).update(vars(image), info=dict(image.info), _exclusive_fp=False, _fp=None)
    result.im = image.im.copy()
    return result


def lend(image: Any, resize: Callable[..., Any], on_new: Callable[[Any], Any]) -> None:
    """Gives one image another `resize`. `on_new` sees each image that Pillow makes of it."""
    image.resize = functools.partial(resize, image)
    image._new = lambda core: on_new(type(image)._new(image, core))


def take_back(image: Image.Image) -> None:
    for name in ("resize", "_new"):
        vars(image).pop(name, None)


class Double(Image.Image):
    """Passes for another image, whose attributes it shares, and learns when that is about to be
    read or written. Pillow's own methods all come to the pixels through `load` or `im`."""

    __slots__ = ("image",)
    image: Any

    @classmethod
    def of(cls, image: Image.Image) -> Any:
        double: Any = object.__new__(_with_base(cls, type(image)))  # type: ignore[arg-type]
        take_back(image)  # or its attributes would hide the methods
        double.image, double.__dict__ = image, vars(image)
        return double

    def touch(self) -> None:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # which Pillow compares in `==`
        return type(self.image)

    @property
    def im(self) -> Any:
        self.touch()
        return self.image.im

    @im.setter
    def im(self, core: Any) -> None:
        self.touch()
        self.image.im = core

    def load(self) -> Any:
        self.touch()
        return self.image.load()

    def seek(self, frame: int) -> None:
        self.touch()
        self.image.seek(frame)

    def close(self) -> None:
        self.touch()
        self.image.close()

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.touch()
        return self.image.__reduce_ex__(protocol)


@functools.cache
def _with_base(double: type, base: type) -> type:
    return double if base is Image.Image else type(base.__name__, (double, base), {"__slots__": ()})


class Deferred(Image.Image):
    """An RGB image whose pixels are made when they are first read."""

    def __init__(self, size: tuple[int, int], make: Callable[[], Image.Image]) -> None:
        super().__init__()
        self._mode, self._size, self._make = "RGB", size, [make]

    @property
    def is_unread(self) -> bool:
        return bool(self._make)

    def __reduce__(self) -> tuple[Any, ...]:
        return Image.Image, (), self.__getstate__()

    def load(self) -> Any:
        if self._make:
            (made := self._make.pop()()).load()
            self.im = made.im
        return super().load()


class _WatchedDecoder:
    def __init__(self, mode: str, name: str, args: Any, watched: list[Any], *config: Any) -> None:
        self._decoder: Any = Image._getdecoder(mode, name, args, config)
        self.has_succeeded = False
        watched.append(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    def decode(self, data: bytes) -> tuple[int, int]:
        used, error = self._decoder.decode(data)
        self.has_succeeded = error >= 0 and (used < 0 or self._decoder.pulls_fd)
        return used, error


def load_strictly(image: Any) -> None:
    """Reports damage that Pillow hides once any library has set its `LOAD_TRUNCATED_IMAGES`.

    The switch cannot be turned off for a moment, since other threads rely on it. Instead, each
    decoder of the image is wrapped, to see how it ended.
    """
    watched: list[_WatchedDecoder] = []
    # libtiff reads the tile itself, and its errors are never hidden.
    if ImageFile.LOAD_TRUNCATED_IMAGES and not getattr(image, "use_load_libtiff", False):
        Image.register_decoder(_WATCHED, _WatchedDecoder)  # type: ignore[arg-type]
        image.tile = [
            it._replace(codec_name=_WATCHED, args=(it.codec_name, it.args, watched))
            for it in image.tile
        ]
        image._ended = True  # or the JPEG plugin would make up the missing end
    image.load()
    if not all(it.has_succeeded for it in watched):
        raise OSError("image file is truncated or damaged")
