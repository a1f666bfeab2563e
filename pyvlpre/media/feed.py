"""The bytes of a pipe, a stream or a growing file, as they come."""

import contextlib
import http.client
import io
import math
import os
import select
import socket
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any

from pyvlpre.errors import MediaError, SourceTypeError, UnreadableError
from pyvlpre.media.source import Source, as_source, name_of
from pyvlpre.media.urls import without_secrets
from pyvlpre.runtime import cancellation

_PAUSE = 0.02  # seconds between looks for more data, and for a stop
_MOST_OF_THE_START = 16 << 20
_BLOCKING_READ = 1024  # bytes, where a read may wait until it has all that was asked for


def is_live(value: Any, follow: bool) -> bool:
    """Otherwise it is all there, and can be read as any video."""
    if hasattr(value, "read"):
        return follow or not _can_seek(value)
    if not isinstance(path := as_source(value, "the video").content, str):
        return False
    with contextlib.suppress(OSError, ValueError):
        mode = os.stat(path).st_mode  # noqa: PTH116
        return follow if stat.S_ISREG(mode) else not stat.S_ISDIR(mode)
    return False


def _can_seek(file: Any) -> bool:
    with contextlib.suppress(Exception):  # a stream, such as a member of a tar, may raise anything
        return file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")
    return False


def _can_be_polled(file: Any) -> bool:
    """Only the system's own files are sure to hold back no data that `select` does not see. A
    socket with a timeout is left to raise it."""
    raw = getattr(file, "raw", file)
    connection = getattr(raw, "_sock", None)
    is_socket = type(connection) is socket.socket and not connection.gettimeout()
    return is_socket or isinstance(raw, io.FileIO)


class Feed:
    """For FFmpeg, so its reads keep their errors for `check`. See Note [Failed reads].

    It waits `patience` seconds for a file to grow. A pipe ends when its writer closes it.
    """

    def __init__(self, file: Any, name: str, patience: float) -> None:
        self.name, self.count, self._file = name, 0, file
        self._start: bytearray | None = bytearray()
        self._failure: Exception | None = None
        self.watch: Callable[[bytes], None] = lambda _: None  # it is shown all that is read
        if isinstance(file, io.TextIOBase):
            raise SourceTypeError(f"{name}: the file must be opened in binary mode")
        if getattr(file, "closed", False) is True:
            raise UnreadableError(f"{name}: the file is closed")
        self._descriptor = file.fileno() if _can_be_polled(file) else None
        mode = 0 if self._descriptor is None else os.fstat(self._descriptor).st_mode
        self._is_regular = stat.S_ISREG(mode)
        self._patience = patience if _can_seek(file) else 0
        self._has_ended = False

    def start(self, keeps: bool = True) -> Source:
        """What has been read so far. Unless it `keeps` that, it may not be asked for again."""
        source = Source(self.name, bytes(self._start or b""))
        self._start = self._start if keeps else None
        return source

    def check(self) -> None:
        if isinstance(self._failure, MediaError | cancellation.Cancelled):
            raise self._failure
        if self._failure:
            raise UnreadableError(f"{self.name}: {without_secrets(self._failure)}")

    def read(self, size: int) -> bytes:
        try:
            data = b"" if self._has_ended else self._next(size)
        except Exception as error:
            data, self._failure = b"", error
        self._has_ended, self.count = not data, self.count + len(data)
        if self._start is not None and len(self._start) < _MOST_OF_THE_START:
            self._start += data
        self.watch(data)
        return data

    def _next(self, size: int) -> bytes:
        deadline = time.monotonic() + self._patience
        while True:
            cancellation.check()
            if (data := self._available(size)) or (data == b"" and time.monotonic() >= deadline):
                return data
            if self._is_regular and os.fstat(self._file.fileno()).st_size < self._file.tell():
                raise UnreadableError(f"{self.name}: the file became shorter while it was followed")
            if data is not None or self._descriptor is None:  # or else the poll has waited
                time.sleep(_PAUSE)

    def _available(self, size: int) -> bytes | None:
        """None if nothing has come yet."""
        if self._descriptor is not None and not self._is_regular:
            waiting = select.poll()
            waiting.register(self._descriptor, select.POLLIN)
            if not waiting.poll(1000 * _PAUSE):
                return None
        if hasattr(self._file, "read1"):
            data = self._file.read1(size)
        else:
            is_prompt = isinstance(self._file, io.RawIOBase) or _can_seek(self._file)
            data = self._file.read(size if is_prompt else min(size, _BLOCKING_READ))
        if not data and isinstance(self._file, http.client.HTTPResponse) and self._file.length:
            raise ConnectionError(f"the connection closed {self._file.length:,} bytes early")
        return data if data is None else bytes(data)


@contextlib.contextmanager
def feed_of(value: Any, follow: bool, timeout: float | None) -> Iterator[Feed]:
    """For a source that `is_live`. A caller's file stays open."""
    patience = (timeout or math.inf) if follow else 0
    if hasattr(value, "read"):
        if _can_seek(value):
            value.seek(0)
        yield Feed(value, name_of(value, "the video"), patience)
        return
    source = as_source(value, "the video")
    with source.reporting():  # a named pipe would not open until it has a writer
        descriptor = os.open(source.stored, os.O_RDONLY | os.O_NONBLOCK)
    with io.FileIO(descriptor) as file:
        yield Feed(file, source.name, patience)
