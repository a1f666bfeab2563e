"""Stopping work on other threads once nobody wants its results."""

import threading


class Cancelled(Exception):
    """Unwinds such work."""


class _Local(threading.local):
    signals: tuple[threading.Event, ...] = ()


_local = _Local()


def signals() -> tuple[threading.Event, ...]:
    """Those that this thread obeys, for passing on to threads that work for it."""
    return _local.signals


def obey(*events: threading.Event) -> None:
    _local.signals = events


def check() -> None:
    """Long loops call this between their steps."""
    for event in _local.signals:
        if event.is_set():
            raise Cancelled
