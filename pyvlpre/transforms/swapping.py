"""Copies of functions that find pyvlpre's versions of the few that have no hook.

`Image.new` has no stand-in among its arguments, and torchvision's `to_tensor` reads one through
numpy. Nothing may be patched, so the code that calls them runs with other globals.
"""

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

from pyvlpre.runtime.rebinding import with_globals
from pyvlpre.transforms import images, tensors
from pyvlpre.transforms.kinds import LIBRARIES, is_step_class, is_trusted

Swap = Callable[[Any], Any]

_ON_THE_WAY = (*LIBRARIES, "PIL.ImageOps")  # to those functions
_HOLDERS = ("PIL", "PIL.Image", "torchvision")  # modules that have such things
_READ_DIRECTLY = ("__builtins__", "__name__", "__package__", "__spec__", "__loader__", "__file__")
_routed = weakref.WeakKeyDictionary[Any, Any]()  # so that a step is the same each time it is named


def _kernel(stock: Any, functional: Any, *args: Any, **options: Any) -> Any:
    """torchvision's v2 looks its kernels up by function."""
    return in_a_library(stock(getattr(functional, "_original", functional), *args, **options))


_OURS: dict[tuple[str, str], Callable[..., Any]] = {
    ("PIL.Image", "new"): images.new,
    ("torchvision.transforms.functional", "to_tensor"): tensors.to_tensor,
    ("torchvision.transforms.functional", "pil_to_tensor"): tensors.pil_to_tensor,
    ("torchvision.transforms.v2.functional._utils", "_get_kernel"): _kernel,
}


class _Scope(dict[str, Any]):
    """It reads the real globals each time, since a program may change them."""

    def __init__(self, real: dict[str, Any], swap: Swap) -> None:
        super().__init__({it: real[it] for it in _READ_DIRECTLY if it in real})
        self._real, self._swap = real, swap

    def __missing__(self, name: str) -> Any:
        return self._swap(self._real[name])


class _Through:
    """A module whose attributes are swapped."""

    __slots__ = ("_module", "_swap")

    def __init__(self, module: Any, swap: Swap) -> None:
        self._module, self._swap = module, swap

    def __getattr__(self, name: str) -> Any:
        return self._swap(getattr(self._module, name))


@functools.cache
def _routed_class(original: Any, run_step: Callable[..., Any]) -> Any:
    """A subclass whose calls go through `run_step`, and which `isinstance` takes for its base."""
    check = {"__instancecheck__": lambda _, value: isinstance(value, original)}
    members = {
        "__call__": lambda self, *args, **options: run_step(unrouted(self), *args, **options)
    }
    metaclass = type("Routed", (type(original),), check)
    return metaclass(
        original.__name__,
        (original,),
        members | {"_pyvlpre_unrouted": original, "__module__": __name__},
    )


def with_class(step: Any, cls: Any) -> Any:
    """It shares the step's attributes."""
    object.__setattr__(result := object.__new__(cls), "__dict__", vars(step))
    return result


def unrouted(step: Any) -> Any:
    original = vars(type(step)).get("_pyvlpre_unrouted")
    return with_class(step, original) if original else step


def _copy(function: Any, swap: Swap, closure: Any) -> Any:
    result = with_globals(function, _Scope(function.__globals__, swap), closure)
    vars(result)["_original"] = function
    return result


@functools.lru_cache(maxsize=512)
def _library_function(function: Any) -> Any:
    if ours := _OURS.get((function.__module__, function.__name__)):
        return functools.update_wrapper(functools.partial(ours, function), function)
    if not str(function.__globals__.get("__name__")).startswith(_ON_THE_WAY):
        return function
    return _copy(function, in_a_library, function.__closure__)


def _is_followed(value: Any) -> bool:
    is_module = type(value) is types.ModuleType
    return is_module and (value.__name__.startswith(_ON_THE_WAY) or value.__name__ in _HOLDERS)


def in_a_library(value: Any) -> Any:
    """What a library's code gets when it names that value."""
    if type(value) is types.FunctionType:
        return _library_function(value)
    return _Through(value, in_a_library) if _is_followed(value) else value


def in_plain_code(run_step: Callable[..., Any], value: Any) -> Any:
    """What somebody's own code gets. The steps that it calls go through `run_step`."""
    swap = functools.partial(in_plain_code, run_step)
    if _is_followed(value):
        return _Through(value, swap)
    if isinstance(value, type) and is_step_class(value):
        return _routed_class(value, run_step)
    if is_step_class(type(value)):
        if value not in _routed:
            _routed[value] = with_class(value, _routed_class(type(value), run_step))  # type: ignore[arg-type]
        return _routed[value]
    if isinstance(value, functools.partial):
        return functools.partial(swap(value.func), *value.args, **value.keywords)
    if type(value) is not types.FunctionType or is_trusted(value):
        return in_a_library(value)
    cells = tuple(types.CellType(swap(it.cell_contents)) for it in value.__closure__ or ())
    return _copy(value, swap, cells)
