"""Recent results, within a number of bytes."""

import threading
from collections.abc import Sequence

import cachetools

from pyvlpre.serving.media import Finished


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self.entries = cachetools.LRUCache[bytes, Sequence[Finished]](max_bytes, _size_of)
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Sequence[Finished] | None:
        with self._lock:
            return self.entries.get(key)

    def put(self, key: bytes, pieces: Sequence[Finished]) -> None:
        with self._lock:
            if _size_of(pieces) <= self.entries.maxsize:
                self.entries[key] = pieces


def _size_of(pieces: Sequence[Finished]) -> int:
    return sum(it.pixels.nbytes for it in pieces)
