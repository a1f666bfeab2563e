"""Stopping work on other threads once nobody wants its results."""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")

_PAUSE = 0.05  # seconds between looks for a stop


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


def abandonable(work: Callable[[], T]) -> T:
    """For work that may block, such as a read from a server. After a stop it ends on its own."""
    if not _local.signals:
        return work()
    check()
    outcome: futures.Future[T] = futures.Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, name="pyvlpre-read", daemon=True).start()
    while not futures.wait([outcome], _PAUSE).done:
        check()
    return outcome.result()
