"""What is done with arguments of a library's function that are not understood."""

import operator
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from pyvlpre.errors import Unsupported

UNUSUAL = "its arguments have an unusual form"


class refusals:
    """Goes around code that uses somebody's arguments, such as a call to torch with stand-ins for
    the pixels. If that refuses them, the real operation decides what happens."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, _: TracebackType | None) -> None:
        is_refusal = isinstance(error, RuntimeError | IndexError | TypeError | ValueError)
        if is_refusal and not isinstance(error, Unsupported):
            raise Unsupported(UNUSUAL) from error


def whole_numbers(values: Iterable[Any]) -> list[int]:
    with refusals():
        return [operator.index(it) for it in values]
