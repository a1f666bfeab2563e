"""The operations that change values: pointwise ones with constants, and resizing."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

from pyvlpre.errors import Unsupported
from pyvlpre.tracing import pictures
from pyvlpre.tracing.lattice import span
from pyvlpre.tracing.lazy import Lazy, Trace, handles
from pyvlpre.tracing.levels import Levels
from pyvlpre.tracing.movement import assign, blank, converted, copied, place_of
from pyvlpre.tracing.pieces import CHANNEL, Contents, Piece, View, coordinates, dense, moved

_CASTS = {"float": torch.float32, "double": torch.float64, "half": torch.float16}
_CASTS |= {"bfloat16": torch.bfloat16, "byte": torch.uint8, "int": torch.int32, "long": torch.int64}
_MOST_VALUES = 4  # in an operand, such as a mean for each channel

# Each rounds once, so its result cannot depend on where a value lies or on how many there are.
_EXACT = "add sub mul div true_divide neg abs round floor ceil trunc clamp clip clamp_min clamp_max"
_OPERATORS = "add sub mul truediv"


@handles(f"to cpu as_tensor type_as {' '.join(_CASTS)}")
def _cast(
    trace: Trace, function: Any, x: Lazy, *args: Any, copy: bool = False, **kwargs: Any
) -> Lazy:
    name = function.__name__
    args = (
        (_CASTS[name],)
        if name in _CASTS
        else (args[0].dtype, args[0].device)[:1]
        if name == "type_as"
        else args
    )
    device, dtype, _, format = torch._C._nn._parse_to(*args, **kwargs)
    if type(x) is not Lazy or (device and device.type != "cpu"):
        raise Unsupported("it moves the pixels to another device")
    meta = x.inner.to(dtype or x.dtype, copy=copy, memory_format=format or torch.preserve_format)
    if meta is x.inner:
        return x
    pieces = copied(x, meta)
    return trace.new(meta, pieces if meta.dtype == x.dtype else converted(pieces, meta.dtype))


def _by_channel(
    piece: Piece, stride: int, count: int, length: int
) -> Iterator[tuple[Piece, list[int]]]:
    """Parts of a piece, and for each of their source's channels its index along one axis."""
    start, origin, digits = piece.box
    index, channel = start // stride % count, coordinates(origin)[1]
    along = [it for it in digits if it[1] >= stride and it[1] % (stride * count)]
    if start % stride + span(it for it in digits if it[1] < stride) < stride:
        if not along:
            yield piece, [index] * 3
            return
        (n, own, step), *others = along
        if not others and own == stride and abs(step) == CHANNEL and index + n <= count:
            yield piece, [(index + (c - channel) * step // CHANNEL) % count for c in range(3)]
            return
    for index in range(count):
        plane = View((length // stride // count, stride), (stride * count, 1), index * stride)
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
    tensors = [it for it in given if isinstance(it, torch.Tensor)]
    (x, *others), operands = (
        [it for it in tensors if (type(it) is Lazy) == lazy] for lazy in (True, False)
    )
    if others or len(operands) > 1 or kwargs.keys() & {"alpha", "decimals"} or x.inner.numel() < 2:
        raise Unsupported("it combines several tensors")
    if in_place and args[0] is not x:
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
        return levels.after((key, repr(own)), apply, hint, own or args[-1])

    meta, pieces = x.inner.clone(), []
    for piece in copied(x, meta):
        if pictures.is_shrunk(piece.source):
            raise Unsupported("it follows a resampling in floating point")
        parts: Any = [(piece, [0] * 3)]
        if axes:
            parts = _by_channel(piece, meta.stride(axes[0]), len(values), meta.numel())
        pieces += [Piece(it.box, it.source, mapped(it.levels, indices)) for it, indices in parts]
    dtype = pieces[0].levels.values.dtype
    result = trace.new(meta if dtype == x.dtype else meta.to(dtype), pieces)
    return assign(x, result) if in_place else result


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
    # On one pixel, torch raises whatever it has against these settings.
    pixel = torch.zeros(1, 3, 1, 1, dtype=input.dtype, device="cpu")
    function(pixel, (2, 2), None, mode, align_corners, antialias=antialias)
    sides = [int(it) for it in size] if isinstance(size, list | tuple) else [size, size]
    if len(sides) != 2 or min(sides) < 1:
        raise TypeError
    meta = blank((*shape[:2], *sides), input.dtype, input.place)
    pieces = moved(input.buffer.read(), input.place, dense(shape))
    contents, to = Contents(pieces, input.inner.numel(), input.dtype), place_of(meta)
    has_vectors = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if input.dtype != torch.uint8:
        if mode != "bicubic" or antialias or not has_vectors:
            raise Unsupported("it resamples in floating point")
        return trace.new(meta, pictures.shrunk(contents, shape, to))
    if mode == "area" or (mode == "bilinear" and not has_vectors):
        raise Unsupported(f"torch's {mode} filter is not matched on this processor")
    return trace.new(meta, pictures.resized(contents, shape, to, mode, antialias))
