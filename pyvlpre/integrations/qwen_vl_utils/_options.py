"""The options that stand beside an image or a video in a message."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from pyvlpre.errors import MediaError, finite_number

Element = Mapping[str, Any]


def number(element: Element, key: str, default: Any = None) -> Any:
    """It keeps its type, and may be infinite, which is a common way to lift a bound."""
    if (value := element.get(key)) is None:
        return default
    if value != float("inf"):
        finite_number(key, value)
    return value


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Among many images and videos, an error must say whose options are wrong."""
    try:
        yield
    except MediaError:
        raise
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    except (ValueError, ArithmeticError) as error:
        raise ValueError(f"{name}: {error}") from None
