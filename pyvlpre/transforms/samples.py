"""What passes from step to step: a picture, or containers with pictures, boxes and labels."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch.utils._pytree import tree_flatten, tree_unflatten

from pyvlpre.tracing.lazy import Cover, Lazy
from pyvlpre.transforms.covers import bare
from pyvlpre.transforms.images import StandIn

_PICTURES = Image.Image, torch.Tensor


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """A container stays the same object unless one of its leaves changes."""
    if type(value) is tuple:
        return tuple([mapped(change, it) for it in value])
    if isinstance(value, _PICTURES):
        return change(value)
    leaves, structure = tree_flatten(value)
    changed = [change(it) for it in leaves]
    is_same = all(old is new for old, new in zip(leaves, changed, strict=True))
    return value if is_same else tree_unflatten(changed, structure)


def real_if_computed(value: Any) -> Any:
    if type(value) is Lazy:
        return value.unwrapped()
    if isinstance(value, StandIn):
        value.take_pixels()
        return value if value.buffer else value.image
    if isinstance(value, Cover):
        inner = real_if_computed(bare(value))
        return value if type(inner) is Lazy else inner.as_subclass(value.covers)
    return value
