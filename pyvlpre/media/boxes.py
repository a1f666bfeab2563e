"""The boxes of which MP4, MOV, HEIC and AVIF files are made (ISO/IEC 14496-12)."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from pyvlpre.plan import Size
from pyvlpre.plan.stages import Box

_MOST_READ = 1 << 20


class Atom(NamedTuple):
    """A box, by its name in QuickTime. The offsets are those of its content."""

    file: BinaryIO
    name: bytes
    start: int
    end: int

    @staticmethod
    def whole(file: BinaryIO) -> "Atom":
        return Atom(file, b"", 0, file.seek(0, os.SEEK_END))

    def read(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(min(self.end - self.start, _MOST_READ))

    def children(self, skip: int = 0) -> Iterator["Atom"]:
        """Those after `skip` bytes of its own fields, up to where their chain breaks."""
        at = self.start + skip
        while at + 8 <= self.end:
            self.file.seek(at)
            size, name, large = struct.unpack(">I4sQ", self.file.read(16).ljust(16, b"\0"))
            head, size = (16, large) if size == 1 else (8, size or self.end - at)
            if not head <= size <= self.end - at:
                return
            yield Atom(self.file, name, at + head, at + size)
            at += size

    def find(self, *path: bytes, skip: int = 0) -> "Atom":
        """One without content if there is none."""
        missing = Atom(self.file, b"", 0, 0)
        found = next((it for it in self.children(skip) if it.name == path[0]), missing)
        return found.find(*path[1:]) if path[1:] else found


def clean_aperture(clap: bytes, size: Size) -> Box | None:
    """The part that a `clap` box says to show, unless that is all or makes no sense."""
    if len(clap) < 32:
        return None
    numbers = struct.unpack_from(">IIIIiIiI", clap)
    if not all(numbers[1::2]):
        return None
    width, height, across, down = (a / b for a, b in zip(numbers[::2], numbers[1::2], strict=True))
    left, top = int((size[0] - width) / 2 + across), int((size[1] - height) / 2 + down)
    return part_of(size, (left, top, round(width), round(height)))


def part_of(size: Size, region: Box) -> Box | None:
    """None unless it is a true part."""
    left, top, width, height = region
    fits = 0 <= left < left + width <= size[0] and 0 <= top < top + height <= size[1]
    return region if fits and (width, height) != size else None
