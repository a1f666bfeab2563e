"""Stretches of zeros where a format allows none. A failed disk or download leaves them, and
decoders take them for data."""

import os
import re
from typing import BinaryIO

from pyvlpre.media.video.bitstream import nal
from pyvlpre.media.video.bitstream.base import UNREADABLE
from pyvlpre.runtime import cancellation

_ZEROS = bytes(256)  # longer than a transport stream's packet
_CHUNK = 1 << 20
_PACKET, _SYNC = 188, 0x47
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}  # in an MP4 configuration record
_PADDING = b"\0\xff\r\n\t "
_BOUNDARY = re.compile(rb"\n--[\w'()+,./:=? -]{1,72}\Z")  # of a multipart stream


def start_of_padding(file: BinaryIO) -> int:
    """Where filler and a last boundary begin at the file's end. Its last frame may end in such
    bytes too, and so reach further."""
    end = file.seek(0, os.SEEK_END)
    while end:
        cancellation.check()
        start = file.seek(max(0, end - 4096))
        rest = file.read(end - start).rstrip(_PADDING)
        if rest and start + len(rest) == end and not _BOUNDARY.search(rest):
            break
        end = start + len(_BOUNDARY.sub(b"", rest))
    return end


def in_avi(file: BinaryIO) -> list[int]:
    """Its end, if a part states more bytes than there are. A live recording states none."""
    length, at = file.seek(0, os.SEEK_END), 0
    while file.seek(at) < length and (head := file.read(8)).startswith(b"RIFF"):
        size = int.from_bytes(head[4:], "little")
        if size != 0xFFFFFFFF and at + 8 + size > length:
            return [length]
        at += 8 + size + size % 2
    return []


def in_units(packet: memoryview, codec: str, extradata: bytes) -> bool:
    """A unit of H.264 or HEVC never holds three zeros in a row, though zeros may follow it."""
    if codec not in _LENGTH_SIZE_AT:
        return False
    data, is_prefixed = bytes(packet), extradata[:1] == b"\1"
    if is_prefixed and data.startswith(bytes(8)):  # its first unit is gone
        return True
    if _ZEROS not in data:
        return False
    try:
        length_size = (extradata[_LENGTH_SIZE_AT[codec]] & 3) + 1 if is_prefixed else 0
        units = nal.split(packet, length_size)
    except UNREADABLE:  # the decoder will notice
        return False
    return any(_ZEROS in bytes(unit).rstrip(b"\0") for unit in units)


def in_transport_stream(file: BinaryIO) -> list[int]:
    """The offsets at which they end. Zeros before or after the whole stream are no holes."""
    found, tail, at, has_begun = [], b"", 0, False
    while chunk := file.read(_CHUNK):
        cancellation.check()
        data = tail + chunk if has_begun else chunk.lstrip(b"\0")
        at, has_begun = at + len(chunk), has_begun or bool(data)
        if _ZEROS in data:
            for run in re.finditer(rb"\0{%d,}" % len(_ZEROS), data):
                if run.end() < len(data) and not _is_padding(data, *run.span()):
                    found.append(at - len(data) + run.end() - 1)
        tail = data[-len(_ZEROS) :]
    return found


def _is_padding(data: bytes, start: int, end: int) -> bool:
    """Between whole packets, as where recordings have been joined."""
    return data[end] == _SYNC and (start < _PACKET or data[start - _PACKET] == _SYNC)
