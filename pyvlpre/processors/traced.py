"""The traced route: a processor's own torch code runs on lazy tensors, and then the kernels do."""

import contextlib
import copy
import functools
import math
import weakref
from collections import OrderedDict, UserDict
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map

from pyvlpre.backends import nearest_backend
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.backends.sharing import for_outputs
from pyvlpre.backends.tensors import cast_floats
from pyvlpre.errors import Unsupported
from pyvlpre.media.decoders import Media
from pyvlpre.media.video.retry import Recount, retrying
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.processors import in_part, tiny
from pyvlpre.processors.call import Call, Settings, current, is_stock
from pyvlpre.processors.keys import key_of, may_draw
from pyvlpre.runtime import logger, randomness
from pyvlpre.runtime.caches import Recent
from pyvlpre.runtime.garbage import collected_later
from pyvlpre.tracing.arithmetic import cast_if_it_stays_lazy
from pyvlpre.tracing.lazy import Buffer, Lazy, Trace
from pyvlpre.tracing.lowering import Lowered, lower
from pyvlpre.tracing.pieces import Place, Root
from pyvlpre.transforms.swapping import with_class


class _Slot(NamedTuple):
    tensor: int
    place: Place


class _Traced(NamedTuple):
    """All that a later call with the same sizes and settings needs."""

    result: Any  # with slots for its lazy tensors
    lowered: Lowered
    inputs: list[tuple[int, Root, Callable[[Any], Media]]]  # by their numbers among the arguments
    device: torch.device | None


_REMEMBERED = 32  # calls of one processor
_caches = weakref.WeakKeyDictionary[Any, Recent[_Traced]]()


def run(
    processor: Any, stock: Callable[..., Any], args: Any, options: dict[str, Any]
) -> tuple[Any, list[str]]:
    """Returns the result, and whatever kept it from being wholly native."""
    settings: Settings = processor._pyvlpre_settings
    if asked := options.get("device") or getattr(processor, "device", None):
        options = options | {"device": "cpu"}  # the values are those of the CPU, on any device
        settings = settings._replace(device=asked)
    if settings.device and (kind := torch.device(settings.device).type) not in ("cpu", "cuda"):
        raise Unsupported(f"there are no kernels for {kind}")
    runner = settings.runner or Runner(CpuBackend())

    is_known_code, owner = is_stock(processor), settings.origin or processor
    bound = functools.partial(stock, processor)
    may_choose = not (settings.strict or settings.counts or settings.runner or settings.device)
    if is_known_code and may_choose and tiny.are_many(bound, args, options):
        logger.debug("the stock code is quicker for so many tiny pictures")
        return stock(with_class(processor, processor._pyvlpre_original), *args, **options), []

    pictures: dict[int, Any] = {}
    key = is_known_code and not settings.counts and key_of(processor, args, options, pictures)
    if key and owner in _caches and (known := _caches[owner].get(key)):
        recording, listed = Recording(runner), list(pictures.values())
        recording.media = {root: open(listed[number]) for number, root, open in known.inputs}
        return _finished(known, recording, settings, copies=True)

    drawn = randomness.state() if not key or may_draw(key) else None

    def attempt(recount: Recount, only_loads: str) -> tuple[Any, list[str]]:
        call = _new_call(Recording(runner), settings, is_known_code, recount, only_loads)
        with collected_later() if is_known_code and not only_loads else contextlib.nullcontext():
            result = _trace(call, functools.partial(bound, *args, **options))
            result, lowered = _with_slots(result, call.trace, settings)
        if kept := call.trace.pending():  # by the code, whose inputs may change
            call.trace.realise(kept)

        numbers = {it: n for n, it in enumerate(pictures)}
        inputs = [(numbers.get(it, -1), root, open) for it, (_, root, open) in call.inputs.items()]
        traced = _Traced(result, lowered, inputs, call.device)
        obstacles = in_part.obstacles_of(call, lowered)
        if settings.survey and not obstacles:
            settings.survey.finish(call.recording.media)
        is_kept = bool(key) and not obstacles and _may_repeat(call, pictures, drawn)
        if is_kept:
            _caches.setdefault(owner, Recent(_REMEMBERED)).put(key, traced)
        result, more = _finished(traced, call.recording, settings, copies=is_kept)
        return result, call.refusals + obstacles + more  # decoding may have added a refusal

    restarting = functools.partial(in_part.restarting, processor, (*args, *options.values()), drawn)
    return retrying(lambda recount: restarting(functools.partial(attempt, recount)))


def _trace(call: Call, function: Callable[[], Any]) -> Any:
    token = current.set(call)
    try:
        with contextlib.nullcontext() if call.only_loads else call.trace:
            return function()
    finally:
        current.reset(token)


def _new_call(
    recording: Recording, settings: Settings, is_known_code: bool, recount: Recount, only_loads: str
) -> Call:
    trace = Trace(functools.partial(in_part.computed, recording, settings.counts))
    trace.allowance = 16 if is_known_code and not (only_loads or settings.counts) else math.inf
    trace.is_exposed = not is_known_code
    call = Call(recording, trace, not (is_known_code or settings.counts), recount)
    call.only_loads = only_loads
    return call


def _with_slots(result: Any, trace: Trace, settings: Settings) -> tuple[Any, Lowered]:
    """Takes the lazy tensors out of a result, and lowers them."""
    buffers: dict[Buffer, int] = {}

    def slot(value: Any) -> Any:
        value = value.unwrapped() if type(value) is Lazy else value
        if type(value) is not Lazy:
            trace.notice(value)
            return value
        if settings.counts and any(it.source for it in value.buffer.pieces):
            if settings.survey:
                settings.survey.see(value)
            return torch.zeros((), dtype=value.dtype).expand(value.shape)
        value = cast_if_it_stays_lazy(value, settings.dtype) if settings.dtype else value
        return _Slot(buffers.setdefault(value.buffer, len(buffers)), value.place)

    return _mapped(slot, result), lower([it.contents for it in buffers])


def _may_repeat(call: Call, pictures: dict[int, Any], drawn: randomness.State | None) -> bool:
    """An array among the options has values that the key does not hold."""
    has_no_other_inputs = len(call.inputs) == len(call.recording.media)
    is_described = has_no_other_inputs and call.inputs.keys() == pictures.keys()
    is_native = call.is_repeatable and not (call.refusals or call.trace.has_read_pixels)
    return is_described and is_native and (not drawn or randomness.state() == drawn)


def _finished(
    traced: _Traced, recording: Recording, settings: Settings, copies: bool
) -> tuple[Any, list[str]]:
    """Runs the kernels, and puts their tensors in the slots."""
    device = "cpu" if settings.counts else settings.device or traced.device or "cpu"
    backend, obstacle = nearest_backend(device)
    tensors = recording.run(traced.lowered, backend if settings.runner else for_outputs(backend))
    if obstacle:
        tensors = [it.to(device) for it in tensors]

    def made(value: Any) -> Any:
        if type(value) is _Slot:
            return tensors[value.tensor].as_strided(*value.place).detach()
        if not isinstance(value, torch.Tensor):
            return copy.deepcopy(value) if copies and type(value) is not int else value
        if _travels(value):
            return value.to(device if obstacle else backend.device, copy=copies)
        return value.clone() if copies else value

    return _mapped(made, traced.result), [obstacle] * bool(obstacle)


def _travels(value: Any) -> bool:
    """Grids and sizes are read on the host. Pixels and their masks go where the model is."""
    is_on_host = isinstance(value, torch.Tensor) and value.is_cpu
    return is_on_host and value.ndim > 2 - value.is_floating_point()


def moved_to(device: str | None, result: Any) -> Any:
    return _mapped(lambda it: it.to(device) if _travels(it) else it, result) if device else result


def cast_to(dtype: torch.dtype | None, processor: Any, result: Any) -> Any:
    """For the pixels that the kernels have not written in that type."""
    for key in result if dtype and isinstance(result, MutableMapping) else ():
        if "pixel_values" in key or key in getattr(processor, "model_input_names", ())[:1]:
            result[key] = _mapped(functools.partial(cast_floats, dtype), result[key])
    return result


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """torch does not know transformers' BatchFeature, and registering it would patch torch."""
    if isinstance(value, UserDict):
        result = copy.copy(value)
        result.data = {key: _mapped(change, it) for key, it in value.data.items()}
        return result
    if _is_leaf(value):
        return change(value)
    return tree_map(functools.partial(_mapped, change), value, is_leaf=_is_leaf)


def _is_leaf(value: Any) -> bool:
    """Other containers, such as a named tuple, may not be made again from their items."""
    return type(value) not in (dict, OrderedDict, list, tuple)
