"""Stopping work on other threads once nobody wants its results."""

import threading


class Cancelled(Exception):
    """Unwinds such work."""


class Stop(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self.flag = bytearray(1)  # which native code can watch

    def set(self) -> None:
        super().set()
        self.flag[0] = 1


class _Local(threading.local):
    signals: tuple[Stop, ...] = ()


_local = _Local()


def signals() -> tuple[Stop, ...]:
    """Those that this thread obeys, for passing on to threads that work for it."""
    return _local.signals


def obey(*events: Stop) -> None:
    _local.signals = events


def check() -> None:
    """Long loops call this between their steps."""
    for event in _local.signals:
        if event.is_set():
            raise Cancelled
