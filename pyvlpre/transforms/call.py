"""The trace of one call of a pipeline.

Note [Borrowed pixels]
The pictures that a step is given are not copied, so what has been recorded must be computed before
anything can write to them. Code that is traced can reach them only through their stand-ins, which
see to that. Before any other code runs, everything is computed.
"""

import contextvars
from collections.abc import Sequence
from typing import Any

import torch

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import Unsupported
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.tracing.lazy import Buffer, Lazy, Trace
from pyvlpre.tracing.pieces import Piece, place_of
from pyvlpre.transforms.covers import covered


class Borrowed(Buffer):
    """The memory of a real tensor. It becomes that tensor, and is never computed."""

    def __init__(
        self, call: "PipelineTrace", meta: torch.Tensor, piece: Piece, origin: Any
    ) -> None:
        self._pieces, self.origin = (piece,), origin
        super().__init__(call, place_of(meta), meta.dtype, self._pieces)

    @property
    def pieces(self) -> Sequence[Piece]:
        return self._pieces

    @pieces.setter
    def pieces(self, pieces: Sequence[Piece]) -> None:
        if pieces is not self._pieces and self.real is None:
            raise Unsupported("it writes to its input")


class PipelineTrace(Trace):
    def __init__(self) -> None:
        self.recording = Recording(Runner(CpuBackend()))
        super().__init__(self.recording.midway)
        self.is_in_a_step = False
        self.has_pictures = False
        self.is_over = False

    def note(self, operation: str) -> None:
        """Of one that needs real pixels."""
        self.obstacles.append(operation)

    def settle(self) -> None:
        """Computes all that has been recorded. See Note [Borrowed pixels]."""
        pending = self.pending()
        if recorded := [it for it in pending if not isinstance(it, Borrowed)]:
            super().realise(recorded)
        for it in pending:
            if isinstance(it, Borrowed):
                it.become(it.origin)

    def realise(self, buffers: list[Buffer], obstacle: str = "", function: Any = None) -> None:
        """Handing pixels to numpy counts as an obstacle here, like any other function."""
        if any(isinstance(it, Borrowed) for it in buffers):
            self.note(obstacle)
            self.settle()
        else:
            super().realise(buffers, obstacle)

    def as_subclass(self, x: Lazy, cls: Any) -> Any:
        cover = covered(x, cls) if x.buffer.real is None else None
        return super().as_subclass(x, cls) if cover is None else cover


# `Image.new` is called by the steps' own code, which has no way to hand it the call.
current = contextvars.ContextVar[PipelineTrace | None]("transform", default=None)
