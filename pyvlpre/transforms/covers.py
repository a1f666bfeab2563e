"""torchvision's `Image` and `Video` tensors, around lazy ones."""

import functools
import sys
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from pyvlpre.tracing.lazy import CPU, Cover, Lazy


def tagged_classes() -> tuple[type, ...]:
    tensors: Any = sys.modules.get("torchvision.tv_tensors")
    return (tensors.Image, tensors.Video) if tensors else ()


def covered(x: Lazy, cls: Any) -> Any:
    """None unless that is one of those classes."""
    if (cls := getattr(cls, "covers", cls)) not in tagged_classes():
        return None
    cover: Any = torch.Tensor._make_wrapper_subclass(  # type: ignore[attr-defined]
        cover_for(cls), *x.place, dtype=x.dtype, device=CPU
    )
    cover.lazy = x
    return cover


def bare(value: Any) -> Any:
    """What a cover holds. That is real if torchvision has given its class to a real result."""
    if not isinstance(value, Cover):
        return value
    if value.lazy is not None:
        return value.lazy
    with torch._C._DisableTorchDispatch():  # type: ignore[attr-defined]
        return torch.Tensor.as_subclass(value, torch.Tensor)  # type: ignore[arg-type]


def _call_on_bare(function: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(Cover, bare, (args, kwargs or {}))
    return function(*args, **kwargs)


@functools.cache
def cover_for(base: Any) -> Any:
    from torchvision.tv_tensors import _torch_function_helpers as rules

    class Covered(Cover, base):  # type: ignore[misc]
        covers = base
        shape = property(lambda self: bare(self).shape)
        ndim = property(lambda self: bare(self).ndim)
        dtype = property(lambda self: bare(self).dtype)
        device = CPU

        def as_subclass(self, cls: Any) -> Any:
            return bare(self).as_subclass(cls)

        @classmethod
        def __torch_function__(
            cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = _call_on_bare(function, args, kwargs)
            keeps = function in rules._FORCE_TORCHFUNCTION_SUBCLASS and isinstance(args[0], base)
            return base._wrap_output(result) if keeps or rules._must_return_subclass() else result

        @classmethod
        def __torch_dispatch__(
            cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return _call_on_bare(function, args, kwargs)

    Covered.__name__ = base.__name__  # for torchvision's messages
    return Covered
