"""Calls on many tiny pictures, each of which takes longer to trace than to compute."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from pyvlpre.runtime import randomness

_MANY = 128  # pictures, beside which a trial on one does not count
_FEW_VALUES = 1 << 15  # that one picture has, and that it is made into


def are_many(stock: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Only the stock code knows how large it makes them, so it is tried on the first."""
    images: Any = args[0] if args else options.get("images")
    if type(images) not in (list, tuple) or len(images) < _MANY:
        return False
    if any(_values(it) > _FEW_VALUES for it in images):
        return False
    others, drawn = {key: it for key, it in options.items() if key != "images"}, randomness.state()
    try:
        made = list(stock(images[:1], *args[1:], **others).values())
    except Exception:  # another argument may have an entry for each picture
        return False
    finally:
        randomness.rewind(drawn)
    firsts = [it[0] if type(it) is list and it else it for it in made]
    return sum(_values(it) for it in firsts if hasattr(it, "shape")) <= _FEW_VALUES


def _values(picture: Any) -> float:
    """Infinite for what has yet to be decoded."""
    if isinstance(picture, Image.Image):
        return math.inf if getattr(picture, "tile", None) else 3 * math.prod(picture.size)
    return math.prod(picture.shape) if isinstance(picture, np.ndarray | torch.Tensor) else math.inf
