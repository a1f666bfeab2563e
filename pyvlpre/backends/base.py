"""What every back end offers."""

from collections.abc import Sequence
from typing import Protocol

import torch

from pyvlpre.pixels import Pixels
from pyvlpre.plan import Placement

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)

Work = Sequence[tuple[Placement, Pixels]]


class Backend(Protocol):
    name: str
    device: torch.device

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor: ...

    def run(self, work: Work, tensors: Sequence[torch.Tensor]) -> None:
        """Writes a ragged batch into contiguous tensors of one type."""
