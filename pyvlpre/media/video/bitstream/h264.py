"""H.264's headers (ITU-T H.264, sections 7.3 and 8.2.1)."""

from typing import NamedTuple

from pyvlpre.media.video.bitstream import nal
from pyvlpre.media.video.bitstream.base import Bits, Headers, expect

_SLICE, _IDR, _SEI, _SPS, _PPS, _DELIMITER, _FILLER = 1, 5, 6, 7, 8, 9, 12
_RECOVERY_POINT = 6
_PROFILES_WITH_CHROMA_FORMAT = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)


class _Sequence(NamedTuple):
    number_bits: int
    count_bits: int  # 0 where pictures are shown as they are stored
    may_have_fields: bool


def _length_size(extradata: bytes) -> int:
    """Of the lengths that stand before units, or 0 where start codes do."""
    return (extradata[4] & 3) + 1 if extradata[:1] == b"\1" else 0


class H264(Headers):
    may_skip = True

    def without_pixels(self, data: memoryview) -> bytes:
        return nal.shortened(data, self._length_size, lambda it: it & 31 in (_SLICE, _IDR))

    def without_messages(self, data: memoryview) -> bytes:
        return nal.without(data, self._length_size, lambda it: it & 31 == _SEI)

    def _read_extradata(self, extradata: bytes) -> None:
        self._sequences: dict[int, _Sequence] = {}
        self._sequence_ids: dict[int, int] = {}  # by picture parameter set
        self._epoch = self._reference_count = 0
        self._reference_number: int | None = None
        self._length_size = _length_size(extradata)
        if self._length_size:
            units, end = nal.listed(memoryview(extradata), 6, extradata[5] & 31)
            units += nal.listed(memoryview(extradata), end + 1, extradata[end])[0]
        else:
            units = nal.delimited(extradata)
        for unit in units:
            self._read_set(unit)

    def _read(self, data: memoryview) -> tuple[int, bool]:
        pictures, messages, units = [], [], nal.split(data, self._length_size)
        if all(map(_is_dispensable, units)):
            self.dispensable.append(len(self.order))
        for unit in units:
            kind = unit[0] & 0x9F
            if kind in (_SLICE, _IDR):
                if unit[1] & 0x80:  # it starts at the first macroblock
                    pictures.append(unit)
            elif kind == _SEI:
                messages.append(unit)
            else:
                self._read_set(unit)
        (picture,) = pictures
        place, is_intra = self._read_slice(picture)
        is_idr = picture[0] & 31 == _IDR
        return place, is_idr or (is_intra and any(map(_recovers_at_once, messages)))

    def _read_set(self, unit: memoryview) -> None:
        kind = unit[0] & 31
        if kind not in (_SPS, _PPS):
            return
        bits = nal.fields(unit[1:1024])
        if kind == _SPS:
            profile, number = bits.take(24) >> 16, bits.golomb()
            self._sequences[number] = _sequence(bits, profile)
            self._note_tags(nal.stated_colours(bits))
        else:
            number = bits.golomb()
            self._sequence_ids[number] = bits.golomb()
        self._note_set((kind, number), unit)

    def _read_slice(self, unit: memoryview) -> tuple[int, bool]:
        bits = nal.fields(unit[1:20])
        bits.take(1)
        is_intra = bits.golomb() % 5 == 2
        sequence = self._sequence_ids[bits.golomb()]
        number_bits, count_bits, may_have_fields = self._sequences[sequence]
        number = bits.take(number_bits)
        expect(not (may_have_fields and bits.take(1)))
        if unit[0] & 31 == _IDR:
            bits.golomb()
            self._epoch, self._reference_count = self._epoch + nal.EPOCH, 0
        elif self._reference_number is not None:  # a gap means that pictures are missing
            expect((number - self._reference_number) % (1 << number_bits) <= 1)
        count = len(self.order)
        if count_bits:
            count = nal.nearest_count(bits.take(count_bits), count_bits, self._reference_count)
        if unit[0] & 0x60:
            self._reference_number, self._reference_count = number, count
        return self._epoch + count, is_intra


def _is_dispensable(unit: memoryview) -> bool:
    """The first byte is the unit's kind alone, unless other pictures may refer to it."""
    return nal.is_passing(unit[1:]) if unit[0] == _SEI else unit[0] in (_SLICE, _DELIMITER, _FILLER)


def _sequence(bits: Bits, profile: int) -> _Sequence:
    if profile in _PROFILES_WITH_CHROMA_FORMAT:
        is_444 = bits.golomb() == 3
        expect(not (is_444 and bits.take(1)))  # colour planes coded apart
        bits.golomb(), bits.golomb(), bits.take(1)  # bit depths, lossless coding
        for matrix in range((12 if is_444 else 8) * bits.take(1)):
            if bits.take(1):
                _skip_scaling_list(bits, 16 if matrix < 6 else 64)
    number_bits = bits.golomb() + 4
    order_type = bits.golomb()
    count_bits = bits.golomb() + 4 if order_type == 0 else 0
    expect(order_type in (0, 2) and max(number_bits, count_bits) <= 16)
    bits.golomb(), bits.take(1), bits.golomb(), bits.golomb()  # references, gaps, width, height
    may_have_fields = not bits.take(1)
    bits.take(1 + may_have_fields)
    for _ in range(4 * bits.take(1)):  # cropping
        bits.golomb()
    return _Sequence(number_bits, count_bits, may_have_fields)


def _skip_scaling_list(bits: Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return


def _recovers_at_once(unit: memoryview) -> bool:
    """Whether this SEI promises exact pictures from here on, as an open group's keyframe does."""
    data, at = nal.unescaped(unit[1:]), 0

    def number() -> int:
        nonlocal at
        start = at
        while data[at] == 255:
            at += 1
        at += 1
        return sum(data[start:at])

    while at + 2 < len(data) and data[at] != 0x80:
        kind, size = number(), number()
        if kind == _RECOVERY_POINT:
            return data[at] >> 6 == 0b11  # no frames to wait for, and an exact match
        at += size
    return False


def has_idr_picture(packet: bytes, extradata: bytes) -> bool:
    """For a packet that is known to be readable."""
    units = nal.split(memoryview(packet), _length_size(extradata))
    return any(unit[0] & 0x9F == _IDR for unit in units)
