"""Recent results, within a number of bytes."""

import threading
from collections.abc import Sequence

import cachetools

from pyvlpre.serving.media import Piece


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self.entries = cachetools.LRUCache[bytes, Sequence[Piece]](max_bytes, _size_of)
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Sequence[Piece] | None:
        with self._lock:
            return self.entries.get(key)

    def put(self, key: bytes, pieces: Sequence[Piece]) -> None:
        with self._lock:
            if _size_of(pieces) <= self.entries.maxsize:
                self.entries[key] = pieces


def _size_of(pieces: Sequence[Piece]) -> int:
    return sum(it.pixels.nbytes for it in pieces)
