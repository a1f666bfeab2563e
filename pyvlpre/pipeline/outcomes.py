"""A bad input's error as a value, for calls that go on past it."""

from collections.abc import Callable
from typing import TypeVar

from pyvlpre.errors import MediaError, one_of
from pyvlpre.pipeline.budget import BudgetError

T = TypeVar("T")


def reports_errors(on_error: str) -> bool:
    return one_of("on_error", on_error, ("raise", "report")) == "report"


def outcome(work: Callable[[], T], name: str) -> T | MediaError:
    """The error comes without its traceback, which would keep half-made tensors alive."""
    try:
        return work()
    except MediaError as error:
        return type(error)(*error.args)
    except BudgetError as error:
        return MediaError(f"{name}: {error}")
