"""What every back end offers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from pyvlpre.media.pixels import Pixels
from pyvlpre.plan.stages import Plan

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)


class Stack(NamedTuple):
    """One picture, or several that share a plan."""

    plan: Plan
    pixels: Pixels
    offsets: Sequence[tuple[int, ...]]  # where each picture starts in each tensor, in elements


class Backend(Protocol):
    name: str
    reason: str  # why these kernels were chosen, for the log
    device: torch.device

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor: ...

    def constant(self, copies: dict[Any, Any], make: Callable[[], torch.Tensor]) -> torch.Tensor:
        """What `make` gives on the host, on the device, for reading. It may be kept in `copies`."""

    def run(self, work: Sequence[Stack], tensors: Sequence[torch.Tensor]) -> None:
        """Writes a ragged batch into contiguous tensors of one type."""
