"""A Matroska or WebM file's elements. FFmpeg passes over holes and a missing end in silence."""

import io
import os
from collections.abc import Iterator
from typing import BinaryIO

from pyvlpre.media.video import holes
from pyvlpre.runtime import cancellation

# Element ids, from RFC 9559.
_SEGMENT, _CLUSTER, _TRACKS = 0x18538067, 0x1F43B675, 0x1654AE6B
_IN_A_CLUSTER = {0xA0, 0xA3, 0xA7, 0xAB, 0xAF, 0xE7, 0x5854}
_ANYWHERE = {0xBF, 0xEC}  # a checksum and padding
_OTHERS = {
    *(0x1043A770, 0x114D9B74, 0x1254C367, 0x1549A966),
    *(_TRACKS, 0x1941A469, 0x1A45DFA3, 0x1C53BB6B),
}
_SKIPPED = _IN_A_CLUSTER | _ANYWHERE | _OTHERS
_CHUNK = 1 << 16
SIGNATURE, CLUSTER_ID = b"\x1a\x45\xdf\xa3", _CLUSTER.to_bytes(4, "big")

_Header = tuple[int | None, int, int | None]


def losses(file: BinaryIO) -> list[int]:
    """The offsets at which the chain of blocks breaks. Like FFmpeg, it goes on at the next cluster.
    A fault in the metadata before or after the clusters loses no frame."""
    length = file.seek(0, os.SEEK_END)
    found, at, end, among_blocks = [], 0, holes.start_of_padding(file), False
    while at < end:
        cancellation.check()
        name, start, size = header = _header(file, at)
        end = start + size if name == _SEGMENT and size else end
        following, among_blocks = _after(header, among_blocks)
        if following is not None and following <= length:
            at = following
        else:
            found += [at] * among_blocks
            if (cluster := _next_cluster(file, at + 1)) is None:
                break
            at = cluster
    return found


def step(header: bytes, among_blocks: bool) -> tuple[int | None, bool]:
    """How far on the next element begins, if this one is known, and whether it is among blocks."""
    return _after(_header(io.BytesIO(header), 0), among_blocks)


def _after(header: _Header, among_blocks: bool) -> tuple[int | None, bool]:
    name, start, size = header
    among_blocks = name == _CLUSTER or (among_blocks and name not in _OTHERS)
    if name in (_SEGMENT, _CLUSTER):  # a live recording states neither size
        return start, among_blocks
    return start + size if name in _SKIPPED and size is not None else None, among_blocks


def tracks(file: BinaryIO) -> bytes:
    """The content of the element that describes them."""
    at = 0
    while (found := _header(file, at))[0] is not None:
        cancellation.check()
        name, start, size = found
        if name == _TRACKS:
            file.seek(start)
            return file.read(min(size or 0, 1 << 24))
        if name != _SEGMENT and size is None:
            break
        at = start if name == _SEGMENT else start + (size or 0)
    return b""


def elements(content: bytes) -> Iterator[tuple[int, bytes]]:
    """The ids and contents of those within an element."""
    file, at = io.BytesIO(content), 0
    while at < len(content):
        name, start, size = _header(file, at)
        if name is None or size is None:
            return
        yield name, content[start : (at := start + size)]


def _header(file: BinaryIO, at: int) -> _Header:
    """An element's id, and the offset and size of its content. Each number's leading zeros count
    its further bytes, and a size of all ones is unknown."""
    file.seek(at)
    head = file.read(12).ljust(12, b"\0")
    id_bytes = 9 - head[0].bit_length()
    size_bytes = 9 - head[id_bytes].bit_length()
    if id_bytes > 4 or size_bytes > 8:
        return None, at, None
    ones = (1 << 7 * size_bytes) - 1
    size = int.from_bytes(head[id_bytes : id_bytes + size_bytes], "big") & ones
    name = int.from_bytes(head[:id_bytes], "big")
    return name, at + id_bytes + size_bytes, None if size == ones else size


def _next_cluster(file: BinaryIO, at: int) -> int | None:
    while True:
        cancellation.check()
        file.seek(at)
        chunk = file.read(_CHUNK + 3)
        if (offset := chunk.find(CLUSTER_ID)) >= 0:
            return at + offset
        if len(chunk) <= _CHUNK:
            return None
        at += _CHUNK
