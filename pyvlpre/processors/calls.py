"""One call of a processor that computes with torch: its own code, run on lazy tensors."""

import contextlib
import contextvars
import copy
import math
import threading
import traceback
import weakref
from collections import OrderedDict, UserDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import cachetools
import torch

from pyvlpre.backends import nearest_backend
from pyvlpre.errors import Unsupported
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.pipeline.traced import Journal, Media, Recording, Sources, run_lowered
from pyvlpre.processors import randomness
from pyvlpre.processors.keys import functions_of, key_of
from pyvlpre.tracing.arithmetic import is_castable
from pyvlpre.tracing.lazy import Buffer, Exhausted, Lazy, Trace, needs_real_tensors
from pyvlpre.tracing.lowering import Lowered, lower
from pyvlpre.tracing.pieces import Root, View


class Manner(NamedTuple):
    """What pyvlpre's own callers ask of a processor, which its signature has no place for."""

    counts: bool = False  # shapes are wanted, and no pixels
    is_quiet: bool = False
    device: str | None = None
    dtype: torch.dtype | None = None  # of the pixels
    journal: Journal | None = None


_USUAL = Manner()
manner = contextvars.ContextVar("manner", default=_USUAL)
current: "contextvars.ContextVar[Call | None]" = contextvars.ContextVar("call", default=None)
is_inside = contextvars.ContextVar("inside", default=False)  # of an accelerated call

_LAST_STEP = "the conversion to arrays"  # which is no obstacle, since nothing follows it
_ON_TORCH = {"TorchvisionBackend", "BaseImageProcessorFast"}
_LONG_LOOP = "a loop over so many parts of a picture"
_COMPILED_CODE = "compiled code that is given the pixels"
_REMEMBERED = 32  # calls of one processor
_OPERATIONS = 400  # for each picture; a loop over hundreds of patches runs sooner than it is traced


@contextlib.contextmanager
def setting(variable: "contextvars.ContextVar[Any]", value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class _Trace(Trace):
    def realise(self, buffers: list[Buffer], obstacle: str) -> None:
        callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
        is_packing = obstacle.startswith(("__array__", "numpy")) and "convert_to_tensors" in callers
        super().realise(buffers, _LAST_STEP if is_packing else obstacle)


class Call(Recording):
    """Note [Inputs are values]
    transformers' own code leaves its inputs alone, so they are read when the call has returned.
    Other code may close or change an input once it has handed it over, and may expect that line to
    report a broken file. So there each input is decoded and copied where the stock code copies it.
    """

    tracer = _Trace

    def __init__(self, is_stock: bool, scans: bool, eager_for: str) -> None:
        super().__init__(manner.get().counts, manner.get().journal)
        may_restart = is_stock and not (eager_for or self.without_values)
        self.trace.allowance = 16 if may_restart else math.inf
        self.trace.is_exposed = not is_stock
        self.copies_inputs = not (is_stock or self.without_values)
        self.scans = scans  # a video's timestamps have proved wrong
        self.eager_for = eager_for  # the reason, if only the loading is native
        self.refusals: list[str] = []  # why some inputs got no stand-in
        self.is_repeatable = True
        self.device: torch.device | None = None  # of the first input
        self.inputs: dict[int, tuple[Any, Root, Callable[[Any], Media]]] = {}
        self.tables: dict[Hashable, Hashable] = {}  # of its normalisations, by their settings
        self.borrowed: list[Any] = []  # inputs that the code has been given as they are

    def stand_in(
        self, value: Any, open: Callable[[Any], Media], meta: torch.Tensor, axes: str
    ) -> Lazy:
        """An object that is given twice is opened once: two threads must not load one image."""
        self.device = self.device or (value.device if isinstance(value, torch.Tensor) else None)
        if self.copies_inputs:
            return self.lazy(self.add(open(value)), meta, axes)
        root = self.inputs[id(value)][1] if id(value) in self.inputs else self.add(open(value))
        self.inputs[id(value)] = value, root, open
        return self.lazy(root, meta, axes)

    def lazy(self, root: Root, meta: torch.Tensor, axes: str) -> Any:
        result = super().lazy(root, meta, axes)
        self.trace.allowance += _OPERATIONS * root.frames
        self.trace.pictures += root.frames
        if self.eager_for:
            self.trace.realise([result.buffer], self.eager_for)
        return result.unwrapped() if type(result) is Lazy else result


class _Slot(NamedTuple):
    tensor: int
    place: View


class _Traced(NamedTuple):
    """All that a later call with the same sizes and settings needs."""

    result: Any  # with slots for its lazy tensors
    lowered: Lowered
    inputs: list[tuple[int, Root, Callable[[Any], Media]]]  # by their numbers among the arguments
    device: torch.device | None


_memories: "weakref.WeakKeyDictionary[Any, cachetools.FIFOCache[Hashable, _Traced]]"
_memories, _lock = weakref.WeakKeyDictionary(), threading.Lock()
_with_compiled_code: "weakref.WeakSet[type]" = weakref.WeakSet()  # classes; see needs_real_tensors


def traced(
    processor: Any,
    stock: Callable[..., Any],
    device: str | None,
    args: Any,
    options: dict[str, Any],
) -> tuple[Any, list[str]]:
    """Returns the result, and whatever kept it from being wholly native."""
    if asked := options.get("device") or getattr(processor, "device", None):
        options = options | {"device": "cpu"}  # the values are those of the CPU, on any device
    if (target := asked or device) and torch.device(target).type not in ("cpu", "cuda"):
        raise Unsupported(f"there are no kernels for {torch.device(target).type}")
    leaves: dict[int, Any] = {}
    is_own = is_stock(processor)
    key = is_own and not manner.get().counts and key_of(processor, args, options, leaves)
    key = key and (key, manner.get().dtype)
    if key and (known := _memories.get(processor, {}).get(key)):  # type: ignore[call-overload]
        listed = list(leaves.values())
        media = Sources(manner.get().journal)
        media.update({root: open(listed[number]) for number, root, open in known.inputs})
        return _finished(known, media, target, copies=True)
    cls = type(processor)
    is_compiled = not is_own and (cls in _with_compiled_code or _names_dlpack(cls))
    scans, eager_for = False, _COMPILED_CODE * is_compiled
    drawn = randomness.state()
    while True:
        call = Call(is_own, scans, eager_for)
        try:
            return _first(call, processor, stock, target, args, options, key, leaves, drawn)
        except Exhausted:
            eager_for = _LONG_LOOP
        except Exception as error:  # transformers wraps errors in its conversion to arrays
            if needs_real_tensors(error) and not eager_for and not _is_used_up(args, options):
                _with_compiled_code.add(cls)
                eager_for = _COMPILED_CODE
                randomness.rewind(drawn)
            elif not scans and Misprediction in (type(error), type(error.__cause__)):
                scans, key = True, None
            else:
                raise


def _names_dlpack(cls: type) -> bool:
    """That spares the usual case a first try, whose effects could not all be undone."""
    return any("to_dlpack" in it.__code__.co_names for it in functions_of(*cls.__mro__))


def _is_used_up(args: Any, options: dict[str, Any]) -> bool:
    given = (*args, *options.values())
    return any(isinstance(it, Iterator) and not hasattr(it, "seek") for it in given)


def is_on_torch(cls: type) -> bool:
    return any(it.__name__ in _ON_TORCH for it in cls.__mro__)


def is_stock(processor: Any) -> bool:
    """Other people's code, in a subclass or set on the instance, might do anything."""
    is_of_transformers = processor._pyvlpre_original.__module__.startswith("transformers.models.")
    return is_of_transformers and not any(map(callable, vars(processor).values()))


def _first(
    call: Call,
    processor: Any,
    stock: Callable[..., Any],
    target: Any,
    args: Any,
    options: dict[str, Any],
    key: Hashable,
    leaves: dict[int, Any],
    drawn: bytes,
) -> tuple[Any, list[str]]:
    buffers, dtype = dict[Any, int](), manner.get().dtype
    with setting(current, call), contextlib.nullcontext() if call.eager_for else call.trace:
        result = stock(processor, *args, **options)

    def slot(value: Any) -> Any:
        value = value.unwrapped() if type(value) is Lazy else value
        if type(value) is not Lazy:
            return value
        if call.without_values and any(it.source for it in value.buffer.pieces):
            return torch.zeros((), dtype=value.dtype).expand(value.shape)
        if dtype and value.is_floating_point() and is_castable(value):
            value = (value if dtype.is_floating_point else value.clamp(0, 255).round()).to(dtype)
        return _Slot(buffers.setdefault(value.buffer, len(buffers)), value.place)

    result, numbers = _mapped(result, slot), {it: n for n, it in enumerate(leaves)}
    lowered = lower([it.contents for it in buffers])
    buffers.clear()
    obstacles = [f"it has no plan for {it}" for it in call.trace.obstacles if it != _LAST_STEP]
    if kept := call.trace.pending():  # in objects of the code's own; the inputs may change later
        call.trace.realise(kept, _LAST_STEP)
    if lowered.leftovers:
        obstacles.append("the kernels cannot write its layout or its type")
    if not call.media:
        obstacles.append("it does not load its inputs as transformers' own classes do")
    inputs = [(numbers.get(it, -1), *rest) for it, (_, *rest) in call.inputs.items()]
    known = _Traced(result, lowered, inputs, call.device)  # type: ignore[arg-type]
    # An array among the options has values that the key does not hold.
    is_described = call.inputs.keys() == leaves.keys() and len(inputs) == len(call.media)
    is_native = call.is_repeatable and not (call.refusals or obstacles or call.trace.obstacles)
    if is_kept := bool(key) and is_described and is_native and randomness.state() == drawn:
        with _lock:
            _memories.setdefault(processor, cachetools.FIFOCache(_REMEMBERED))[key] = known
    result, more = _finished(known, call.media, target, copies=is_kept)
    return result, call.refusals + obstacles + more  # decoding may have added a refusal


def _finished(known: _Traced, media: Sources, target: Any, copies: bool) -> tuple[Any, list[str]]:
    device = "cpu" if manner.get().counts else target or known.device or "cpu"
    backend, obstacle = nearest_backend(device)
    tensors = run_lowered(known.lowered, media, backend)
    if obstacle:
        tensors = [it.to(device) for it in tensors]
    media.journal.lowered, media.journal.tensors = known.lowered, tensors

    def made(value: Any) -> Any:
        if type(value) is _Slot:
            return tensors[value.tensor].as_strided(*value.place).detach()
        if not isinstance(value, torch.Tensor):
            return copy.deepcopy(value) if copies and type(value) is not int else value
        if _travels(value):
            return value.to(device if obstacle else backend.device, copy=copies)
        return value.clone() if copies else value

    return _mapped(known.result, made), [obstacle] * bool(obstacle)


def _travels(value: Any) -> bool:
    """Grids and sizes are read on the host. Pixels and their masks go where the model is."""
    is_on_host = isinstance(value, torch.Tensor) and value.is_cpu
    return is_on_host and value.ndim > 2 - value.is_floating_point()


def moved_to(device: str | None, result: Any) -> Any:
    return _mapped(result, lambda it: it.to(device) if _travels(it) else it) if device else result


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, UserDict):
        (result := copy.copy(value)).data = _mapped(value.data, change)
        return result
    if type(value) in (dict, OrderedDict):
        return type(value)([(key, _mapped(it, change)) for key, it in value.items()])
    if type(value) in (list, tuple):
        return type(value)([_mapped(it, change) for it in value])
    return change(value)
