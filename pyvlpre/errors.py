"""The exceptions, and the checks of options that raise the ordinary ones."""

import contextlib
import contextvars
import inspect
import itertools
import logging
import math
import numbers
import os
import traceback
import warnings
from collections.abc import Collection, Iterator

from PIL import UnidentifiedImageError

_LIBRARIES = ("pyvlpre.", "transformers.", "torch._dynamo.")

# While it holds a list, fallbacks are put there and are not shown.
fallbacks = contextvars.ContextVar[list[str] | None]("fallbacks", default=None)


class MediaError(ValueError):
    """A source cannot be read. The message names the source and the cause."""


class LimitError(MediaError):
    """A source or its result is larger than a limit allows."""


class FallbackWarning(UserWarning):
    """A call was left to the code that pyvlpre replaces. The result is right, but no sooner."""


class Unsupported(ValueError):
    """Something cannot be done natively. The message says why."""


class UnfitSize(Unsupported):
    """The model's own code refuses a picture of this size."""

    def __init__(self, size: tuple[int, int], reason: str) -> None:
        super().__init__(f"the model cannot take {size[0]}x{size[1]} pixels: {reason}")
        self.size = size


class UnfitError(MediaError, Unsupported):
    """The model's own code refuses a source of this size, which the message names."""


class DamageError(MediaError):
    """Part of a video cannot be decoded. It takes the name, and where and why."""

    def __str__(self) -> str:
        name, where_and_why = self.args
        return f"{name}: the video is damaged {where_and_why}; on_damage='skip' reads the rest"

    def without_advice(self) -> MediaError:
        """For callers that have no such option."""
        return MediaError("{}: the video is damaged {}".format(*self.args))


class UnreadableError(MediaError, OSError):
    """Caught by handlers written for either base class, as are those below."""


class UnknownImageError(UnreadableError, UnidentifiedImageError):
    pass


class SourceTypeError(MediaError, TypeError):
    pass


class MissingFileError(UnreadableError, FileNotFoundError):
    pass


class FrameIndexError(MediaError, IndexError):
    pass


def _is_collected(message: str) -> bool:
    if (collected := fallbacks.get()) is not None:
        collected.append(message)
    return collected is not None


def log_fallback(message: str, level: int = logging.WARNING) -> None:
    """For a server, which is to show each one."""
    if not _is_collected(message):
        logging.getLogger("pyvlpre").log(level, "pyvlpre %s", message)


def warn_of_fallback(message: str) -> None:
    """At the line of the user's that made the call."""
    if _is_collected(message):
        return
    frames = traceback.walk_stack(inspect.currentframe())
    homes = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    inner = itertools.takewhile(lambda it: it.startswith(_LIBRARIES), homes)
    warnings.warn(f"pyvlpre {message}", FallbackWarning, stacklevel=1 + len(list(inner)))


def report_fallback(message: str, strict: bool, is_quiet: bool = False) -> None:
    logging.getLogger("pyvlpre").debug("%s", message)
    if strict:
        raise FallbackWarning(f"pyvlpre {message}")
    if not is_quiet:
        warn_of_fallback(message)


@contextlib.contextmanager
def writing(path: object, *others: type[Exception]) -> Iterator[None]:
    """Names the file in the system's errors, such as a full disk, and in the `others`."""
    caught: tuple[type[Exception], ...] = (OSError, *others)
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or error
        named = OSError(f"cannot write {path}: {cause}")
        named.errno = getattr(error, "errno", None)
        raise named from error


def int_from(least: int, name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def positive_int(name: str, value: object) -> int:
    return int_from(1, name, value)


def finite_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def environment_int(name: str, least: int) -> int | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not text.isdecimal() or int(text) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {text!r}")
    return int(text)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
