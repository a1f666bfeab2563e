"""What a handler does with arguments that it does not understand."""

import operator
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from pyvlpre.errors import Unsupported

UNUSUAL = "its arguments have an unusual form"


class refusals:
    """Goes around a call that hands the traced code's arguments to torch, with stand-ins for the
    pixels. If torch refuses those, the real operation decides what happens."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, _: TracebackType | None) -> None:
        is_torchs = isinstance(error, RuntimeError | IndexError | TypeError | ValueError)
        if is_torchs and not isinstance(error, Unsupported):
            raise Unsupported(UNUSUAL) from error


def whole_numbers(values: Iterable[Any]) -> list[int]:
    with refusals():
        return [operator.index(it) for it in values]
