"""A bounded cache that threads may share, for values that are put there by hand."""

import os
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

import cachetools

V = TypeVar("V")

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Recent(Generic[V]):
    def __init__(self, most: int) -> None:
        self.entries = cachetools.FIFOCache[Hashable, V](most)

    def get(self, key: Hashable) -> V | None:
        try:
            return self.entries[key]
        except KeyError:
            return None

    def put(self, key: Hashable, value: V) -> V:
        with _lock:
            self.entries[key] = value
        return value
