"""Importing the commands' modules."""

import importlib
import os
import signal
import threading
from typing import Any


def imported(name: str) -> Any:
    """torch takes seconds to load, and a KeyboardInterrupt within it can end as any error."""
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        return importlib.import_module(f"pyvlpre.cli.{name}")
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    try:
        return importlib.import_module(f"pyvlpre.cli.{name}")
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
