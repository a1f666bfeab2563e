"""A quick look at a call's inputs. See Note [A light switch]."""

import math
import sys
from typing import Any

from pyvlpre.switch import calls


def obstacle(inputs: Any) -> str:
    """Why a call with these pictures, which may lie in containers, is left to the stock code."""
    try:
        largest = _largest(inputs)
    except Exception:  # a dict may hold itself, and a tensor may have no shape
        return "its inputs are unusual"
    if math.isnan(largest):
        return "its pictures are on another device, or need gradients"
    return "" if largest >= calls.LEAST_PIXELS else calls.SMALL if largest else "it has no pictures"


def _largest(value: Any) -> float:
    """In pixels. NaN if one of them must be left alone."""
    if isinstance(value, _class("PIL.Image", "Image")):
        width, height = value.size
        return width * height
    if isinstance(value, list | tuple | dict):
        sizes = [_largest(it) for it in (value.values() if isinstance(value, dict) else value)]
        return math.nan if any(map(math.isnan, sizes)) else max(sizes, default=0)
    if isinstance(value, _class("torch", "Tensor")):
        return math.prod(value.shape) / 3 if value.is_cpu and not value.requires_grad else math.nan
    if isinstance(value, _class("numpy", "ndarray")):
        return value.size / 3
    return 0


def _class(module: str, name: str) -> Any:
    """Nothing can be of it until its module has been imported."""
    return getattr(sys.modules.get(module), name, ())


def is_compiling() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())
