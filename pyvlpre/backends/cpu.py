"""The CPU back end."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.backends import memory
from pyvlpre.backends.base import Work, table_bits
from pyvlpre.errors import one_of
from pyvlpre.plan import Plan
from pyvlpre.threads import num_threads

_INSTRUCTION_SETS = _cpu.instruction_sets()


@functools.lru_cache(maxsize=128)
def _program(plan: Plan, dtype: torch.dtype) -> _cpu.Program:
    return _cpu.Program(plan, dtype.itemsize, functools.partial(table_bits, dtype))


def _as_array(tensor: torch.Tensor) -> NDArray[Any]:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


class CpuBackend:
    device = torch.device("cpu")

    def __init__(self) -> None:
        chosen = os.environ.get("PYVLPRE_ISA") or _INSTRUCTION_SETS[0]
        self.name = one_of("PYVLPRE_ISA", chosen, _INSTRUCTION_SETS)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return memory.empty(shape, dtype)

    def run(self, work: Work, tensors: Sequence[torch.Tensor]) -> None:
        dtype = tensors[0].dtype
        items = [(_program(plan, dtype), pixels, offsets) for (plan, offsets), pixels in work]
        _cpu.run(items, [_as_array(tensor) for tensor in tensors], self.name, num_threads())
