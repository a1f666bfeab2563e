"""Importing the commands' modules."""

import contextlib
import importlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def exiting_at_once() -> Iterator[None]:
    """torch takes seconds to load, and a KeyboardInterrupt within it can end as any error."""
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def imported(name: str) -> Any:
    with exiting_at_once():
        return importlib.import_module(f"pyvlpre.cli.{name}")
