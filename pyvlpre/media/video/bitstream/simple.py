"""Codecs whose packets tell what is needed in their first few bits."""

import re

from pyvlpre.media.video.bitstream import nal
from pyvlpre.media.video.bitstream.base import Bits, Headers, expect


class IntraOnly(Headers):
    def _read(self, data: memoryview) -> tuple[int, bool]:
        return len(self.order), True


class Mjpeg(IntraOnly):
    def _read(self, data: memoryview) -> tuple[int, bool]:
        has_scan = bytes(data[:2]) == b"\xff\xd8" and re.search(b"\xff\xda", data)
        expect(has_scan, "a packet holds no picture")
        return super()._read(data)


class Vp8(Headers):
    def _read(self, data: memoryview) -> tuple[int, bool]:
        expect(data[0] & 0x10)  # an alternative reference frame has its own packet and is not shown
        return len(self.order), not data[0] & 1


class Vp9(Headers):
    def _read(self, data: memoryview) -> tuple[int, bool]:
        starts = [0]
        count, width = (data[-1] & 7) + 1, (data[-1] >> 3 & 3) + 1
        table = len(data) - count * width - 1
        if data[-1] >> 5 == 0b110 and table > 0 and data[table - 1] == data[-1]:  # a superframe
            for at in range(table, table + (count - 1) * width, width):
                starts.append(starts[-1] + int.from_bytes(data[at : at + width], "little"))
        shown = []
        for start in starts:
            bits = Bits(data[start : start + 2])
            expect(bits.take(2) == 2)
            bits.take(bits.take(2) == 3)  # the profile
            repeats = bits.take(1)
            is_key = not repeats and not bits.take(1)
            if repeats or bits.take(1):
                shown.append(is_key and not start)
        (is_key,) = shown
        return len(self.order), is_key


class Av1(Headers):
    _SEQUENCE_HEADER, _FRAMES = 1, (3, 6)

    def _read(self, data: memoryview) -> tuple[int, bool]:
        at, frames = 0, []
        while at < len(data):
            header = data[at]
            at += 2 if header & 4 else 1
            size = len(data) - at
            if header & 2:
                size, at = _leb128(data, at)
            if (kind := header >> 3) == self._SEQUENCE_HEADER:
                expect(not data[at] & 0x10)  # a still picture has shorter headers
                self._note_set(kind, data[at : at + size])
            elif kind in self._FRAMES:
                frames.append(data[at] >> 4)  # repeats one; two bits of type; is shown
            at += size
        expect(at == len(data) and sum(bool(it & 0b1001) for it in frames) == 1)
        return len(self.order), frames[0] == 0b0001


def _leb128(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for length in range(8):
        value |= (data[at + length] & 127) << 7 * length
        if data[at + length] < 128:
            break
    return value, at + length + 1


class Mpeg4(Headers):
    """Part 2. A B-frame is shown just before the last frame of another type."""

    _PICTURE, _I, _B = 0xB6, 0, 2

    def _read_extradata(self, extradata: bytes) -> None:
        self._anchor = 0
        self._pictures(memoryview(extradata))

    def _read(self, data: memoryview) -> tuple[int, bool]:
        (picture,) = self._pictures(data)
        expect(len(picture) > 15)  # or it may be a placeholder, as packed B-frames leave
        kind, number = picture[1] >> 6, len(self.order)
        if kind == self._B:
            return (self._anchor - 1 << 32) + number, False
        self._anchor += 1
        return self._anchor << 32, kind == self._I

    def _pictures(self, data: memoryview) -> list[memoryview]:
        units = nal.delimited(data)
        for unit in units:
            # Layer headers; and user data, from which FFmpeg learns an encoder's faults.
            if unit[0] >> 4 == 2 or unit[0] == 0xB2:
                self._note_set(bytes(unit[:3]) if unit[0] == 0xB2 else unit[0], unit)
        return [unit for unit in units if unit[0] == self._PICTURE]
