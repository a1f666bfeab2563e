"""Blocking work as something to await, which stops when it is cancelled."""

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar, cast

from pyvlpre.runtime import cancellation

T = TypeVar("T")


async def awaited(work: Callable[[], T]) -> T:
    """A cancellation is passed on only once the work has let go of the caller's memory."""
    import asyncio  # whoever awaits has imported it, and others need not wait for that

    stopped, busy = cancellation.Stop(), threading.Event()

    def obediently() -> T | None:
        busy.set()
        cancellation.obey(stopped)
        try:
            cancellation.check()
            return work()
        except Exception:
            if stopped.is_set():
                return None  # nobody will look, and its traceback would keep the decoders alive
            raise
        finally:
            cancellation.obey()

    running = asyncio.get_running_loop().run_in_executor(None, obediently)
    try:
        return cast(T, await asyncio.shield(running))
    except asyncio.CancelledError:
        stopped.set()
        running.add_done_callback(lambda it: it.cancelled() or it.exception())  # nobody else asks
        while busy.is_set() and not running.done():
            with contextlib.suppress(asyncio.CancelledError):  # anyio cancels again and again
                await asyncio.wait([running])
        raise
