"""The units and the picture order counts of H.264 and HEVC."""

from collections.abc import Callable

from pyvlpre.media.colour.signals import UNSPECIFIED
from pyvlpre.media.video.bitstream.base import Bits, expect

EPOCH = 1 << 32  # between the places of two IDR pictures, at which the counts start again
_SLICE_HEADER = 2048  # bytes that hold any usual one


def delimited(data: bytes | memoryview) -> list[memoryview]:
    """The units between start codes."""
    return [memoryview(unit) for unit in bytes(data).split(b"\0\0\1")[1:] if unit]


def prefixed(data: memoryview, length_size: int) -> list[memoryview]:
    """Units that each follow their length."""
    units, at, size = [], 0, len(data)
    while at < size:
        start = at + length_size
        at = start + int.from_bytes(data[at:start], "big")
        if at > start:
            units.append(data[start:at])
    expect(at == size)
    return units


def split(data: memoryview, length_size: int) -> list[memoryview]:
    """A packet's units. A stream that has start codes has a `length_size` of 0."""
    return prefixed(data, length_size) if length_size else delimited(data)


def shortened(data: memoryview, length_size: int, is_slice: Callable[[int], bool]) -> bytes:
    """The packet with only the beginning of each slice, which is known by its first byte."""
    units = [it[:_SLICE_HEADER] if is_slice(it[0]) else it for it in split(data, length_size)]
    return _joined(units, length_size)


def without(data: memoryview, length_size: int, is_unwanted: Callable[[int], bool]) -> bytes:
    """The packet without some units, which are known by their first bytes."""
    return _joined([it for it in split(data, length_size) if not is_unwanted(it[0])], length_size)


def _joined(units: list[memoryview], length_size: int) -> bytes:
    return b"".join(
        (len(it).to_bytes(length_size, "big") if length_size else b"\0\0\1") + it for it in units
    )


def listed(data: memoryview, at: int, count: int) -> tuple[list[memoryview], int]:
    """The parameter sets in an MP4 configuration record, and where they end."""
    units = []
    for _ in range(count):
        end = at + 2 + (data[at] << 8 | data[at + 1])
        units.append(data[at + 2 : end])
        at = end
    return units, at


def unescaped(data: memoryview) -> bytes:
    return data.tobytes().replace(b"\0\0\3", b"\0\0")


def fields(data: memoryview) -> Bits:
    return Bits(unescaped(data))


def is_passing(messages: memoryview) -> bool:
    """Whether an SEI unit holds just one message, of a kind that cannot change a later picture:
    timing, a checksum, or private data. FFmpeg does act on x264's, to repeat its old faults."""
    data = unescaped(messages).rstrip(b"\0")
    is_single = len(data) > 2 and len(data) == data[1] + 3
    return is_single and data[0] in (0, 1, 5, 132) and b"x264" not in data


def stated_colours(bits: Bits) -> tuple[bool, ...]:
    """Which of its range, primaries, transfer and matrix a sequence states. `bits` are at the flag
    for its usability information."""
    if not bits.take(1):
        return ()
    if bits.take(1) and bits.take(8) == 255:  # the pixels' shape, as a fraction
        bits.take(32)
    bits.take(bits.take(1))  # overscan
    if not bits.take(1):
        return ()
    is_described = bits.take(5) & 1
    return True, *(bits.take(8) != UNSPECIFIED for _ in range(3 * is_described))


def nearest_count(low_bits: int, width: int, previous: int) -> int:
    """The order count with these low bits that is nearest to the previous one."""
    modulus = 1 << width
    step = (low_bits - previous) % modulus
    return previous + (step if step <= modulus // 2 else step - modulus)
