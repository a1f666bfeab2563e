"""`--verify`: each native call is made again by the stock code, and the results are compared."""

import contextlib
import copy
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from PIL import Image

from pyvlpre.errors import warn_of_fallback
from pyvlpre.media.image import internals
from pyvlpre.media.urls import public_name
from pyvlpre.switch import folder
from pyvlpre.switch.differences import difference
from pyvlpre.switch.patches import switched_off

T = TypeVar("T")

_latest = threading.local()  # its `file` is the last that a call of this thread has named
_drawing = threading.RLock()  # the generators are shared by all threads
os.register_at_fork(after_in_child=_drawing._at_fork_reinit)  # type: ignore[attr-defined]


def checked(
    kind: str, ours: Callable[[], T], stock: Callable[[], Any], subject: Any, draws: bool
) -> Callable[[], T]:
    def call() -> T:
        if draws:
            return _with_the_same_numbers(kind, ours, stock, subject)
        result = ours()
        report(kind, difference(result, _outcome(stock)), subject)
        return result

    return call


def _outcome(stock: Callable[[], Any]) -> Any:
    with switched_off():
        try:
            return stock()
        except Exception as error:
            return error


def _with_the_same_numbers(
    kind: str, ours: Callable[[], T], stock: Callable[[], Any], subject: Any
) -> T:
    from pyvlpre.runtime import randomness

    def replayed(call: Callable[[], Any]) -> tuple[Any, Any]:
        randomness.rewind(before)
        return call(), randomness.state()

    with _drawing:
        before, reference = randomness.state(), functools.partial(_outcome, stock)
        (result, our_state), (expected, state) = replayed(ours), replayed(reference)
        found = difference(result, expected)
        found = found or ("it has drawn other random numbers" if our_state != state else None)
        if found and difference(replayed(reference)[0], expected):
            warn_of_fallback(folder.VARIES)
            found = None
        report(kind, found, subject)
    return result


def report(kind: str, found: str | None, subject: Any) -> None:
    """It does not return if a difference has been found."""
    if files := _files_among(subject):
        _latest.file = files[-1]
    if found:
        _stop(f"{kind} differs from the stock code {_place(files)}: {found}")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):
        for it in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(it)
    else:
        yield value


def _files_among(subject: Any) -> list[str]:
    names = (getattr(it, "filename", it) for it in _leaves(subject))
    texts = (os.fspath(it) for it in names if isinstance(it, str | os.PathLike))
    return [it for it in texts if "://" in it[:16] or os.path.isfile(it)]  # noqa: PTH113


def _place(files: list[str]) -> str:
    if files:
        return f"for {', '.join(map(public_name, dict.fromkeys(files)))}"
    latest = getattr(_latest, "file", None)
    return "for data in memory" + (f" (the last file was {public_name(latest)})" if latest else "")


def _stop(message: str) -> NoReturn:
    """An exception would not do, since many programs skip a sample that raises one."""
    import traceback

    frames = [it for it in traceback.extract_stack() if "pyvlpre/switch/" not in it.filename]
    text = f"{''.join(traceback.format_list(frames))}pyvlpre: {message}\n"
    try:
        place = Path(os.environ[folder.VARIABLE])
        (draft := place / str(os.getpid())).write_text(text, errors="replace")
        draft.replace(place / folder.DIFFERENCE)
    except (KeyError, OSError):  # `pyvlpre exec` is out of reach
        sys.stderr.write(text)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(folder.DIFFERENCE_STATUS)


def copied(value: Any) -> Any:
    """What cannot be copied is shared."""
    images = [it for it in _leaves(value) if isinstance(it, Image.Image)]
    try:
        return copy.deepcopy(value, {id(it): internals.duplicate(it) for it in images})
    except Exception:  # each kind of object refuses in its own way
        return tuple(map(copied, value)) if type(value) is tuple else value
