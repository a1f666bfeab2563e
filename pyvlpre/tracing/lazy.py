"""The lazy tensor, and the trace that it belongs to."""

import collections
import contextlib
import inspect
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from pyvlpre.errors import Unsupported
from pyvlpre.plan.refusals import UNUSUAL
from pyvlpre.runtime.caches import Recent
from pyvlpre.tracing.pictures import as_one, piece_of
from pyvlpre.tracing.pieces import Chain, Contents, Piece, Place, Root, place_of

F = TypeVar("F", bound=Callable[..., Any])

CPU = torch.device("cpu")
HANDLERS: dict[Any, Callable[..., Any]] = {}  # by torch's function
FACTORIES: set[Any] = set()  # those that are handled even without a lazy argument

_wrapper: Any = torch.Tensor._make_wrapper_subclass
_MOST_RENDERINGS = 4
_LONG_RUN = 64  # of one operation, a picture. It foretells as many of each later one, so costs more
_WORTH_TRACING = 1 << 16  # values, which take longer to compute than an operation does to record
_SEQUENCES = (list, tuple)
_INDICES = frozenset([int, type(None), type(...)])
_OWN = ("buffer", "shadow", "place")  # a lazy tensor's attributes
# These never return a view of their first argument.
_COPYING = {torch.stack, torch.cat, torch.flip, torch.Tensor.flip, torch.Tensor.clone}
_COPYING |= {functional.interpolate, functional.pad}
_TO_ARRAYS = {torch.Tensor.__array__, torch.Tensor.numpy}


class Exhausted(BaseException):
    """A trace has taken all the operations that it was allowed. No traced code may catch that."""


class _Compiling(RuntimeError):
    pass


@torch._disable_dynamo  # type: ignore[attr-defined]
def _refuse_the_compiler() -> None:
    raise _Compiling("torch.compile cannot take pyvlpre's lazy tensors")


def needs_real_tensors(error: BaseException) -> bool:
    """Whether a lazy tensor has reached `torch.compile`, or native code that asks for the address
    of its values, such as `to_dlpack`. torch has no hook there, so the error is all that comes."""
    lacks_memory = isinstance(error, RuntimeError) and "Cannot access data pointer" in str(error)
    return lacks_memory or isinstance(error, _Compiling)


class Buffer:
    """The memory that a lazy tensor shares with its views. Once it is real, they all are."""

    __slots__ = (
        "__weakref__",
        "dtype",
        "may_be_padded",
        "pieces",
        "place",
        "real",
        "trace",
        "views",
    )

    def __init__(
        self, trace: "Trace", place: Place, dtype: torch.dtype, pieces: Sequence[Piece]
    ) -> None:
        self.trace, self.pieces, self.dtype = trace, pieces, dtype
        self.real: torch.Tensor | None = None
        self.may_be_padded, self.place = False, place
        self.views: list[weakref.ref[Lazy]] = []  # if the trace is exposed
        trace.buffers.append(weakref.ref(self))

    def read(self) -> Sequence[Piece]:
        """A picture that has been padded goes on a canvas, which keeps it in one piece."""
        if self.may_be_padded and self.dtype == torch.uint8 and self.place.is_contiguous:
            *outer, channels, height, width = (1, 1, 1, *self.place.shape)
            if channels == 3 and (one := as_one(self.pieces, (math.prod(outer), 3, height, width))):
                self.pieces = [one]
        self.may_be_padded = False
        return self.pieces

    @property
    def length(self) -> int:
        return math.prod(self.place.shape)

    @property
    def contents(self) -> Contents:
        return Contents(self.read(), self.length, self.dtype)

    def become(self, real: torch.Tensor) -> None:
        """Its views turn into plain tensors, unless compiled code holds them."""
        self.real, self.pieces = real, ()
        views = [it for ref in self.views if (it := ref()) is not None]
        self.views.clear()
        for view in views:
            with contextlib.suppress(RuntimeError), torch._C.DisableTorchFunction():
                plain = real.as_strided(*view.place).detach()
                vars(plain).update({key: it for key, it in vars(view).items() if key not in _OWN})
                torch.utils.swap_tensors(view, plain)  # type: ignore[no-untyped-call]


_views = Recent[tuple[torch.Tensor, Place]](4096)


def _plain(values: Any) -> Hashable:
    """Raises Unsupported unless they are only numbers and slices of numbers."""
    forms = []
    for it in values:
        if (kind := type(it)) is slice:
            it = start, stop, step = it.start, it.stop, it.step
            if not (type(start) in _INDICES and type(stop) in _INDICES and type(step) in _INDICES):
                raise Unsupported
        elif kind not in _INDICES:
            if kind not in (tuple, list, torch.Size):
                raise Unsupported
            it = kind, _plain(it)
        forms.append(it)
    return tuple(forms)


def _remembering(function: Any) -> Any:
    """Most operations only take a view, and after a resize the same one in every call."""

    def method(self: "Lazy", *args: Any, **kwargs: Any) -> Any:
        buffer, key = self.buffer, None
        if buffer.real is None and not kwargs:
            try:  # noqa: SIM105 - a context manager would take as long as the rest
                key = function, self.place, buffer.dtype, _plain(args)
            except Unsupported:
                pass
        if known := key and _views.get(key):
            return buffer.trace.spent(function, Lazy.of(buffer, *known))
        if key and not buffer.trace.is_exposed:  # torch's way to the handler is slow
            with torch._C.DisableTorchFunction():
                result = buffer.trace.spent(function, _call(None, function, (self, *args), {}))
        else:
            result = function(self, *args, **kwargs)
        if key and type(result) is Lazy and result.buffer is buffer and result is not self:
            _views.put(key, (result.shadow, result.place))
        return result

    return method


class Cover:
    """A tensor of another class that holds a lazy one, and so must see an operation first."""

    covers: Any  # that class
    lazy: "Lazy | None" = None


class Lazy(torch.Tensor):
    """`shadow` is a tensor without values while the buffer is lazy, and later the real view."""

    buffer: Buffer
    shadow: torch.Tensor
    place: Place

    @staticmethod
    def of(buffer: Buffer, meta: torch.Tensor, place: Place | None = None) -> "Lazy":
        shape, strides, start = place = place or place_of(meta)
        self: Lazy = _wrapper(Lazy, shape, strides, start, None, buffer.dtype, torch.strided, CPU)
        self.__dict__ = {"buffer": buffer, "shadow": meta, "place": place}
        if buffer.trace.is_exposed:
            torch._C._set_throw_on_mutable_data_ptr(self)  # type: ignore[attr-defined]
            buffer.views.append(weakref.ref(self))
        return self

    # These are asked for so often that the way through torch would be half of a trace's time.
    @property
    def shape(self) -> Any:  # type: ignore[override]
        """A few operations change that of the real view in place."""
        return self.place.shape if self.buffer.real is None else self.unwrapped().shape

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.place.shape if self.buffer.real is None else self.unwrapped().shape)

    dtype = property(lambda self: self.buffer.dtype)  # type: ignore[assignment]
    device = CPU

    __getitem__ = _remembering(torch.Tensor.__getitem__)
    permute = _remembering(torch.Tensor.permute)
    reshape = _remembering(torch.Tensor.reshape)
    unsqueeze = _remembering(torch.Tensor.unsqueeze)
    view = _remembering(torch.Tensor.view)

    def numel(self) -> int:
        return math.prod(self.shape)

    def dim(self) -> int:
        return self.ndim

    def __len__(self) -> int:
        return shape[0] if (shape := self.shape) else len(self.shadow)

    def as_subclass(self, cls: Any) -> Any:
        """torch has no hook in its own."""
        is_plain = cls is torch.Tensor and self.buffer.real is None
        return self if is_plain else self.buffer.trace.as_subclass(self, cls)

    def unwrapped(self) -> torch.Tensor:
        if self.buffer.real is not None and self.shadow.is_meta:
            self.shadow = self.buffer.real.as_strided(*self.place).detach()
        return self if self.buffer.real is None else self.shadow

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if len(types) > 1 and any(issubclass(it, Cover) for it in types):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            return _call(None, function, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For compiled code, which passes the method above by."""
        with torch._C.DisableTorchFunctionSubclass():
            return _call(None, function, args, kwargs or {})


class Trace(TorchFunctionMode):
    """While it is entered, large constant tensors that this thread makes are lazy too."""

    def __init__(self, compute: Callable[[Sequence[Contents]], list[torch.Tensor]]) -> None:
        super().__init__()
        self._compute = compute
        self.buffers: list[weakref.ref[Buffer]] = []
        self.obstacles: list[str] = []  # each operation that needed pixels, and why
        self.allowance = math.inf  # of operations on lazy tensors
        self.filters: list[tuple[str, bool]] = []  # of each resize of bytes: mode and antialias
        self.pictures = 0  # among its inputs
        self.is_exposed = False  # to code that may do anything with them, and keep them
        self.copy_of: Callable[[Any], Any] | None = None  # a lazy one, for real tensors of note
        self._exports: list[str] = []  # to numpy, which are obstacles only if more work follows
        self._run: tuple[Any, int] = None, 0  # the last of them, and how often it has come in a row
        self._renderings = collections.Counter[Root]()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self.is_exposed and torch.compiler.is_compiling():
            _refuse_the_compiler()
        if self.copy_of and function in _COPYING and args:
            first = args[0]
            first = (
                [*map(self.copy_of, first)] if type(first) in _SEQUENCES else self.copy_of(first)
            )
            args, types = (first, *args[1:]), (*types, *map(type, _lazies([first])))
        if Lazy not in types and function not in FACTORIES:
            result = function(*args, **kwargs) if kwargs else function(*args)
            if self._exports:
                self.notice(result)
            return result
        with torch._C.DisableTorchFunctionSubclass():
            result = _call(self, function, args, kwargs or {})
        return self.spent(function, result) if Lazy in types else result

    def notice(self, value: Any) -> None:
        """A picture in a real tensor shows that pixels have come back from numpy."""
        if type(value) is torch.Tensor and value.ndim > 2:
            self.obstacles += self._exports
            self._exports.clear()

    def spent(self, function: Any, result: Any) -> Any:
        """Counts an operation against the allowance."""
        if type(result) is Lazy and math.prod(result.place.shape) >= _WORTH_TRACING:
            self._run = None, 0
            return result
        self._run = function, self._run[1] * (function is self._run[0]) + 1
        self.allowance -= 1 if self._run[1] < _LONG_RUN * max(1, self.pictures) else _LONG_RUN
        if self.allowance < 0:
            raise Exhausted
        return result

    def __exit__(self, *error: Any) -> None:
        self.allowance = math.inf
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def new(self, meta: torch.Tensor, pieces: Sequence[Piece]) -> Lazy:
        """`meta` must be dense, and start its memory."""
        if not (known := getattr(meta, "_described", None)):  # traces share most of them
            known = meta._described = place_of(meta), meta.dtype  # type: ignore[attr-defined]
        place, dtype = known
        return Lazy.of(Buffer(self, place, dtype, pieces), meta, place)

    def input(self, root: Root, meta: torch.Tensor, axes: str) -> Lazy:
        """`meta` has the shape and strides. `axes` names its axes, such as "HWC" or "TCHW"."""
        self.pictures += root.frames
        with torch._C.DisableTorchFunction():
            strides = [meta.stride(axes.index(it)) if it in axes else 0 for it in "TCHW"]
            place = Place((root.frames, 3, *root.size[::-1]), strides)
            return self.new(meta, [piece_of(Chain(root), place)])

    def as_subclass(self, x: Lazy, cls: Any) -> Any:
        if x.buffer.real is None:
            self.realise([x.buffer], "as_subclass()")
        return (x.unwrapped() if type(x) is Lazy else x).as_subclass(cls)

    def pending(self) -> list[Buffer]:
        """Those that are still lazy, and in use."""
        return [it for ref in self.buffers if (it := ref()) and it.real is None]

    @property
    def has_read_pixels(self) -> bool:
        return bool(self._renderings)

    def realise(self, buffers: list[Buffer], obstacle: str = "", function: Any = None) -> None:
        """`function` is the one that needs them."""
        roots = {piece.source.root for it in buffers for piece in it.pieces if piece.source}
        if roots and obstacle:
            (self._exports if function in _TO_ARRAYS else self.obstacles).append(obstacle)
        self._renderings.update(roots)
        if any(self._renderings[it] > _MOST_RENDERINGS for it in roots):
            # A loop over a picture's parts would have it resampled again for each.
            buffers = self.pending()
        for buffer, real in zip(
            buffers, self._compute([it.contents for it in buffers]), strict=True
        ):
            buffer.become(real)


def handles(names: str, *others: Any, factory: bool = False) -> Callable[[F], F]:
    """Registers a handler for torch's functions and a tensor's methods and properties of these
    names. It gets the trace and the function first. It raises `Unsupported` for what it cannot
    record, and must then have changed nothing."""
    found: list[Any] = [
        getattr(owner, name, None) for name in names.split() for owner in (torch, torch.Tensor)
    ]
    functions = [
        it if callable(it) else it.__get__ for it in found if hasattr(it, "__get__") or callable(it)
    ]

    def register(handler: F) -> F:
        HANDLERS.update(dict.fromkeys([*functions, *others], handler))
        FACTORIES.update([*functions, *others] * factory)
        return handler

    return register


def _lazies(values: Any) -> list[Lazy]:
    found = []
    for value in values:
        if type(value) is Lazy:
            found.append(value)
        elif type(value) is not int and isinstance(value, _SEQUENCES):
            found += _lazies(value)
        elif type(value) is slice:
            found += _lazies((value.start, value.stop, value.step))
    return found


def _unwrapped(args: Any, kwargs: dict[str, Any]) -> Any:
    return tree_map_only(Lazy, Lazy.unwrapped, (args, kwargs))


def _call(trace: Trace | None, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    given = _lazies((*args, *kwargs.values()))
    buffers = [it.buffer for it in given if it.buffer.real is None]
    if len(buffers) < len(given):
        args, kwargs = _unwrapped(args, kwargs)
    handler, why, fault = HANDLERS.get(function), "", None
    if handler and given and _has_lazy_numbers(args, given):
        handler, why = None, ", since it takes a number from the pixels"
    if handler and (buffers or (trace and function in FACTORIES)) and "out" not in kwargs:
        try:
            return handler(buffers[0].trace if buffers else trace, function, *args, **kwargs)
        except Unsupported as error:
            why = f", since {error}"
        except Exception as error:
            why = f", since {UNUSUAL}"
            fault = error if _takes(handler, trace, function, *args, **kwargs) else None
    if buffers:
        for owner in {it.trace for it in buffers}:
            own = [it for it in dict.fromkeys(buffers) if it.trace is owner and it.real is None]
            owner.realise(own, f"{_name(function)}(){why}", function)
        args, kwargs = _unwrapped(args, kwargs)
    result = function(*args, **kwargs)  # for bad arguments, this raises what the stock code gets
    if fault:
        raise fault  # the arguments were good, so it is the handler's own
    return result


def _has_lazy_numbers(args: Any, given: list[Lazy]) -> bool:
    """Reading one as a size, an index or a fill would make tensors real under a handler's hands."""
    is_first = bool(args) and given[0] is args[0]
    return any(it.numel() == 1 and it.buffer.real is None for it in given[is_first:])


def _takes(handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(handler).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _name(function: Any) -> str:
    name = getattr(function, "__name__", "an operation")
    return getattr(function.__self__, "__name__", name) if name == "__get__" else name
