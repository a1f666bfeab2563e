"""A caller's seekable file, read only where it is needed, by any number of threads.

Note [Failed reads]
FFmpeg takes a failed read for the file's end, and would give a shorter video. So a failure is kept.
Reads then give nothing, and it is raised by `check` and whenever a reader is closed.
"""

import collections
import io
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO

from pyvlpre.errors import UnreadableError
from pyvlpre.media.urls import without_secrets
from pyvlpre.runtime.cancellation import Cancelled, abandonable

SMALL = 4 << 20  # a file of up to so many bytes is read whole
_LEAST_READ, _MOST_READ = 128 << 10, 4 << 20
_MOST_KEPT = 32 << 20
_DECOMPRESSORS = ("bz2", "compression", "gzip", "lzma", "zipfile")  # which seek by starting again
_READING_AHEAD = ("bytes", "none", "readahead")  # of fsspec's caches; we choose how far instead

_locks = weakref.WeakValueDictionary[int, Any]()  # by a file's id, since it may be given twice

RangeReader = Callable[[int, int], bytes]  # from a start to an end


class SharedFile:
    def __init__(self, name: str, length: int, fetch: RangeReader) -> None:
        self.length, self._name, self._fetch = length, name, fetch
        self._lock = threading.Lock()
        self._chunks = collections.OrderedDict[int, bytes]()  # by their starts, oldest first
        self._expected = collections.deque[tuple[int, int]](maxlen=256)
        self._failure = ""

    def check(self) -> None:
        if self._failure:
            raise UnreadableError(f"{self._name}: {self._failure}")

    def open(self) -> BinaryIO:
        self.check()
        return _Reader(_Cursor(self))

    def expect(self, start: int, end: int) -> None:
        """These bytes will be read in order, and those after them will not."""
        with self._lock:
            self._expected.appendleft((start, end))

    def chunk_at(self, position: int) -> tuple[int, bytes]:
        """Its start, and its bytes. There are none after a failure."""
        with self._lock:
            for start, chunk in self._chunks.items():
                if start <= position < start + len(chunk):
                    self._chunks.move_to_end(start)
                    return start, chunk
            if chunk := b"" if self._failure else self._read(position, self._end_for(position)):
                self._chunks[position] = chunk
            while sum(map(len, self._chunks.values())) > _MOST_KEPT:
                self._chunks.popitem(last=False)
            return position, chunk

    def _end_for(self, start: int) -> int:
        """Reads grow for as long as they follow each other."""
        before = (len(it) for at, it in self._chunks.items() if at + len(it) == start)
        usual = start + max(_LEAST_READ, 3 * next(before, 0))
        end = next((end for first, end in self._expected if first <= start < end), usual)
        return min(end, start + _MOST_READ, self.length, *(it for it in self._chunks if it > start))

    def _read(self, start: int, end: int) -> bytes:
        try:
            chunk = bytes(abandonable(lambda: self._fetch(start, end)))
            if len(chunk) != end - start:
                raise OSError(f"{len(chunk):,} bytes came in their place")
        except Cancelled:  # another call may still read the file
            return b""
        except Exception as error:
            cause = without_secrets(str(error) or repr(error))
            self._failure = f"cannot read bytes {start:,} to {end:,}: {cause}"
            return b""
        return chunk


class _Cursor(io.RawIOBase):
    def __init__(self, file: SharedFile) -> None:
        self.file, self._position = file, 0
        self._start, self._chunk = 0, b""  # which stays here even if other readers push it out

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := (0, self._position, self.file.length)[whence] + offset) < 0:
            raise OSError("a position must not be negative")
        self._position = position
        return position

    def readinto(self, target: Any) -> int:
        if self._position >= self.file.length:
            return 0
        if not 0 <= self._position - self._start < len(self._chunk):
            self._start, self._chunk = self.file.chunk_at(self._position)
        part = memoryview(self._chunk)[self._position - self._start :][: len(target)]
        target[: len(part)] = part
        self._position += len(part)
        return len(part)


class _Reader(io.BufferedReader):
    raw: _Cursor

    def __exit__(self, *_: object) -> None:
        self.close()
        self.raw.file.check()


def is_independent(file: Any) -> bool:
    """Whether it shares no position with another file object, as the members of an archive do."""
    return isinstance(getattr(file, "raw", file), io.FileIO) or bool(_ranges_of(file))


def _ranges_of(file: Any) -> RangeReader | None:
    cache = getattr(file, "cache", None)
    return getattr(cache, "fetcher", None) if getattr(cache, "name", "") in _READING_AHEAD else None


def shared(file: Any, name: str) -> SharedFile | None:
    """None if the file is better read whole. It keeps its position."""
    layers = file, getattr(getattr(file, "raw", None), "fileobj", None)  # as under a tar's member
    if isinstance(file, io.BytesIO | io.TextIOBase) or any(
        type(it).__module__.partition(".")[0] in _DECOMPRESSORS for it in layers
    ):
        return None

    lock = _locks.setdefault(id(file), threading.Lock())

    def by_seeking(start: int, end: int) -> bytes:
        with lock:
            position, data = file.tell(), bytearray()
            file.seek(start, os.SEEK_SET)
            while len(data) < end - start and (more := file.read(end - start - len(data))):
                data += more
            file.seek(position, os.SEEK_SET)
        return bytes(data)

    try:
        with lock:
            if not file.seekable():
                return None
            position, _, length = file.tell(), file.seek(0, os.SEEK_END), file.tell()
            file.seek(position, os.SEEK_SET)
        fetch = _ranges_of(file) or by_seeking
        is_worthwhile = length > SMALL and len(fetch(length - 1, length)) == 1
    except Exception:  # such as a server without ranges; reading it whole will work, or tell why
        return None
    return SharedFile(name, length, fetch) if is_worthwhile else None
