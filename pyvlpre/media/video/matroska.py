"""Finds holes and a missing end in a Matroska or WebM file, which FFmpeg passes over in silence."""

import os
from typing import BinaryIO

from pyvlpre.runtime import cancellation

# Element ids, from RFC 9559.
_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_IN_A_CLUSTER = {0xA0, 0xA3, 0xA7, 0xAB, 0xAF, 0xE7, 0x5854}
_ANYWHERE = {0xBF, 0xEC}  # a checksum and padding
_OTHERS = {
    *(0x1043A770, 0x114D9B74, 0x1254C367, 0x1549A966),
    *(0x1654AE6B, 0x1941A469, 0x1A45DFA3, 0x1C53BB6B),
}
_SKIPPED = _IN_A_CLUSTER | _ANYWHERE | _OTHERS
_CHUNK = 1 << 16


def losses(file: BinaryIO) -> list[int]:
    """The offsets at which the chain of blocks breaks. Like FFmpeg, it goes on at the next cluster.
    A fault in the metadata before or after the clusters loses no frame."""
    length = file.seek(0, os.SEEK_END)
    found, at, end, among_blocks = [], 0, length, False
    while at < end:
        cancellation.check()
        name, start, size = _header(file, at)
        among_blocks = name == _CLUSTER or (among_blocks and name not in _OTHERS)
        if name in (_SEGMENT, _CLUSTER):  # a live recording states neither size
            at, end = start, start + size if name == _SEGMENT and size else end
        elif name in _SKIPPED and size is not None and start + size <= length:
            at = start + size
        else:
            found += [at] * among_blocks
            if (cluster := _next_cluster(file, at + 1)) is None:
                break
            at = cluster
    return found


def _header(file: BinaryIO, at: int) -> tuple[int | None, int, int | None]:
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
        if (offset := chunk.find(_CLUSTER.to_bytes(4, "big"))) >= 0:
            return at + offset
        if len(chunk) <= _CHUNK:
            return None
        at += _CHUNK
