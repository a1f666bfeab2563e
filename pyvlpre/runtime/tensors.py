"""Dealing with torch's objects without importing torch, which takes seconds."""

import functools
import sys
from typing import TYPE_CHECKING, Any, TypeGuard

from pyvlpre.errors import one_of

if TYPE_CHECKING:
    import torch

ITEMSIZES = {"float32": 4, "float16": 2, "bfloat16": 2, "uint8": 1}


def is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


@functools.cache
def dtype_name(dtype: "torch.dtype | str") -> str:
    return one_of("dtype", str(dtype).removeprefix("torch."), ITEMSIZES)


@functools.cache
def dtype_named(name: str) -> "torch.dtype":
    import torch  # estimates do without it

    return getattr(torch, name)


def as_array(tensor: "torch.Tensor") -> Any:
    """The same memory. numpy has no bfloat16, so it sees that as integers."""
    is_bfloat16 = tensor.dtype == dtype_named("bfloat16")
    return (tensor.view(dtype_named("int16")) if is_bfloat16 else tensor).numpy()
