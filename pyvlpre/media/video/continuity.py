"""Following the parts of a Matroska or MP4 stream as its bytes pass, to notice lost ones."""

import collections
import struct
import sys
from collections.abc import Callable

from pyvlpre.media.video import matroska

_LONGEST_HEADER = 16


class Continuity:
    """It holds no more than a header. In streams of other formats it notices nothing."""

    def __init__(self) -> None:
        self._losses = collections.deque[int]()  # offsets
        self._count, self._next = 0, 0  # of bytes so far, and where the next header begins
        self._held = b""  # from there on
        self._step: Callable[[bytes], int] = self._choose_format
        self._is_in_frames = self._awaits_frames = False
        self._broken_at: int | None = None

    def add(self, data: bytes) -> None:
        """Empty data is the end."""
        self._held += data[max(0, self._next - self._count) :]
        self._count += len(data)
        held, start = self._held, self._next
        while self._count - self._next >= (_LONGEST_HEADER if data else 1):
            at = self._next - start
            self._next += self._step(held[at : at + _LONGEST_HEADER].ljust(_LONGEST_HEADER, b"\0"))
        self._held = held[self._next - start :]

    def lost_before(self, offset: int | None) -> bool:
        """Since the offset that was last asked about. None stands for the end."""
        losses, before = self._losses, len(self._losses)
        while losses and (offset is None or losses[0] < offset):
            losses.popleft()
        is_cut = self._awaits_frames or (self._is_in_frames and self._next > self._count)
        return len(losses) < before or (offset is None and is_cut)

    def _choose_format(self, header: bytes) -> int:
        if header.startswith(matroska.SIGNATURE):
            self._step = self._element
        elif header[4:8] in (b"ftyp", b"styp", b"moov"):
            self._step = self._box
        else:
            return sys.maxsize
        return 0

    def _box(self, header: bytes) -> int:
        size, name, large = struct.unpack(">I4sQ", header)
        size = large if size == 1 else size
        self._is_in_frames, self._awaits_frames = name == b"mdat" and size >= 8, name == b"moof"
        return size if size >= 8 else sys.maxsize  # a size of 0 means all the rest

    def _element(self, header: bytes) -> int:
        """After a break it goes on at the next cluster, as FFmpeg does."""
        if self._broken_at is not None:
            if not header.startswith(matroska.CLUSTER_ID):
                return 1
            self._losses.append(self._broken_at)
            self._broken_at = None
        step, self._is_in_frames = matroska.step(header, self._is_in_frames)
        if step is None and self._is_in_frames:
            self._broken_at, self._is_in_frames = self._next, False
        return step or 1
