"""Python's collector of cycles, which has nothing to find in a trace."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_pause = threading.Lock()


@contextlib.contextmanager
def collected_later() -> Iterator[None]:
    """For short work that makes many objects and then drops them all. The collector would take
    them for long-lived, and soon go through all of the process's objects, holding the GIL.

    Only one thread pauses it at a time, so that overlapping calls cannot keep it off.
    """
    if not (gc.isenabled() and _pause.acquire(blocking=False)):
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pause.locked():
        gc.enable()
        _pause.release()


os.register_at_fork(after_in_child=_resume)
