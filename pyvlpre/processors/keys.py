"""All that a call depends on but its pixels, as a key under which to remember its trace."""

import enum
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Hashable
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from pyvlpre.errors import Unsupported

PLAIN = frozenset([bool, int, float, str, type(None)])
_SHARED = ("image_", "video_", "processing_", "utils.")  # transformers' modules that never draw
_WITHOUT_CHANCE = ("pyvlpre.", "torchvision.", "typing", *(f"transformers.{it}" for it in _SHARED))


def key_of(processor: Any, args: Any, options: dict[str, Any], leaves: dict[int, Any]) -> Hashable:
    """None unless all its values are of known kinds. `leaves` gets its pictures, by their ids."""

    def form(value: Any) -> Any:
        kind = type(value)
        if kind in PLAIN or isinstance(value, enum.Enum):
            return kind, value
        if kind in (list, tuple):
            if PLAIN.issuperset(kinds := tuple(map(type, value))):
                return kind, kinds, *value
            return kind, *map(form, value)
        if kind is dict or (kind.__name__ == "SizeDict" and is_dataclass(value)):
            items = value if kind is dict else vars(value)
            values = [it if type(it) in PLAIN else form(it) for it in items.values()]
            return kind, *items, *map(type, items.values()), *values
        twice = list(leaves).index(id(value)) if id(value) in leaves else None
        leaves[id(value)] = value
        if isinstance(value, Image.Image):
            return value.size, value.mode, "transparency" in value.info, twice
        if kind is np.ndarray:
            return value.shape, value.dtype, twice
        if kind is torch.Tensor:
            return value.shape, value.dtype, value.stride(), value.device, twice
        raise Unsupported

    try:
        given = form((vars(processor), args, options))
        return given, processor._pyvlpre_settings.dtype, _state_of_the_process(type(processor))
    except Unsupported:
        return None


def functions_of(*owners: Any) -> list[types.FunctionType]:
    members = itertools.chain.from_iterable([vars(it).values() for it in owners])
    return list(filter(types.FunctionType.__instancecheck__, members))


def _state_of_the_process(cls: type) -> Hashable:
    """A program may replace a method, or a function beside the class, between two calls."""
    code = functions_of(*cls.__mro__[:-1], sys.modules[cls.__module__])
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    is_serial = torch.get_num_threads() == 1  # with which it resamples floats in another way
    return tuple(code), torch.get_default_dtype(), torch.get_default_device(), autocast, is_serial


def may_draw(key: Any) -> bool:
    """Whether the call with that key might use random numbers. To read the generators' states
    before and after it would take a tenth of its time."""
    return _speaks_of_chance(key[-1][0])


@functools.lru_cache(maxsize=256)
def _speaks_of_chance(code: tuple[types.FunctionType, ...]) -> bool:
    modules = {inspect.unwrap(it).__globals__.get("__name__", "") for it in code}
    others = [it for it in modules if not it.startswith(_WITHOUT_CHANCE)]
    if not all(it.startswith("transformers.models.") for it in others):
        return True
    try:
        return any("rand" in inspect.getsource(sys.modules[it]) for it in others)
    except OSError:
        return True
