"""How an accelerated processor is to work, and the state of one of its traced calls."""

import contextvars
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from pyvlpre.media.decoders import Media
from pyvlpre.media.video.retry import Recount
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.processors.survey import Survey
from pyvlpre.tracing.lazy import Lazy, Trace
from pyvlpre.tracing.pieces import Root

_ON_TORCH = {"TorchvisionBackend", "BaseImageProcessorFast"}
_OPERATIONS = 400  # for each picture; a loop over hundreds of patches runs sooner than it is traced


class Settings(NamedTuple):
    """A processor's `_pyvlpre_settings`. Its class has the user's two, so that they are not saved.
    The others are for pyvlpre's own callers, who set them on a copy."""

    device: str | None = None
    strict: bool = False
    counts: bool = False  # shapes are wanted, and no pixels
    is_quiet: bool = False
    dtype: torch.dtype | None = None  # of the pixels
    runner: Runner | None = None
    survey: Survey | None = None  # while counting, is shown the lazy results
    is_switched: bool = False  # so it must fail wherever the stock code does
    origin: Any = None  # the processor that the copy was made of


def is_on_torch(cls: type) -> bool:
    return any(it.__name__ in _ON_TORCH for it in cls.__mro__)


def is_stock(processor: Any) -> bool:
    """Other people's code, in a subclass or set on the instance, might do anything."""
    is_of_transformers = processor._pyvlpre_original.__module__.startswith("transformers.models.")
    return is_of_transformers and not any(map(callable, vars(processor).values()))


class Call:
    """Note [Inputs are values]
    transformers' own code leaves its inputs alone, so they are read when the call has returned.
    Other code may close or change an input once it has handed it over, and may expect that line to
    report a broken file. So there each input is decoded and copied where the stock code copies it.
    """

    def __init__(self, recording: Recording, trace: Trace, copies: bool, recount: Recount) -> None:
        self.recording, self.trace, self.recount = recording, trace, recount
        self.copies_inputs = copies
        self.only_loads = ""  # the reason, if each input is to be real at once
        self.refusals: list[str] = []  # why some inputs got no stand-in
        self.is_repeatable = True
        self.device: torch.device | None = None  # of the first input
        self.inputs: dict[int, tuple[Any, Root, Callable[[Any], Media]]] = {}
        self.tables: dict[Hashable, Hashable] = {}  # of its normalisations, by their settings
        self.generic: dict[int, bool] = {}  # whether a processor's arithmetic is transformers' own
        self.borrowed: list[Any] = []  # inputs that the code has been given as they are

    def stand_in(
        self, value: Any, open: Callable[[Any], Media], meta: torch.Tensor, axes: str
    ) -> Lazy:
        """An object that is given twice is opened once: two threads must not load one image."""
        self.device = self.device or (value.device if isinstance(value, torch.Tensor) else None)
        known = self.inputs.get(id(value))
        root = known[1] if known else self.recording.add(open(value))
        if not self.copies_inputs:
            self.inputs[id(value)] = value, root, open
        return self.lazy(root, meta, axes)

    def lazy(self, root: Root, meta: torch.Tensor, axes: str) -> Any:
        result = self.trace.input(root, meta, axes)
        self.trace.allowance += _OPERATIONS * root.frames
        if self.only_loads:
            self.trace.realise([result.buffer], self.only_loads)
        return result.unwrapped() if type(result) is Lazy else result


# The hooks are called by the processor's own code, which has no way to hand them the call.
current = contextvars.ContextVar[Call | None]("call", default=None)
