"""Weights, tables and masks that stay on a GPU from call to call."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_in_graphs: dict[int, Any] = {}  # by their ids. Nothing tells when a graph has gone


def for_stream(copies: dict[Any, T], device: torch.device, stream: Any, make: Callable[[], T]) -> T:
    """Each stream has its own, so that its order alone covers their upload, use and release.

    A graph cannot upload, so it takes any stream's. Its capture begins after all earlier work.
    """
    if not torch.cuda.is_current_stream_capturing():
        key = device, stream.cuda_stream
        return copies[key] if key in copies else copies.setdefault(key, make())
    for (owner, _), found in copies.copy().items():
        if owner == device:
            return _in_graphs.setdefault(id(found), found)
    raise RuntimeError(
        "to capture a call in a CUDA graph, make the same call outside it just before"
    )
