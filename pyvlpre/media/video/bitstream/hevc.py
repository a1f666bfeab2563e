"""HEVC's headers (ITU-T H.265, sections 7.3 and 8.3.1)."""

from typing import NamedTuple

from pyvlpre.media.video.bitstream import nal
from pyvlpre.media.video.bitstream.base import Bits, Headers, expect

_LEADING, _IDR, _CRA = range(6, 10), (19, 20), 21
_VPS, _SPS, _PPS, _DELIMITER, _END_OF_SEQUENCE, _END_OF_STREAM, _FILLER = range(32, 39)
_SEI, _DOLBY_VISION = (39, 40), 62
_UNREFERENCED = (0, 2, 4, 6, 8)  # by any picture of the same layer
_DISPENSABLE = (*_UNREFERENCED, _DELIMITER, _FILLER, _DOLBY_VISION)


# Each picture that is kept: how far its order count lies from this one's, and whether it is used.
_References = list[tuple[int, int]]


class _Sequence(NamedTuple):
    count_bits: int
    reference_sets: list[_References]


class _PictureSet(NamedTuple):
    sequence: int
    has_output_flag: int
    extra_bits: int


class Hevc(Headers):
    def without_pixels(self, data: memoryview) -> bytes:
        return nal.shortened(data, self._length_size, lambda it: it >> 1 < _VPS)

    def without_messages(self, data: memoryview) -> bytes:
        return nal.without(data, self._length_size, lambda it: it >> 1 in _SEI)

    def _read_extradata(self, extradata: bytes) -> None:
        self.may_skip = True
        self._sequences: dict[int, _Sequence] = {}
        self._counts: set[int] = set()  # of the pictures since the last IDR
        self._picture_sets: dict[int, _PictureSet] = {}
        self._epoch = self._previous_count = 0
        self._ended = False
        is_record = len(extradata) > 22 and extradata[:3] not in (b"\0\0\0", b"\0\0\1")
        self._length_size = (extradata[21] & 3) + 1 if is_record else 0
        units, at = [] if is_record else nal.delimited(extradata), 23
        for _ in range(extradata[22] if is_record else 0):
            count = extradata[at + 1] << 8 | extradata[at + 2]
            more, at = nal.listed(memoryview(extradata), at + 3, count)
            units += more
        for unit in filter(_in_base_layer, units):
            self._read_set(unit)

    def _read(self, data: memoryview) -> tuple[int, bool]:
        pictures, units = [], nal.split(data, self._length_size)
        if all(map(_is_dispensable, units)):
            self.dispensable.append(len(self.order))
        for unit in filter(_in_base_layer, units):
            kind = unit[0] >> 1
            if kind in (_END_OF_SEQUENCE, _END_OF_STREAM):
                self._ended = True
            elif kind >= _VPS:
                self._read_set(unit)
            elif unit[2] & 0x80:  # a picture's first slice
                pictures.append(self._read_slice(unit))
        (picture,) = pictures
        return picture

    def _read_set(self, unit: memoryview) -> None:
        kind = unit[0] >> 1
        if kind not in (_VPS, _SPS, _PPS):
            return
        bits = nal.fields(unit[2:4096])
        if kind == _VPS:
            number = bits.take(4)
        elif kind == _SPS:
            number = self._read_sequence(bits)
        else:
            number, sequence, _ = bits.golomb(), bits.golomb(), bits.take(1)
            self._picture_sets[number] = _PictureSet(sequence, bits.take(1), bits.take(3))
        self._note_set((kind, number), unit)

    def _read_sequence(self, bits: Bits) -> int:
        upper_layers = bits.take(8) >> 1 & 7
        # A higher temporal layer may refer to a picture that is "non-reference" in its own.
        self.may_skip &= not upper_layers
        bits.take(96)  # profile, tier and level
        present = [(bits.take(1), bits.take(1)) for _ in range(8 if upper_layers else 0)]
        bits.take(sum(88 * profile + 8 * level for profile, level in present[:upper_layers]))
        number = bits.golomb()
        expect(not (bits.golomb() == 3 and bits.take(1)))  # colour planes coded apart
        bits.golomb(), bits.golomb()  # width, height
        for _ in range(4 * bits.take(1) + 2):  # cropping, bit depths
            bits.golomb()
        count_bits = bits.golomb() + 4
        for _ in range(3 * (1 + upper_layers * bits.take(1)) + 6):  # buffer and block sizes
            bits.golomb()
        if bits.take(1) and bits.take(1):
            _skip_scaling_lists(bits)
        if bits.take(3) & 1:  # uncompressed blocks
            bits.take(8), bits.golomb(), bits.golomb(), bits.take(1)
        sets: list[_References] = []
        for _ in range(bits.golomb()):
            sets.append(_references(bits, sets, in_slice=False))
        expect(count_bits <= 16)
        self._sequences[number] = _Sequence(count_bits, sets)
        if bits.take(1):  # long-term references
            bits.take(bits.golomb() * (count_bits + 1))
        bits.take(2)
        self._note_tags(nal.stated_colours(bits))
        return number

    def _read_slice(self, unit: memoryview) -> tuple[int, bool]:
        """Splices are irregular: the decoder drops pictures on both sides of them."""
        kind, bits = unit[0] >> 1, nal.fields(unit[2:64])
        is_key = kind in _IDR or kind == _CRA
        expect(kind in _IDR or (not self._ended and (kind == _CRA or kind < _LEADING.stop)))
        self._ended = False
        bits.take(1)
        expect(not (is_key and bits.take(1) and self.order))  # it discards the pictures before it
        settings = self._picture_sets[bits.golomb()]
        bits.take(settings.extra_bits), bits.golomb()
        expect(not settings.has_output_flag or bits.take(1))
        if kind in _IDR:
            self._epoch, self._counts, count = self._epoch + nal.EPOCH, set(), 0
        else:
            width, sets = self._sequences[settings.sequence]
            count = nal.nearest_count(bits.take(width), width, self._previous_count)
            if bits.take(1):
                references = sets[bits.take((len(sets) - 1).bit_length())]
            else:
                references = _references(bits, sets, in_slice=True)
            # The decoder silently drops a picture whose reference is missing.
            expect(all(count + step in self._counts for step, used in references if used))
        self._counts.add(count)
        if unit[1] & 7 == 1 and (is_key or (kind % 2 and kind not in _LEADING)):
            self._previous_count = count
        return self._epoch + count, is_key


def _references(bits: Bits, earlier: list[_References], in_slice: bool) -> _References:
    """A short-term reference picture set: those before, nearest first, and then those after."""
    result = []
    if earlier and bits.take(1):  # it is an earlier set, shifted
        model = earlier[-1 - (bits.golomb() if in_slice else 0)]
        shift = (-1) ** bits.take(1) * (bits.golomb() + 1)
        for step, _ in (*model, (0, 0)):
            if ((used := bits.take(1)) or bits.take(1)) and step + shift:
                result.append((step + shift, used))
        return sorted(result, key=lambda it: (it[0] > 0, abs(it[0])))
    for sign, count in ((-1, bits.golomb()), (1, bits.golomb())):
        step = 0
        for _ in range(count):
            step += sign * (bits.golomb() + 1)
            result.append((step, bits.take(1)))
    return result


def _skip_scaling_lists(bits: Bits) -> None:
    for values in [16] * 6 + [64] * 6 + [65] * 8:
        for _ in range(values if bits.take(1) else 1):
            bits.golomb()


def _is_dispensable(unit: memoryview) -> bool:
    kind = unit[0] >> 1
    return _in_base_layer(unit) and (
        nal.is_passing(unit[2:]) if kind in _SEI else kind in _DISPENSABLE
    )


def _in_base_layer(unit: memoryview) -> bool:
    """Other layers hold a second view or transparency, and add no frames."""
    return not (unit[0] & 1 or unit[1] >> 3)
