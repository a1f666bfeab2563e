"""A copy of somebody's function that finds something else under a name, without a patch."""

import functools
import types
from collections.abc import Callable
from typing import Any


def with_globals(function: Any, scope: dict[str, Any], closure: Any = None) -> Any:
    cells = closure or function.__closure__
    result = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    result.__kwdefaults__, result.__module__ = function.__kwdefaults__, function.__module__
    return result


def with_other_global(function: Any, stock: Any, other: Any) -> Any:
    """None unless the function names `stock`."""
    if not isinstance(function, types.FunctionType):
        return None
    scope = function.__globals__
    if not (
        names := [it for it in function.__code__.co_names if it in scope and scope[it] is stock]
    ):
        return None
    result = with_globals(function, scope | dict.fromkeys(names, other))
    return functools.update_wrapper(result, function)


def calling_instead(function: Any, stock: Callable[..., Any], faster: Callable[..., Any]) -> Any:
    """`faster` is given `stock` first. None unless the function calls `stock`."""
    return with_other_global(function, stock, functools.partial(faster, stock))
