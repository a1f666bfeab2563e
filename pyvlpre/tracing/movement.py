"""The operations that only move values about, and those that make constants.

Each result has the strides that torch would give it, since later operations depend on them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from pyvlpre.errors import Unsupported
from pyvlpre.plan import Size
from pyvlpre.plan.refusals import UNUSUAL, refusals, whole_numbers
from pyvlpre.tracing.floats import as_bytes, is_in_floats
from pyvlpre.tracing.lattice import Lattice, lattice_of, span
from pyvlpre.tracing.lazy import Lazy, Trace, handles
from pyvlpre.tracing.levels import TYPES, constant
from pyvlpre.tracing.pieces import (
    Axes,
    Chain,
    Piece,
    Place,
    Root,
    dense,
    joined,
    moved,
    place_of,
    without,
)
from pyvlpre.tracing.replay import replayed

GATHERS = "it gathers values"

_is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]

_FEW_VALUES = 16
_FILLS = (int, float, type(None))
_LARGE = 1 << 12


def blank(shape: Sequence[int], dtype: torch.dtype, *like: Place) -> torch.Tensor:
    """With the channels last if all of `like` have them so."""
    last = bool(like) and len(shape) in (4, 5) and all(map(_has_channels_last, like))
    return _blank(tuple(shape), dtype, last)


# Tensors without values never change, so traces share them. Each takes as long as an operation.
@functools.lru_cache(maxsize=256, typed=True)
def _blank(shape: Axes, dtype: torch.dtype, has_channels_last: bool) -> torch.Tensor:
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    format = last if has_channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, device="meta", memory_format=format)


@functools.lru_cache(maxsize=256)
def cloned(shape: Axes, strides: Axes, dtype: torch.dtype) -> torch.Tensor:
    """A tensor without values, which lies as torch's copy of such a view would."""
    has_gaps = span(zip(shape, strides, strict=True)) >= math.prod(shape) > 0
    if not has_gaps or len({0, *strides}) <= len(strides):
        return torch.empty_strided(shape, strides, dtype=dtype, device="meta").clone()
    own = [math.prod([n for n, it in zip(shape, strides, strict=True) if it < s]) for s in strides]
    return torch.empty_strided(shape, own, dtype=dtype, device="meta")


@functools.lru_cache(maxsize=256)
def dense_picture(ndim: int, size: Size, has_channels_last: bool) -> tuple[torch.Tensor, Place]:
    """Of bytes, with three axes or four. The place always has four."""
    with torch._C.DisableTorchFunction():
        meta = _blank((1, 3, *size[::-1]), torch.uint8, has_channels_last)
        return meta if ndim == 4 else meta[0], place_of(meta)


def _has_channels_last(view: Place) -> bool:
    shape, strides, least = view.shape, view.strides, 0
    if len(shape) not in (4, 5) or 0 in shape or not strides[1]:
        return False
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True


def copied(x: Lazy, meta: torch.Tensor) -> list[Piece]:
    """Its pieces, in the memory of another tensor of its shape."""
    return moved(x.buffer.read(), x.place, place_of(meta))


def converted(pieces: Sequence[Piece], dtype: torch.dtype) -> list[Piece]:
    roots: dict[Chain, Root] = {}
    return [
        as_bytes(it, dtype, roots)
        if is_in_floats(it.source)
        else it._replace(levels=it.levels.after(dtype, lambda x: x.to(dtype)))
        for it in pieces
    ]


def filled(trace: Trace, meta: torch.Tensor, value: Any) -> Lazy:
    box = lattice_of(0, 0, [(meta.numel(), 1, 0)])
    return trace.new(meta, [Piece(box, None, constant(value, meta.dtype))] * bool(meta.numel()))


def _is_ordinary(real: torch.Tensor) -> bool:
    is_dense = real.is_cpu and real.layout == torch.strided
    return is_dense and not real.requires_grad and real.dtype in TYPES


def as_lazy(trace: Trace, value: Any, dtype: torch.dtype) -> Lazy:
    """A number takes that type. A real tensor must be small, or the same all over."""
    if type(value) is Lazy:
        return value
    if type(value) in (bool, int, float):
        return filled(trace, blank((), dtype), value)
    if type(value) is not torch.Tensor or not _is_ordinary(value):
        raise Unsupported(f"it takes a {type(value).__name__}")
    meta = torch.empty_like(value).to("meta")
    if value.numel() <= _FEW_VALUES:
        listed = [constant(it, value.dtype) for it in value.flatten().tolist()]
        pieces = [Piece(Lattice(n, 0, ()), None, it) for n, it in enumerate(listed)]
        return trace.new(meta, moved(pieces, dense(meta.shape), place_of(meta)))
    if not (value == (first := value[(0,) * value.ndim])).all():
        raise Unsupported("it mixes the pixels with other values")
    return filled(trace, meta, first.item())


def assign(target: Lazy, value: Lazy) -> Lazy:
    seen = place_of(value.shadow.expand(target.shape))
    if value.buffer is target.buffer and seen != target.place:
        first, second = sorted([seen.box, target.place.box])
        if first.start + span(first.digits) >= second.start:
            raise Unsupported("it copies between overlapping places")
    buffer, kept = target.buffer, without(target.buffer.pieces, target.place)
    pieces = moved(value.buffer.read(), seen, target.place)
    pieces = pieces if value.dtype == target.dtype else converted(pieces, target.dtype)
    buffer.pieces, buffer.may_be_padded = kept + pieces, bool(kept)
    return target


def _listed(args: Sequence[Any]) -> Sequence[Any]:
    """torch takes them one by one, or as one sequence."""
    return args[0] if args and isinstance(args[0], list | tuple) else args


def _require_lazy(x: Any) -> None:
    if type(x) is not Lazy:
        raise Unsupported("it writes the pixels into a tensor that was made in another way")


def _require_several(views: Sequence[torch.Tensor]) -> None:
    """`torch.tensor([...])` reads a single value straight from memory, with no hook."""
    if any(it.numel() == 1 for it in views):
        raise Unsupported("it takes a number from the pixels")


@handles(
    "__len__ dim element_size is_complex is_contiguous is_floating_point itemsize layout nbytes "
    "ndimension nelement numel requires_grad size storage_offset stride is_cuda is_sparse "
    "is_nested is_quantized is_mps grad_fn"
)
def _describe(trace: Trace, function: Any, x: Lazy, *args: Any, **kwargs: Any) -> Any:
    return function(x.shadow, *args, **kwargs)


@handles("is_cpu is_meta")
def _locate(trace: Trace, function: Any, x: Lazy) -> Any:
    return function(torch.empty(0, device="cpu"))


@handles(
    "T mT broadcast_to chunk contiguous clone detach expand flatten movedim moveaxis narrow "
    "permute ravel reshape select split squeeze swapaxes swapdims t tensor_split transpose unbind "
    "unflatten unfold unsqueeze view"
)
def _rearrange(trace: Trace, function: Any, x: Lazy, *args: Any, **kwargs: Any) -> Any:
    """torch itself tells whether the result is a view, and how it lies."""
    _require_lazy(x)
    with refusals():
        result = function(x.shadow, *args, **kwargs)
    if result is x.shadow:
        return x
    _require_several([result] if isinstance(result, torch.Tensor) else result)
    if not isinstance(result, torch.Tensor):
        return tuple([Lazy.of(x.buffer, it) for it in result])
    if result.dtype != x.dtype:
        raise Unsupported("it reads the bytes as another type")
    if _is_alias(result, x.shadow):
        return Lazy.of(x.buffer, result)
    to = place_of(result) if result.shape == x.shape else dense(x.shape)
    return trace.new(result, moved(x.buffer.read(), x.place, to))


@handles("requires_grad_")
def _without_gradient(trace: Trace, function: Any, x: Lazy, requires_grad: bool = True) -> Lazy:
    if requires_grad:
        raise Unsupported("it asks for a gradient")
    return x


@handles("expand_as reshape_as view_as")
def _rearrange_as(trace: Trace, function: Any, x: Lazy, other: torch.Tensor) -> Any:
    by_shape = getattr(torch.Tensor, function.__name__.removesuffix("_as"))
    if type(x) is Lazy:
        return _rearrange(trace, by_shape, x, other.shape)
    with refusals():
        return by_shape(x, other.shape)


@handles("as_strided")
def _restride(trace: Trace, function: Any, x: Lazy, size: Any, stride: Any) -> Lazy:
    """torchvision changes the stride of an axis of length 1, to steer torch's resize."""
    pairs = zip(x.shape, x.place.strides, stride, strict=False)
    if tuple(size) != x.shape or any(n > 1 and old != new for n, old, new in pairs):
        raise Unsupported("it reads the memory in another order")
    return Lazy.of(x.buffer, x.shadow.as_strided(size, stride))


def view_at(x: Lazy, index: Any, is_read: bool = True) -> Lazy:
    _require_lazy(x)
    for it in index if type(index) is tuple else (index,):
        is_number = hasattr(it, "__index__") and not getattr(it, "ndim", 0) and type(it) is not Lazy
        if not (it is None or it is ... or type(it) is slice or is_number):
            raise Unsupported(GATHERS)
    with refusals():
        result = x.shadow[index]
    if not _is_alias(result, x.shadow):
        raise Unsupported(GATHERS)
    _require_several([result] * is_read)
    return Lazy.of(x.buffer, result)


@handles("__setitem__")
def _set(trace: Trace, function: Any, x: Lazy, index: Any, value: Any) -> None:
    target = view_at(x, index, is_read=False)
    value = as_lazy(trace, value, x.dtype)
    while value.ndim > target.ndim and value.shape[0] == 1:
        value = Lazy.of(value.buffer, value.shadow[0])
    assign(target, value)


@handles("copy_ fill_ zero_")
def _overwrite(
    trace: Trace, function: Any, x: Lazy, value: Any = 0, non_blocking: bool = False
) -> Lazy:
    _require_lazy(x)
    if function.__name__ == "fill_" and getattr(value, "ndim", 0):
        raise Unsupported(UNUSUAL)
    return assign(x, as_lazy(trace, value, x.dtype))


@handles("flip")
def _flip(trace: Trace, function: Any, x: Lazy, *axes: Any, dims: Any = None) -> Lazy:
    if not (listed := whole_numbers(dims or _listed(axes))) or not x.ndim:
        raise Unsupported(UNUSUAL)
    flipped, meta = {range(x.ndim)[it] for it in listed}, cloned(*x.place[:2], x.dtype)
    if len(flipped) < len(listed) or 0 in x.place.strides:
        raise Unsupported(UNUSUAL)
    strides = [-it if n in flipped else it for n, it in enumerate(meta.stride())]
    start = sum((x.shape[n] - 1) * meta.stride(n) for n in flipped)
    return trace.new(meta, moved(x.buffer.read(), x.place, Place(x.shape, strides, start)))


@handles("repeat")
def _repeat(trace: Trace, function: Any, x: Lazy, *repeats: Any) -> Lazy:
    _require_lazy(x)
    counts = whole_numbers(_listed(repeats))
    if (missing := len(counts) - x.ndim) < 0:
        raise Unsupported(UNUSUAL)
    shape, strides = [1] * missing + [*x.shape], [0] * missing + [*x.place.strides]
    pairs = [n for pair in zip(counts, shape, strict=True) for n in pair]
    seen = Place(pairs, [n for it in strides for n in (0, it)], x.place.start)
    meta = blank([a * b for a, b in zip(counts, shape, strict=True)], x.dtype)
    return trace.new(meta, moved(x.buffer.read(), seen, dense(pairs)))


@handles("cat concat concatenate")
def _cat(trace: Trace, function: Any, tensors: Any, dim: int = 0, axis: int | None = None) -> Lazy:
    if len({getattr(it, "ndim", None) for it in tensors}) > 1:
        raise Unsupported(UNUSUAL)
    parts = [as_lazy(trace, it, it.dtype) for it in tensors]
    dim = range(parts[0].ndim)[dim if axis is None else axis]
    if len({(it.shape[:dim], it.shape[dim + 1 :]) for it in parts}) > 1:
        raise Unsupported(UNUSUAL)
    shape = [
        *parts[0].shape[:dim],
        sum([it.shape[dim] for it in parts]),
        *parts[0].shape[dim + 1 :],
    ]
    dtype = functools.reduce(torch.promote_types, {it.dtype for it in parts})
    meta = blank(shape, dtype, *(it.place for it in parts))
    pieces, strides, start = [], meta.stride(), 0
    for it in parts:
        own = moved(it.buffer.read(), it.place, Place(it.shape, strides, start))
        pieces += own if it.dtype == dtype else converted(own, dtype)
        start += it.shape[dim] * strides[dim]
    result = trace.new(meta, pieces)
    result.buffer.may_be_padded = dim >= len(shape) - 2
    return result


@handles("stack")
def _stack(
    trace: Trace, function: Any, tensors: Any, dim: int = 0, axis: int | None = None
) -> Lazy:
    dim = dim if axis is None else axis
    return replayed(("stack", repr(dim)), tensors, lambda: _stacked(trace, tensors, dim))


def _stacked(trace: Trace, tensors: Any, dim: int) -> Lazy:
    shape, *others = {it.shape for it in tensors}
    if others:
        raise Unsupported(UNUSUAL)
    dim = range(len(shape) + 1)[dim]
    if len(tensors) == 1 and not dim and len(shape) < 4 and type(x := tensors[0]) is Lazy:
        pieces = moved(x.buffer.read(), x.place, dense(shape))
        return trace.new(blank((1, *shape), x.dtype), pieces)
    if dim == len(shape):
        parts = [
            _rearrange(trace, torch.unsqueeze, as_lazy(trace, it, it.dtype), dim) for it in tensors
        ]
        return _cat(trace, None, parts, dim)
    whole = _cat(trace, None, tensors, dim)
    if not dim and len(tensors) > 2 and whole.dtype.is_floating_point:  # past any resizing
        whole.buffer.pieces = joined(whole.buffer.pieces)
    return Lazy.of(whole.buffer, whole.shadow.view(*shape[:dim], len(tensors), *shape[dim:]))


@handles("constant_pad_nd")
def _constant_pad(trace: Trace, function: Any, input: Lazy, pad: Any, value: Any = 0) -> Lazy:
    amounts, inside, place = whole_numbers(pad), input.shadow, [slice(None)] * input.ndim
    if min(amounts, default=0) < 0 or len(amounts) % 2 or not any(amounts):
        if any(amounts) or len(amounts) % 2 or len(amounts) > 2 * input.ndim:
            raise Unsupported("it pads by a negative amount")
        return _rearrange(trace, torch.clone, input)
    shape = list(inside.shape)
    for n, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        place[-n], shape[-n] = slice(before, before + shape[-n]), before + shape[-n] + after
    result = filled(trace, blank(shape, input.dtype, input.place), value or 0)
    assign(Lazy.of(result.buffer, result.shadow[tuple(place)]), input)
    return result


@handles("", functional.pad, torch._C._nn.pad)
def _pad(
    trace: Trace, function: Any, input: Lazy, pad: Any, mode: str = "constant", value: Any = None
) -> Lazy:
    if mode != "constant":
        raise Unsupported(f"it pads in the mode {mode}")
    key = "pad", *whole_numbers(pad), repr(value)
    padded = functools.partial(_constant_pad, trace, None, input, pad, value)
    return replayed(key, [input], padded) if type(value) in _FILLS else padded()


@handles("", torch._C._nn.pad_sequence)
def _pad_sequence(
    trace: Trace, function: Any, tensors: Any, batch_first: bool, value: float, side: str = "right"
) -> Lazy:
    parts = [as_lazy(trace, it, it.dtype) for it in tensors]
    if not batch_first or side != "right" or len({(it.shape[1:], it.dtype) for it in parts}) > 1:
        raise Unsupported(UNUSUAL)
    shape = len(parts), max(it.shape[0] for it in parts), *parts[0].shape[1:]
    result = filled(trace, blank(shape, parts[0].dtype), value)
    for n, it in enumerate(parts):
        assign(Lazy.of(result.buffer, result.shadow[n, : it.shape[0]]), it)
    return result


@handles("", functional.unfold)
def _unfold(
    trace: Trace,
    function: Any,
    input: Lazy,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Lazy:
    size, step = (it if isinstance(it, list | tuple) else (it, it) for it in (kernel_size, stride))
    if (
        (type(dilation), type(padding)) != (int, int)
        or (dilation, padding) != (1, 0)
        or input.ndim not in (3, 4)
        or not input.dtype.is_floating_point
    ):
        raise Unsupported(UNUSUAL)
    with refusals():
        cut = input.shadow.unfold(-2, size[0], step[0]).unfold(-2, size[1], step[1])
    cut = cut.movedim((-2, -1), (-4, -3))
    meta = blank(
        (*cut.shape[:-5], math.prod(cut.shape[-5:-2]), math.prod(cut.shape[-2:])), input.dtype
    )
    return trace.new(meta, moved(input.buffer.read(), place_of(cut), dense(cut.shape)))


def _like(trace: Trace, sample: torch.Tensor, meta: torch.Tensor) -> Lazy:
    """A real call for one value has told what the value is, and its type."""
    if not _is_ordinary(sample):
        raise Unsupported(UNUSUAL)
    with refusals():
        value = sample.item()
    return filled(trace, meta, value)


@handles("zeros ones empty full new_zeros new_ones new_empty new_full", factory=True)
def _make(trace: Trace, function: Any, *args: Any, size: Any = None, **kwargs: Any) -> Lazy:
    """A canvas that pixels will be copied to, or a mask. Other small tensors stay real."""
    name, owner = function.__name__, []
    if name.startswith("new_"):
        owner, args = [torch.empty(0, dtype=args[0].dtype, device=args[0].device)], args[1:]
    if size is None:
        size, args = _listed(args), args[1:] if _listed(args) is not args else ()
    if kwargs.keys() & {"memory_format", "pin_memory"}:
        raise Unsupported(UNUSUAL)
    if len(size := whole_numbers(size)) < 3 and math.prod(size) < _LARGE:
        raise Unsupported("it is small")
    with refusals():
        sample = function(*owner, (1,), *args, **kwargs)
        sample = sample.zero_() if "empty" in name else sample
    return _like(trace, sample, blank(size, sample.dtype))


@handles("zeros_like ones_like empty_like full_like")
def _make_like(
    trace: Trace,
    function: Any,
    x: Lazy,
    *args: Any,
    memory_format: Any = torch.preserve_format,
    **kwargs: Any,
) -> Lazy:
    _require_lazy(x)
    with refusals():
        sample = function(torch.empty(1, dtype=x.dtype, device="cpu"), *args, **kwargs)
        meta = x.shadow.to(sample.dtype, copy=True, memory_format=memory_format)
    return _like(trace, sample.zero_() if function is torch.empty_like else sample, meta)
