"""An accelerated pipeline: a shallow copy whose class runs its steps under a trace."""

import collections
import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from PIL import Image

from pyvlpre.backends import nearest_backend
from pyvlpre.backends.sharing import for_outputs
from pyvlpre.errors import report_fallback
from pyvlpre.tracing.arithmetic import cast_if_it_stays_lazy
from pyvlpre.tracing.lazy import Buffer, Cover, Lazy
from pyvlpre.tracing.lowering import lower
from pyvlpre.transforms.call import PipelineTrace, current
from pyvlpre.transforms.covers import bare, tagged_classes
from pyvlpre.transforms.kinds import Kind, is_step_class, kind_of
from pyvlpre.transforms.race import Race
from pyvlpre.transforms.samples import mapped, real_if_computed
from pyvlpre.transforms.steps import run_step
from pyvlpre.transforms.swapping import with_class

_NO_PICTURES = "its input is neither a PIL image nor a uint8 tensor with three channels on the CPU"


class Wishes(NamedTuple):
    """The arguments of `accelerate`."""

    device: str | None = None
    strict: bool = False
    dtype: torch.dtype | None = None

    @property
    def changes_results(self) -> bool:
        return bool(self.device or self.dtype)


def is_transform(value: Any) -> bool:
    return any(map(is_step_class, type(value).__mro__))


def accelerated_transform(transform: Any, wishes: Wishes) -> Any:
    """It has a list of its own, of the same steps, and shares its attributes with a stock copy."""
    stock = copy.copy(getattr(transform, "_pyvlpre_stock", transform))
    for key, value in vars(stock).items():
        vars(stock)[key] = copy.copy(value) if isinstance(value, list | dict | set) else value
    result = with_class(stock, _subclass(type(stock), wishes))  # type: ignore[arg-type]
    object.__setattr__(result, "_pyvlpre_stock", stock)
    object.__setattr__(result, "_pyvlpre_races", collections.defaultdict(Race))
    return result


@functools.cache
def _subclass(original: Any, wishes: Wishes) -> Any:
    may_race = not wishes.strict and wishes.device in (None, "cpu")
    changes_results, traced = wishes.changes_results, tracer()

    def call(self: Any, /, *inputs: Any, **options: Any) -> Any:
        stock = self._pyvlpre_stock
        ours = functools.partial(traced, stock, wishes, inputs, options)
        if may_race:
            race = self._pyvlpre_races[scale_of(inputs)]
            result = race.run(ours, functools.partial(stock, *inputs, **options))
        else:
            result = ours()
        return mapped(functools.partial(_as_wished, wishes), result) if changes_results else result

    def new(_: type, /, *args: Any, **options: Any) -> Any:  # as for a slice of a Sequential
        return accelerated_transform(original(*args, **options), wishes)

    members = {
        "__slots__": ("_pyvlpre_stock", "_pyvlpre_races"),
        "__module__": original.__module__,
        "__call__": call,
        "__new__": new,
        "__reduce_ex__": lambda self, _: (accelerated_transform, (self._pyvlpre_stock, wishes)),
        "_pyvlpre_wishes": wishes,
    }
    return type(original)(original.__name__, (original,), members)


def scale_of(value: Any) -> int:
    """It goes up by one when a sample's pictures are twice as large."""
    if type(value) is tuple and len(value) == 1:
        value = value[0]
    if isinstance(value, Image.Image):
        width, height = value.size
        return (3 * width * height).bit_length()
    if isinstance(value, torch.Tensor):
        return value.shape.numel().bit_length()
    if type(value) in (list, tuple, dict):
        return max(map(scale_of, value.values() if type(value) is dict else value), default=0)
    return 0


@functools.cache
def tracer() -> Callable[..., Any]:
    """`_traced`, hidden from torch.compile. A decorator would import that compiler for everyone."""
    return torch.compiler.disable(_traced)  # type: ignore[no-untyped-call]


def _traced(stock: Any, wishes: Wishes, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if _is_watched():
        report_fallback(
            f"left this call to {type(stock).__name__}: torch is watching it", wishes.strict
        )
        return stock(*inputs, **options)
    token = current.set(call := PipelineTrace())
    try:
        result, more = _computed(call, run_step(stock, *inputs, **options), wishes)
    finally:
        current.reset(token)
        call.is_over = True
    obstacles = [f"it has no plan for {it}" for it in call.obstacles] + more
    if obstacles := obstacles or [_NO_PICTURES] * (not call.has_pictures):
        report_fallback(f"left steps to {type(stock).__name__}: {obstacles[0]}", wishes.strict)
    return result


def obstacle_to_tracing(container: Any) -> str:
    """For a caller that stands in the container's own method, which `tracer` would call again."""
    if current.get():
        return "it is a step of an accelerated pipeline"
    is_plain = kind_of(container) is Kind.CONTAINER and isinstance(
        container.transforms, list | tuple
    )
    return "" if is_plain and not _is_watched() else "torch is watching it, or it has been changed"


def _is_watched() -> bool:
    """`jit.trace`, `vmap` and global hooks must see torch's own operations."""
    hooks = (
        torch.nn.modules.module._global_forward_hooks,
        torch.nn.modules.module._global_forward_pre_hooks,
    )
    in_a_transform = torch._C._functorch.peek_interpreter_stack() is not None
    return torch.jit.is_tracing() or in_a_transform or any(hooks)  # type: ignore[attr-defined,no-untyped-call]


def _computed(call: PipelineTrace, result: Any, wishes: Wishes) -> tuple[Any, list[str]]:
    """Only here do the kernels write to another device, or to shared memory."""
    buffers: dict[Buffer, None] = {}

    def cast(value: Any) -> Any:
        if type(lazy := bare(value)) is not Lazy or lazy.buffer.real is not None:
            return value
        own = cast_if_it_stays_lazy(lazy, wishes.dtype) if wishes.dtype and lazy.ndim > 2 else lazy
        buffers[own.buffer] = None
        if own is lazy:
            return value
        return own.as_subclass(type(value)) if isinstance(value, Cover) else own

    result, obstacle = mapped(cast, result), ""
    if buffers:
        backend, obstacle = nearest_backend(wishes.device or "cpu")
        lowered = lower([it.contents for it in buffers])
        tensors = call.recording.run(lowered, for_outputs(backend))
        for buffer, tensor in zip(buffers, tensors, strict=True):
            buffer.become(tensor)
        if lowered.leftovers:
            obstacle = "the kernels cannot write its layout or its type"
    call.settle()
    return mapped(real_if_computed, result), [obstacle] * bool(obstacle)


def _as_wished(wishes: Wishes, value: Any) -> Any:
    """Masks and boxes keep their type."""
    if not isinstance(value, torch.Tensor):
        return value
    is_picture = type(value) in (torch.Tensor, *tagged_classes()) and value.ndim > 2
    dtype = wishes.dtype if is_picture and value.is_floating_point() else None
    return value.to(device=wishes.device, dtype=dtype)
