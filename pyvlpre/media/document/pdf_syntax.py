"""What must be read from a PDF's own bytes, since PDFium does not tell it."""

import contextlib
import mmap
import re
import zlib
from collections.abc import Iterator

from pyvlpre.media.source import Source
from pyvlpre.runtime import cancellation

Bytes = bytes | mmap.mmap

_END = b"%%EOF"
_OBJECT = re.compile(rb"\d\s+\d+\s+obj\b")
_WHOLE_OBJECT = re.compile(
    rb"^(\d+) 0 obj\s+(.*?)\s*(?:stream\r|endobj\r)", re.DOTALL | re.MULTILINE
)
_OTHER_UNIT = re.compile(rb"/UserUnit(?!\s+1(\.0*)?\s*[/>])")
_UNIT = re.compile(rb"/UserUnit\s+([\d.]+)(\s+0\s+R)?")
_STREAM = re.compile(rb"stream\r?\n")
_MOST_INFLATED = 1 << 26


@contextlib.contextmanager
def mapped(source: Source) -> Iterator[Bytes]:
    if isinstance(source.content, bytes):
        yield source.content
        return
    with source.open() as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def whole_length(data: Bytes) -> int | None:
    """Without whatever follows its end. None if it stops before its last trailer."""
    if (end := data.rfind(_END)) >= 0 and not _OBJECT.search(data, end):
        return end + len(_END)
    last = max(data.rfind(b"endobj"), 0)
    table = data.find(b"xref", last)  # or the word "startxref", if the table is a stream
    has_trailer = table >= 0 and max(data.find(it, last) for it in (b"trailer", b"startxref")) >= 0
    return len(data) if has_trailer and not _OBJECT.search(data, last) else None


def may_have_units(data: Bytes) -> bool:
    """Whether a page may be measured in another unit than the point. Pages may lie in compressed
    streams of objects."""
    at = -1
    while (at := data.find(b"/UserUnit", at + 1)) >= 0:
        if _OTHER_UNIT.match(data, at):
            return True
    while (at := data.find(b"/ObjStm", at + 1)) >= 0:
        cancellation.check()
        if not (stream := _STREAM.search(data, at)):
            break
        packed = data[stream.end() : data.find(b"endstream", stream.end())]
        try:
            if _OTHER_UNIT.search(zlib.decompressobj().decompress(packed, _MOST_INFLATED)):
                return True
        except zlib.error:  # it is encrypted, or has another filter
            return True
    return False


def units(written: bytes) -> list[float]:
    """In points, for each page of a file that PDFium has written, and so left unpacked."""
    objects = dict(_WHOLE_OBJECT.findall(written))

    def unit(page: bytes) -> float:
        with contextlib.suppress(KeyError, ValueError):
            if found := _UNIT.search(page):
                value = float(objects[found[1]] if found[2] else found[1])
                return value if 0 < value <= 75000 else 1
        return 1

    (kids,) = re.findall(rb"/Kids\[(.*?)\]", objects[b"2"], re.DOTALL)
    return [unit(objects.get(it, b"")) for it in re.findall(rb"(\d+) 0 R", kids)]
