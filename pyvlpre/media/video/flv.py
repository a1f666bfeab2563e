"""Finds holes in an FLV file, which FFmpeg passes over with no more than a line in its log."""

import os
import re
from typing import BinaryIO

from pyvlpre.runtime import cancellation

_TAG_HEADER, _KINDS = 11, (8, 9, 18)  # audio, video, script data
_TAG = re.compile(rb"(?=[\x08\x09\x12].{7}\0\0\0)", re.DOTALL)
_CHUNK = 1 << 16


def losses(file: BinaryIO) -> list[int]:
    """The offsets at which the chain of tags breaks. Rubbish after a whole last tag is no loss."""
    length = file.seek(0, os.SEEK_END)
    file.seek(5)
    found, last, at = [], 0, int.from_bytes(file.read(4), "big") + 4
    while at < length:
        cancellation.check()
        if end := _end_of_tag(file, at):
            last, at = at, end
        elif later := _next_tag(file, at + 1, length):
            file.seek(at)
            found += [at] * (file.read(3) != b"FLV")  # a second recording is no loss
            at = later
        else:
            return found if _is_vouched_for(file, last) else [*found, at]
    return found


def _end_of_tag(file: BinaryIO, at: int) -> int | None:
    file.seek(at)
    head = file.read(_TAG_HEADER)
    if len(head) < _TAG_HEADER or head[0] & 0x1F not in _KINDS:
        return None
    return at + _TAG_HEADER + int.from_bytes(head[1:4], "big") + 4


def _is_vouched_for(file: BinaryIO, at: int) -> bool:
    """A tag is followed by its own size. Some writers get that wrong, so it only settles doubts."""
    if not (end := _end_of_tag(file, at)):
        return False
    file.seek(end - 4)
    return int.from_bytes(file.read(4), "big") == end - 4 - at


def _next_tag(file: BinaryIO, start: int, length: int) -> int | None:
    for at in range(start, length, _CHUNK):
        cancellation.check()
        file.seek(at)
        for candidate in _TAG.finditer(file.read(_CHUNK + _TAG_HEADER)):
            if _is_vouched_for(file, at + candidate.start()):
                return at + candidate.start()
    return None
