"""The folder through which a command's processes report to `pyvlpre exec`.

Each process keeps its counts in a mapped file, so they outlast a worker that is killed.
"""

import _thread
import collections
import contextlib
import mmap
import os
import struct
from typing import NamedTuple

VARIABLE, VERIFY_VARIABLE = "PYVLPRE_EXEC_FOLDER", "PYVLPRE_EXEC_VERIFY"
DIFFERENCE = "difference"  # the name of the file that describes one
DIFFERENCE_STATUS = 70
VARIES = "it was not compared, since its own results vary"

_ROW = struct.Struct("qd48s192s")
_NUMBERS = struct.Struct("qd")
_ROWS = 512
_SPARE_ROWS = 32  # for each kind's native calls and "other reasons"
_SUFFIX = ".counts"


class Count(NamedTuple):
    calls: int = 0
    seconds: float = 0


class Tally:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._lock = _thread.RLock()  # a finaliser may make a call in the middle of another
        self._memory: mmap.mmap | None = None
        self._offsets: dict[tuple[str, str], int] = {}

    def add(self, kind: str, reason: str, seconds: float) -> None:
        with self._lock:
            memory = self._memory = self._memory or self._new_memory()
            if (offset := self._offsets.get((kind, reason))) is None:
                offset = self._new_row(memory, kind, reason)
            calls, before = _NUMBERS.unpack_from(memory, offset)
            _NUMBERS.pack_into(memory, offset, calls + 1, before + seconds)

    def _new_row(self, memory: mmap.mmap, kind: str, reason: str) -> int:
        if reason and len(self._offsets) >= _ROWS - _SPARE_ROWS:
            reason = "other reasons"
        if (kind, reason) not in self._offsets:
            offset = self._offsets[kind, reason] = len(self._offsets) * _ROW.size
            _ROW.pack_into(memory, offset, 0, 0, kind.encode(), reason.encode(errors="replace"))
        return self._offsets[kind, reason]

    def _new_memory(self) -> mmap.mmap:
        """A process that outlives the command, or runs on another machine, finds no folder."""
        name = f"{self._folder}/{os.getpid()}-{os.urandom(4).hex()}{_SUFFIX}"
        with contextlib.suppress(OSError), open(name, "x+b") as file:  # noqa: PTH123
            file.write(bytes(_ROWS * _ROW.size))
            file.flush()
            return mmap.mmap(file.fileno(), 0)
        return mmap.mmap(-1, _ROWS * _ROW.size)


def totals(folder: str) -> tuple[dict[tuple[str, str], Count], int]:
    """By kind and reason. Also the number of processes that have counted something."""
    found = collections.defaultdict[tuple[str, str], Count](Count)
    names = [it for it in os.listdir(folder) if it.endswith(_SUFFIX)]  # noqa: PTH208
    for name in names:
        with open(f"{folder}/{name}", "rb") as file:  # noqa: PTH123
            data = file.read()
        for calls, seconds, *texts in _ROW.iter_unpack(data[: len(data) // _ROW.size * _ROW.size]):
            if calls:
                kind, reason = (it.rstrip(b"\0").decode(errors="ignore") for it in texts)
                before = found[kind, reason]
                found[kind, reason] = Count(before.calls + calls, before.seconds + seconds)
    return found, len(names)
