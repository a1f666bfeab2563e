"""Which steps may be given stand-ins. All others get real pixels."""

import builtins
import dis
import enum
import functools
import inspect
import math
import random
import re
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cachetools
import numpy as np
import torch

from pyvlpre.tracing.lazy import Cover, Lazy

# The modules that hold steps, by how their names begin.
LIBRARIES = ("torchvision.transforms", "timm.data", "open_clip.transform")
TABLES = ("_fill", "dtype")  # the attributes in which v2 looks up its input's class


class Kind(enum.Enum):
    """The first four list the names of the libraries' classes."""

    CONTAINER = "Compose Lambda RandomApply RandomChoice RandomOrder Sequential"
    GEOMETRY = (
        "FiveCrop Identity MaybeConvertMode RandomHorizontalFlip RandomResize RandomResizedCrop "
        "RandomResizedCropAndInterpolation RandomShortestSize RandomVerticalFlip RGB Resize "
        "ResizeKeepRatio ScaleJitter TenCrop ToPureTensor TrimBorder"
    )
    # These pad or leave Pillow, by functions that have no hook.
    SWAPPED = (
        "CenterCrop CenterCropOrPad MaybePILToTensor MaybeToTensor PILToTensor Pad RandomCrop "
        "RandomCropOrPad RandomPad RandomZoomOut ToImage ToTensor"
    )
    POINTWISE = "ConvertImageDtype Normalize ToDtype"
    PLAIN_CODE = "see _is_plain_code"
    OTHER = ""


_BY_NAME = {name: it for it in list(Kind)[:4] for name in it.value.split()}
_TRUSTED = ("PIL", "math", "numpy", "random", "torch", "torchvision")
_BUILTINS = (
    "ValueError abs all any bool dict divmod enumerate float int isinstance len list map max min "
    "range reversed round sorted str sum tuple zip"
)
_HARMLESS = {id(getattr(builtins, it)) for it in _BUILTINS.split()}
_CONSTANTS = (int, float, str, type(None), enum.Enum, np.number, torch.dtype, torch.device)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_ESCAPES = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME")
# Parts of the names of what would find no memory in a lazy tensor, or changes a tensor's shape.
_UNTRACEABLE = re.compile(
    "dlpack|compile|jit|ctypes|Parameter|vmap|(squeeze|transpose|resize|strided|swap.*|^t|^set)_$"
)
_OF_ANY_MODULE = frozenset(vars(torch.nn.Module()))
_FEW = 16  # values in a list or an array that is taken for a constant
_DEEPEST = 4  # calls, which also ends a recursion


def is_of_a_library(value: Any) -> bool:
    """For a class or a function."""
    return (getattr(value, "__module__", None) or "").startswith(LIBRARIES)


@cachetools.cached(weakref.WeakKeyDictionary(), lambda cls: cls)
def is_step_class(cls: Any) -> bool:
    if cls is torch.nn.Sequential or cls is torch.nn.Identity:
        return True
    return is_of_a_library(cls) and any("__call__" in vars(it) for it in cls.__mro__)


def is_trusted(value: Any) -> bool:
    """For a module, a class or a function."""
    name = getattr(value, "__name__", "")
    home = name if isinstance(value, types.ModuleType) else getattr(value, "__module__", None) or ""
    return home.partition(".")[0] in _TRUSTED and not _UNTRACEABLE.search(home + name)


def kind_of(step: Any, depth: int = 0) -> Kind:
    state = getattr(step, "__dict__", {})
    if state.get("_forward_hooks") or state.get("_forward_pre_hooks") or "forward" in state:
        return Kind.OTHER
    if is_step_class(type(step)):
        return _BY_NAME.get(type(step).__name__, Kind.OTHER)
    return Kind.PLAIN_CODE if _is_plain_code(step, depth) else Kind.OTHER


def entry_of(step: Any) -> Any:
    """The method that does the work of somebody's own class."""
    is_module = type(step).__call__ is torch.nn.Module.__call__
    return inspect.getattr_static(type(step), "forward" if is_module else "__call__")


def is_plain_data(leaf: Any) -> bool:
    """Any other object in a sample may bring code of its own, or share a picture's memory."""
    is_tensor = isinstance(leaf, torch.Tensor) and is_trusted(type(leaf))
    return is_tensor or isinstance(leaf, Lazy | Cover) or _is_constant(leaf)


def _is_plain_code(step: Any, depth: int = 0) -> bool:
    """Whether all that it names is a constant, a known library, or more such code. Then it can
    reach a picture only through its arguments, and can neither keep one nor tell its class."""
    if isinstance(step, functools.partial):
        given = (*step.args, *step.keywords.values())
        is_function = type(step.func) is types.FunctionType
        return is_function and all(map(_is_constant, given)) and _is_plain_code(step.func, depth)
    if isinstance(step, types.FunctionType | types.BuiltinFunctionType):
        return is_trusted(step) or _is_plain_function(step, depth)
    if not callable(step) or not _is_plain_function(entry := entry_of(step), depth):
        return False
    return all(map(_is_constant, _attributes_of(step, _reading(entry.__code__).attributes)))


def _attributes_of(step: Any, named: Iterable[str]) -> Iterator[Any]:
    """Its own, and those of its classes that have these names. No property is run for them."""
    own = getattr(step, "__dict__", {})
    yield from (it for name, it in own.items() if name not in _OF_ANY_MODULE)
    for table in ("_modules", "_buffers", "_parameters"):
        yield from own.get(table, {}).values()
    for cls in set(type(step).__mro__) - {object}:
        hooks = () if cls is torch.nn.Module else ("__getattr__", "__getattribute__")
        yield from (vars(cls)[it] for it in (*named, *hooks) if it in vars(cls))


def _is_plain_function(function: Any, depth: int) -> bool:
    if type(function) is not types.FunctionType or depth > _DEEPEST:
        return False
    if not (reading := _reading(function.__code__)).is_contained:
        return False
    scope = function.__globals__
    try:
        values = [scope[it] if it in scope else getattr(builtins, it) for it in reading.globals]
        values += [it.cell_contents for it in function.__closure__ or ()]
    except (AttributeError, ValueError):  # a name without a value, which it may never come to
        return False
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return all(map(_is_constant, defaults)) and all(_may_name(it, depth) for it in values)


def _may_name(value: Any, depth: int) -> bool:
    if id(value) in _HARMLESS or _is_constant(value):
        return True
    if is_step_class(type(value)):  # the code may take a container apart
        return all(_is_safe_alone(it, depth) for it in _steps_in(value))
    if isinstance(value, types.ModuleType | type | types.BuiltinFunctionType):
        return is_trusted(value)
    return type(value) is types.FunctionType and _is_plain_code(value, depth + 1)


def _steps_in(step: Any) -> list[Any]:
    if isinstance(step, torch.nn.Sequential):
        return list(step)
    return [step.lambd] if hasattr(step, "lambd") else list(getattr(step, "transforms", ()))


def _is_safe_alone(step: Any, depth: int) -> bool:
    """With stand-ins, and without our care for a table by class."""
    has_table = any(
        isinstance(getattr(step, it, None), dict) and len(getattr(step, it)) > 1 for it in TABLES
    )
    return (
        not has_table and kind_of(step, depth + 1) is not Kind.OTHER and _may_name(step, depth + 1)
    )


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    if type(value) is list:  # such as means or a size, and not a place to keep things
        return 1 < len(value) <= _FEW and all(isinstance(it, int | float) for it in value)
    if type(value) in (np.ndarray, torch.Tensor):
        return math.prod(value.shape) <= _FEW
    return isinstance(value, _CONSTANTS) or type(value) in _GENERATORS


class _Reading(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    is_contained: bool  # it sets no name outside itself, and is over when it returns


@functools.lru_cache(maxsize=256)
def _reading(code: types.CodeType) -> _Reading:
    steps = list(_instructions(code))
    names = frozenset(it.argval for it in steps if it.opname == "LOAD_GLOBAL")
    attributes = frozenset(it.argval for it in steps if it.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    escapes = any(
        it.opname in _ESCAPES or (it.opname == "STORE_DEREF" and it.argval in code.co_freevars)
        for it in steps
    )
    pries = any(it.startswith("_") or _UNTRACEABLE.search(it) for it in attributes)
    runs_later = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    return _Reading(names, attributes, not (escapes or pries or runs_later))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)
