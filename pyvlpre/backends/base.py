"""What every back end offers, and what they share."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from pyvlpre.pixels import Pixels
from pyvlpre.plan import Placement, Table

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)

Work = Sequence[tuple[Placement, Pixels]]


class Backend(Protocol):
    name: str
    device: torch.device

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor: ...

    def run(self, work: Work, tensors: Sequence[torch.Tensor]) -> None:
        """Writes a ragged batch into contiguous tensors of one type."""


def table_bits(dtype: torch.dtype, table: Table) -> bytes | None:
    """Each entry, cast to `dtype`, in the low end of a 32-bit word."""
    if dtype == torch.uint8:
        return None
    if dtype == torch.float32:
        return table.data
    halves = torch.from_numpy(table.values.copy()).to(dtype).view(torch.int16).numpy()
    return halves.view(np.uint16).astype(np.uint32).tobytes()
