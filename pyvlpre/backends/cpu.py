"""The CPU back end."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from pyvlpre import _cpu
from pyvlpre.backends.base import Stack
from pyvlpre.backends.tensors import HOST, empty
from pyvlpre.media.pixels import Pixels
from pyvlpre.plan import programs
from pyvlpre.runtime.threads import num_threads

_PIXELS_BETWEEN_SIGNALS = 1 << 27  # Python sees Ctrl-C only between native calls


def _on_host(pixels: Pixels, copies: dict[int, Any]) -> Pixels:
    """`copies` has the tensors that have been downloaded, since a stack's pictures share one."""
    if not isinstance(pixels.planes[0].memory, torch.Tensor):
        return pixels
    for plane in pixels.planes:
        if id(plane.memory) not in copies:
            copies[id(plane.memory)] = plane.memory.cpu().numpy()
    return pixels.moved(copies)


class CpuBackend:
    device = HOST

    def __init__(self) -> None:
        self.kernels, forced = programs.instruction_set(), os.environ.get("PYVLPRE_ISA")
        self.name = self.kernels.removesuffix("+vnni")
        self.reason = "as PYVLPRE_ISA says" if forced else "the fastest that this processor has"

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return empty(shape, dtype)

    def run(self, work: Sequence[Stack], tensors: Sequence[torch.Tensor]) -> None:
        dtype, threads = tensors[0].dtype, num_threads()
        items, effort, copies = [], 0, dict[int, Any]()
        for number, (plan, pixels, offsets) in enumerate(work, 1):
            program, cost = programs.compiled(plan, dtype)
            items.append((program, _on_host(pixels, copies), offsets))
            effort += cost
            if effort > threads * _PIXELS_BETWEEN_SIGNALS or number == len(work):
                _cpu.run(items, tensors, self.kernels, threads)
                items, effort = [], 0
