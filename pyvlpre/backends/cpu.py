"""The CPU back end."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from pyvlpre import _cpu
from pyvlpre.backends.base import Stack
from pyvlpre.backends.tensors import HOST, as_one, empty
from pyvlpre.media.pixels import Apart, Pixels
from pyvlpre.plan import programs
from pyvlpre.runtime.threads import num_threads

_PIXELS_BETWEEN_SIGNALS = 1 << 27  # Python sees Ctrl-C only between native calls
_TENSORS = torch.Tensor, Apart
_MOST_PROGRAMS = 1024  # that are held at once


def on_host(pixels: Pixels, copies: dict[int, Any]) -> Pixels:
    """`copies` has the tensors that have been downloaded, since a stack's pictures share one."""
    if not isinstance(pixels.planes[0].memory, _TENSORS):
        return pixels
    for memory, *_ in pixels.planes:
        if id(memory) not in copies:
            copies[id(memory)] = as_one(memory).cpu().numpy()
    return pixels.moved(copies)


class CpuBackend:
    device = HOST

    def __init__(self) -> None:
        self.kernels, forced = programs.instruction_set(), os.environ.get("PYVLPRE_ISA")
        self.name = self.kernels.removesuffix("+vnni")
        self.reason = "as PYVLPRE_ISA says" if forced else "the fastest that this processor has"

    @functools.cached_property
    def _threads(self) -> int:
        return num_threads()

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return empty(shape, dtype)

    def constant(self, copies: dict[Any, Any], make: Callable[[], torch.Tensor]) -> torch.Tensor:
        return make()

    def run(self, work: Sequence[Stack], tensors: Sequence[torch.Tensor]) -> None:
        dtype, threads = tensors[0].dtype, self._threads
        copies: dict[int, Any] = {}
        for part in _parts(work, threads * _PIXELS_BETWEEN_SIGNALS):
            compiled = programs.compiled([it.plan for it in part], dtype, threads)
            items = [
                (program, on_host(it.pixels, copies), it.offsets)
                for program, it in zip(compiled, part, strict=True)
            ]
            _cpu.run(items, tensors, self.kernels, threads)


def _parts(work: Sequence[Stack], most_pixels: int) -> Iterator[Sequence[Stack]]:
    first = effort = 0
    for end, (plan, _, _) in enumerate(work, 1):
        effort += math.prod(plan.size) + sum([math.prod(it.size) for it in plan.stages])
        if effort > most_pixels or end - first == _MOST_PROGRAMS or end == len(work):
            yield work[first:end]
            first, effort = end, 0
