"""A copy of somebody's function that calls a faster one, where nothing may be patched."""

import functools
import types
from collections.abc import Callable
from typing import Any


def calling_instead(function: Any, stock: Callable[..., Any], faster: Callable[..., Any]) -> Any:
    """`faster` is given `stock` first. None unless the function calls `stock`."""
    if not isinstance(function, types.FunctionType):
        return None
    scope, code = function.__globals__, function.__code__
    if not (names := [it for it in code.co_names if scope.get(it) is stock]):
        return None
    own = scope | dict.fromkeys(names, functools.partial(faster, stock))
    result = types.FunctionType(code, own, None, function.__defaults__, function.__closure__)
    result.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(result, function)
