"""The operations that change values: pointwise ones with constants, and resizing."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch.nn import functional

from pyvlpre.errors import Unsupported
from pyvlpre.plan.agreement import is_as_torch
from pyvlpre.plan.refusals import UNUSUAL, refusals, whole_numbers
from pyvlpre.plan.resampling import resample, resample_in_floats, torch_has_vectors
from pyvlpre.runtime.caches import Recent
from pyvlpre.tracing import floats, pictures
from pyvlpre.tracing.lattice import Lattice, span
from pyvlpre.tracing.lazy import Lazy, Trace, handles
from pyvlpre.tracing.levels import Formula, Levels, guessed
from pyvlpre.tracing.movement import assign, blank, cloned, converted, copied
from pyvlpre.tracing.pieces import (
    CHANNEL,
    Chain,
    Contents,
    Piece,
    Place,
    coordinates,
    dense,
    moved,
    place_of,
)
from pyvlpre.tracing.replay import replayed

_CASTS = {"float": torch.float32, "double": torch.float64, "half": torch.float16}
_CASTS |= {"bfloat16": torch.bfloat16, "byte": torch.uint8, "int": torch.int32, "long": torch.int64}
_formulas = Recent[Formula](256)
_MOST_VALUES = 4  # in an operand, such as a mean for each channel

# Each rounds once, so its result cannot depend on where a value lies or on how many there are.
_EXACT = "add sub mul div true_divide neg abs round floor ceil trunc clamp clip clamp_min clamp_max"
_OPERATORS = "add sub mul truediv"


@handles(f"to cpu as_tensor type_as {' '.join(_CASTS)}")
def _cast(
    trace: Trace, function: Any, x: Lazy, *args: Any, copy: bool = False, **kwargs: Any
) -> Lazy:
    name = function.__name__
    with refusals():
        if name in _CASTS or name == "type_as":
            args = (_CASTS.get(name) or args[0].dtype,)
        device, dtype, _, format = torch._C._nn._parse_to(*args, **kwargs)
    if type(x) is not Lazy or (device and device.type != "cpu"):
        raise Unsupported("it moves the pixels to another device")
    meta = x.shadow.to(dtype or x.dtype, copy=copy, memory_format=format or torch.preserve_format)
    if meta is x.shadow:
        return x
    pieces = copied(x, meta)
    return trace.new(meta, pieces if meta.dtype == x.dtype else converted(pieces, meta.dtype))


def cast_if_it_stays_lazy(x: Lazy, dtype: torch.dtype) -> Any:
    """Only pixels in floating point are cast. To uint8 they are rounded."""
    sources = [it.source for it in x.buffer.pieces if it.source]
    if not (sources and x.is_floating_point()) or any(map(floats.is_in_floats, sources)):
        return x
    return (x if dtype.is_floating_point else x.clamp(0, 255).round()).to(dtype)


@functools.lru_cache(maxsize=1024)
def _channel_indices(box: Lattice, stride: int, count: int) -> list[int] | None:
    start, origin, digits = box
    index, channel = start // stride % count, coordinates(origin)[1]
    along = [it for it in digits if it[1] >= stride and it[1] % (stride * count)]
    if start % stride + span(it for it in digits if it[1] < stride) >= stride:
        return None
    if not along:
        return [index] * 3
    (n, own, step), *others = along
    if others or own != stride or abs(step) != CHANNEL or index + n > count:
        return None
    return [(index + (c - channel) * step // CHANNEL) % count for c in range(3)]


def _by_channel(
    piece: Piece, stride: int, count: int, length: int
) -> Iterator[tuple[Piece, list[int]]]:
    """Parts of a piece, and for each of their source's channels its index along one axis."""
    if indices := _channel_indices(piece.box, stride, count):
        yield piece, indices
        return
    for index in range(count):
        plane = Place((length // stride // count, stride), (stride * count, 1), index * stride)
        yield from ((it, [index] * 3) for it in moved([piece], plane, plane))


@handles(
    " ".join(f"{it} {it}_" for it in _EXACT.split())
    + "".join(f" __{it}__ __r{it}__ __i{it}__" for it in _OPERATORS.split() if it != "truediv")
    + " __truediv__ __itruediv__ __neg__"
)
def _pointwise(trace: Trace, function: Any, *args: Any, **kwargs: Any) -> Lazy:
    """The operation is given its operands in the same kind of form, since that decides its type."""
    name, given = function.__name__.strip("_"), [*args, *kwargs.values()]
    in_place = function.__name__.endswith("_") and (function.__name__[0] != "_" or name[0] == "i")
    tensors: list[Any] = [it for it in given if isinstance(it, torch.Tensor)]
    if not any(type(it) is Lazy for it in tensors):
        raise Unsupported(UNUSUAL)
    (x, *others), operands = (
        [it for it in tensors if (type(it) is Lazy) == lazy] for lazy in (True, False)
    )
    if others or len(operands) > 1 or kwargs.keys() & {"alpha", "decimals"} or x.shadow.numel() < 2:
        raise Unsupported("it combines several tensors")
    if in_place and given[0] is not x:
        raise Unsupported("it writes the pixels into a tensor that was made in another way")
    operand = operands[0] if operands else None
    axes = (
        []
        if operand is None
        else [n - operand.ndim for n, it in enumerate(operand.shape) if it != 1]
    )
    if operand is not None and (
        type(operand) is not torch.Tensor
        or not operand.is_cpu
        or operand.layout != torch.strided
        or operand.requires_grad
        or operand.ndim > x.ndim
        or len(axes) > 1
        or not 0 < operand.numel() <= _MOST_VALUES
        or any(x.shape[it] != operand.shape[it] for it in axes)
    ):
        raise Unsupported("its operand varies within a channel")
    values = [] if operand is None else operand.flatten().tolist()
    forms = [
        it is x or (it.dtype, bool(it.ndim)) if isinstance(it, torch.Tensor) else repr(it)
        for it in given
    ]
    key = function, *kwargs, *forms, torch.get_default_dtype()

    def mapped(levels: Levels, indices: list[int]) -> Levels:
        own = [values[it] for it in indices] if axes else values

        def apply(table: torch.Tensor) -> torch.Tensor:
            def stand_in(it: Any) -> Any:
                if it is x or not isinstance(it, torch.Tensor):
                    return table if it is x else it
                return it.flatten()[indices][:, None] if axes else it.reshape([1] * bool(it.ndim))

            return function(*map(stand_in, args), **{n: stand_in(it) for n, it in kwargs.items()})

        hint = (
            name.removeprefix("i").removeprefix("true") if len(args) == 2 and args[0] is x else ""
        )
        return levels.after(
            (key, repr(own)), apply, functools.partial(guessed, hint, own or given[-1])
        )

    def finished(source: Chain, indices: list[int]) -> Chain:
        is_plain = args and args[0] is x and list(kwargs) in ([], ["min", "max"])
        if not is_plain or (operand is not None and operand.dtype != torch.float32):
            floats.refuse()
        return floats.finished(source, name, [values[it] for it in indices] if axes else given[1:])

    meta, pieces = _mapped(x, axes[0] if axes else None, mapped, finished)
    if (
        in_place
        and meta.dtype == x.dtype
        and x.place == (x.shape, meta.stride(), 0)
        and meta.numel() == x.buffer.length
    ):
        x.buffer.pieces = pieces
        return x
    result = trace.new(meta, pieces)
    return assign(x, result) if in_place else result


def _mapped(
    x: Lazy,
    axis: int | None,
    change: Callable[[Levels, list[int]], Levels],
    finish: Callable[[Chain, list[int]], Chain],
) -> tuple[torch.Tensor, list[Piece]]:
    """`change` is told where along that axis each of a source's three channels lies. So is
    `finish`, which is for the sources that have been resampled in floating point."""
    meta, pieces = cloned(*x.place[:2], x.dtype), []
    for piece in copied(x, meta):
        parts: Any = [(piece, [0] * 3)]
        if axis is not None:
            parts = _by_channel(piece, meta.stride(axis), x.shape[axis], meta.numel())
        for (box, source, levels), indices in parts:
            if floats.is_in_floats(source):
                pieces.append(Piece(box, finish(source, indices), levels))
            else:
                pieces.append(Piece(box, source, change(levels, indices)))
    return cloned(*x.place[:2], pieces[0].levels.dtype), pieces


def through_table(x: Lazy, key: Hashable, function: Callable[[Any], Any]) -> Any:
    """For a function that maps each level of each channel to a new tensor's value, as a whole.
    `key` must determine what it does."""
    return replayed(key, [x], lambda: _through_table(x, key, function))


def _through_table(x: Lazy, key: Hashable, function: Callable[[Any], Any]) -> Any:
    fits = x.buffer.real is None and x.dtype == torch.uint8 and x.shape[-3:-2] == (3,)
    if not fits or 0 in x.shape:
        return function(x)
    if not (formula := _formulas.get(key)):  # it is traced once, for the guess at its formula
        result = function(x)
        for piece in result.buffer.pieces if type(result) is Lazy else ():
            if piece.source:
                _formulas.put(key, piece.levels.formula)
        return result

    def change(levels: Levels, indices: list[int]) -> Levels:
        def apply(values: torch.Tensor) -> torch.Tensor:
            result = function(values.expand(3, 3, 256).clone())
            return result[indices, range(3)]

        return levels.after((key, *indices), apply, lambda _: formula)

    with torch._C.DisableTorchFunction():
        meta, pieces = _mapped(x, -3, change, floats.refuse)
        if meta.dtype.is_floating_point:
            return x.buffer.trace.new(meta, pieces)
    return function(x)  # which may well return its argument


@functools.cache
def _check_settings(dtype: torch.dtype, mode: str, corners: bool | None, antialias: bool) -> None:
    """On one pixel, torch raises whatever it has against them."""
    pixel = torch.zeros(1, 3, 1, 1, dtype=dtype, device="cpu")
    functional.interpolate(pixel, (2, 2), None, mode, corners, antialias=antialias)


@handles("", functional.interpolate)
def _interpolate(
    trace: Trace,
    function: Any,
    input: Lazy,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Lazy:
    if size is None or scale_factor or recompute_scale_factor or align_corners or input.ndim != 4:
        raise Unsupported("it is not asked for a size with the corners unaligned")
    shape: Any = tuple(input.shape)
    if shape[1] != 3 or 0 in shape:
        raise Unsupported("the picture does not have three channels")
    _check_settings(input.dtype, mode, align_corners, antialias)
    sides = whole_numbers(size if isinstance(size, list | tuple) else [size, size])
    if len(sides) != 2 or min(sides) < 1:
        raise Unsupported(UNUSUAL)
    meta = blank((*shape[:2], *sides), input.dtype, input.place)
    pieces = moved(input.buffer.read(), input.place, dense(shape))
    contents, to = Contents(pieces, input.shadow.numel(), input.dtype), place_of(meta)
    sizes = (shape[3], shape[2]), (sides[1], sides[0])
    if input.dtype != torch.uint8:
        is_known = input.dtype == torch.float32 and mode in ("bilinear", "bicubic")
        if not (is_known and is_as_torch(*sizes, mode, antialias, not meta.is_contiguous())):
            raise Unsupported(floats.REFUSAL)
        stage = resample_in_floats(sizes[1], mode, antialias)
        return trace.new(meta, floats.resized(contents, shape, to, stage))
    if mode == "area" or (mode == "bilinear" and not torch_has_vectors()):
        raise Unsupported(f"torch's {mode} filter is not matched on this processor")
    stage = resample(*sizes, mode, "torchvision", antialias=antialias)
    trace.filters.append((mode, antialias))
    return trace.new(meta, pictures.resized(contents, shape, to, stage))
