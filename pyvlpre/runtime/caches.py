"""A bounded cache that threads may share, for values that are put there by hand."""

import collections
import os
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

V = TypeVar("V")

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Recent(Generic[V]):
    """The oldest goes first. Looking is as quick as in a dict, since traces do much of it."""

    def __init__(self, most: int) -> None:
        self._entries, self._most = collections.OrderedDict[Hashable, V](), most
        self.get: Callable[[Hashable], V | None] = self._entries.get

    def put(self, key: Hashable, value: V) -> V:
        with _lock:
            self._entries[key] = value
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)
        return value
