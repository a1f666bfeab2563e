"""A PNG's chunks. Pillow refuses a file for faults in metadata that no viewer minds, and finds an
orientation that is stored after the pixels only by decoding them."""

import bisect
import io
import itertools
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from PIL import PngImagePlugin

from pyvlpre.media.image import internals

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_AFFECTING_PIXELS = (b"tRNS", b"acTL", b"fcTL", b"fdAT")  # of those that a decoder may ignore
_CHANNELS = {0: 1, 2: 3, 6: 4}  # by the type of colour
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_OF_THE_LOOK = (b"eXIf", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"pHYs")
_KEYWORDS = (b"Raw profile type exif\0", b"XML:com.adobe.xmp\0", b"exif\0")


class _Chunk(NamedTuple):
    name: bytes
    start: int
    end: int


def _chunks(file: BinaryIO) -> Iterator[_Chunk]:
    """Up to the end, or to where the chain breaks."""
    at, length = len(SIGNATURE), file.seek(0, os.SEEK_END)
    while at + 12 <= length:
        file.seek(at)
        size, name = struct.unpack(">I4s", file.read(8))
        if not name.isalpha() or name == b"IEND" or at + size + 12 > length:
            return
        yield _Chunk(name, at, at := at + size + 12)


def _metadata(file: BinaryIO) -> list[_Chunk]:
    optional = (it for it in _chunks(file) if it.name[:1].islower())
    return [it for it in optional if it.name not in _AFFECTING_PIXELS]


def _info(file: BinaryIO, chunks: list[_Chunk]) -> dict[Any, Any]:
    found, own = [], {}
    for name, start, end in chunks:
        file.seek(start + 8)
        if name == b"cICP" and end - start == 16:
            own["cicp"] = tuple(file.read(2))
        elif name in _OF_THE_LOOK or (name in _TEXTS and file.read(32).startswith(_KEYWORDS)):
            found.append((name, start + 8, end - start - 12))
    return internals.png_info(file, found) | own


def info_of(file: BinaryIO) -> dict[Any, Any]:
    """What Pillow would put in `info` for the chunks that say how to show the pixels; and as
    "cicp", the numbers of the primaries and the transfer."""
    position = file.tell()
    try:
        return _info(file, _metadata(file))
    finally:
        file.seek(position)


def ends_with_its_pixels(file: BinaryIO) -> bool:
    """Pillow reads the chunks that follow them as it decodes."""
    names = [it.name for it in _chunks(file)]
    return b"IDAT" in names and set(names[names.index(b"IDAT") :]) == {b"IDAT"}


def plain_stream(content: bytes, size: tuple[int, int]) -> tuple[bytes, int] | None:
    """The compressed rows and the channels of a still image with 8-bit grey, RGB or RGBA."""
    chunks = list(_chunks(io.BytesIO(content)))
    names = [name for name, _ in itertools.groupby(it.name for it in chunks)]
    needed = [it for it in names if not it[:1].islower() or it in _AFFECTING_PIXELS]
    if needed != [b"IHDR", b"IDAT"] or names[0] != b"IHDR" or chunks[1].name == b"IHDR":
        return None
    if content[chunks[-1].end + 4 : chunks[-1].end + 8] != b"IEND":
        return None
    *stated, depth, colour, others = struct.unpack_from(">IIBB3s", content, 16)
    if (tuple(stated), depth, others) != (size, 8, bytes(3)) or colour not in _CHANNELS:
        return None
    view = memoryview(content)
    parts = [view[start + 8 : end - 4] for name, start, end in chunks if name == b"IDAT"]
    return b"".join(parts), _CHANNELS[colour]


def opened(file: BinaryIO) -> Any:
    """Pillow is shown only the chunks that make the pixels."""
    metadata = _metadata(file)
    info = _info(file, metadata)
    shown: Any = io.BufferedReader(_Without(file, metadata)) if metadata else file
    shown.seek(0)
    image = PngImagePlugin.PngImageFile(shown, "")
    image.info.update(info)
    return image


class _Without(io.RawIOBase):
    """A file as if some of its chunks had been cut out."""

    def __init__(self, file: BinaryIO, chunks: list[_Chunk]) -> None:
        self._file, self._position = file, 0
        self._lost = list(itertools.accumulate((it.end - it.start for it in chunks), initial=0))
        self._cuts = [it.start - lost for it, lost in zip(chunks, self._lost, strict=False)]
        self._cuts.append(file.seek(0, os.SEEK_END) - self._lost[-1])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._cuts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (passed := bisect.bisect(self._cuts, self._position)) == len(self._cuts):
            return 0
        self._file.seek(self._position + self._lost[passed])
        data = self._file.read(min(len(buffer), self._cuts[passed] - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
