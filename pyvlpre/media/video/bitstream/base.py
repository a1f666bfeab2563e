"""What the codecs' header readers share."""

import array
from collections.abc import Hashable


class Irregular(Exception):
    """A packet may not be exactly one shown frame, or its place in the order is not known."""


# A header that is cut short, or that refers to a parameter set that is missing, raises the others.
UNREADABLE = (Irregular, IndexError, KeyError, ValueError)


def expect(condition: object, otherwise: str = "its packets are irregular") -> None:
    if not condition:
        raise Irregular(otherwise)


class Bits:
    """Reads fields from the front. Reading past the end raises ValueError."""

    __slots__ = ("_left", "_value")

    def __init__(self, data: bytes | memoryview) -> None:
        self._value, self._left = int.from_bytes(data, "big"), 8 * len(data)

    def take(self, count: int) -> int:
        self._left -= count
        field = self._value >> self._left
        self._value -= field << self._left
        return field

    def golomb(self) -> int:
        zeros = self._left - self._value.bit_length()
        return self.take(2 * zeros + 1) - 1


class Headers:
    """Is given a stream's packets in their stored order."""

    # Whether FFmpeg can leave out non-reference frames and still decode the others exactly.
    may_skip = False

    def __init__(self, extradata: bytes) -> None:
        self.order = array.array("q")  # by packet: sorts as the frames are shown
        self.dispensable: list[int] = []  # packets that leave nothing behind in a decoder
        self._sets: dict[Hashable, bytes] = {}  # the parameter sets in force
        self._carried: set[Hashable] = set()  # those in the current packet
        self._varying: set[Hashable] = set()
        self._lacking: dict[int, frozenset[Hashable]] = {}  # by keyframe: those it does not carry
        self._ways_of_tagging: set[Hashable] = set()
        self._read_extradata(extradata)
        self._varying.clear()

    def add(self, data: memoryview, flagged_as_key: bool) -> None:
        self._carried.clear()
        place, stands_alone = self._read(data)
        if stands_alone and flagged_as_key:
            self._lacking[len(self.order)] = frozenset(self._sets.keys() - self._carried)
        self.order.append(place)

    def keyframes(self) -> list[int]:
        """The packets at which a decoder can start, whatever it has decoded before. Each must
        bring any parameter set that is not the extradata's throughout."""
        return [
            number
            for number, lacking in self._lacking.items()
            if number == 0 or not lacking & self._varying
        ]

    @property
    def has_new_sets(self) -> bool:
        """Whether a packet has brought a parameter set that is not the extradata's."""
        return bool(self._varying)

    def without_pixels(self, data: memoryview) -> bytes | None:
        """The packet cut down to little more than its headers, if a decoder accepts that."""
        return None

    def without_messages(self, data: memoryview) -> bytes | None:
        """The packet without its SEI, if the codec has such."""
        return None

    def _read_extradata(self, extradata: bytes) -> None:
        pass

    def _read(self, data: memoryview) -> tuple[int, bool]:
        """The packet's place in the order, and whether no later frame refers to one before it."""
        raise NotImplementedError

    def _note_set(self, key: Hashable, content: bytes | memoryview) -> None:
        content = bytes(content).rstrip(b"\0")
        if self._sets.get(key) != content:
            expect(len(self._sets) < 512)  # no standard allows as many
            self._sets[key] = content
            self._varying.add(key)
        self._carried.add(key)

    def _note_tags(self, stated: Hashable) -> None:
        """FFmpeg fills in a missing colour tag from the last sequence that it has read, so the
        frames of a joined video would depend on where decoding began."""
        self._ways_of_tagging.add(stated)
        expect(len(self._ways_of_tagging) == 1, "only a part of it states its colours")
