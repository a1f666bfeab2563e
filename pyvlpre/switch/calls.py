"""What every patch does with a call: it tries our code, and else leaves the call to the stock."""

import contextvars
import importlib
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from pyvlpre.switch import folder

T = TypeVar("T")

SMALL = "its pictures are small"
LEAST_PIXELS = 1 << 14  # in the largest of a call's pictures, for it to be worth our set-up

VERIFIES = bool(os.environ.get(folder.VERIFY_VARIABLE))
_tally = folder.Tally(place) if (place := os.environ.get(folder.VARIABLE)) else None
_inner_seconds = contextvars.ContextVar[list[float] | None]("inner", default=None)


def count(kind: str, reason: str, seconds: float = 0) -> None:
    """A call without a reason was native."""
    if _tally is not None:
        _tally.add(kind, reason, seconds)


def attempt(
    kind: str,
    ours: Callable[[], T],
    stock: Callable[[], T],
    *,
    subject: Any = None,
    is_pure: bool = True,
    draws: bool = False,
    reference: Callable[[], Any] | None = None,
) -> T:
    """`ours` raises `Unsupported` to leave the call to `stock`. If it is native only in part, it
    says so by the usual fallback warning, which is not shown.

    Args:
        subject: The call's inputs, among which a difference's file is looked for.
        is_pure: Trying has no effects, so after any error the stock code decides what happens.
        draws: The call may draw random numbers.
        reference: Gives the result to verify against, if `stock` cannot follow `ours`.
    """
    from pyvlpre import errors
    from pyvlpre.runtime import logger

    if VERIFIES:
        from pyvlpre.switch import verifying

        ours = verifying.checked(kind, ours, reference or stock, subject, draws)
    ours_to_catch = Exception if is_pure else (errors.Unsupported, errors.MediaError)
    reasons: list[str] = []
    inner: list[float] = []
    listening, timing = errors.fallbacks.set(reasons), _inner_seconds.set(inner)
    started = time.perf_counter()
    try:
        result = ours()
    except ours_to_catch as error:  # type: ignore[misc]
        logger.debug("%s: left to the stock code", kind, exc_info=True)
        count(kind, _reason_for(error))
    else:
        seconds = time.perf_counter() - started
        if isinstance(outer := timing.old_value, list):
            outer.append(seconds)
        count(kind, reasons[-1] if reasons else "", seconds - sum(inner))
        return result
    finally:
        errors.fallbacks.reset(listening)
        _inner_seconds.reset(timing)
    return stock()


def _reason_for(error: Exception) -> str:
    from pyvlpre.errors import MediaError, Unsupported

    if isinstance(error, MediaError):  # whose message is another for each file
        return "pyvlpre cannot read the file, or it is over a limit"
    return str(error) if isinstance(error, Unsupported) else f"it raised {type(error).__name__}"


def lack_of(module: str) -> str:
    """Imports that module of ours. Returns why it cannot, as when the interpreter is ending."""
    try:
        importlib.import_module(f"pyvlpre.{module}")
    except Exception as error:
        return f"pyvlpre cannot be imported: {error}"
    return ""


def on_copies(
    function: Callable[..., Any], /, *args: Any, **options: Any
) -> Callable[[], Any] | None:
    """When verifying, a reference that may be called twice, whatever becomes of the arguments."""
    if not VERIFIES:
        return None
    from pyvlpre.switch.verifying import copied

    copies = [(copied(args), copied(options)) for _ in range(2)]

    def call() -> Any:
        own_args, own_options = copies.pop()
        return function(*own_args, **own_options)

    return call
