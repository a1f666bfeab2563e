"""Indexing with lists and tensors of numbers, where strides can give their pattern."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre.errors import Unsupported
from pyvlpre.plan.refusals import refusals
from pyvlpre.tracing.lattice import is_nested
from pyvlpre.tracing.lazy import Lazy, Trace, handles
from pyvlpre.tracing.movement import GATHERS, blank, view_at
from pyvlpre.tracing.pieces import Piece, Place, moved

Numbers = NDArray[np.int64]

_MOST_RUNS = 4  # along one axis, as in a mirrored border on each side of a picture


class _Stretch(NamedTuple):
    """Consecutive places along an axis of the result."""

    first: int
    address: int  # of the first, in the input
    digits: list[tuple[int, int]]  # lowest first: a count, and a stride in the input


def _as_digits(addresses: Numbers) -> list[tuple[int, int]] | None:
    digits = []
    while len(addresses) > 1:
        steps = np.diff(addresses)
        count = math.gcd(len(addresses), *(np.flatnonzero(steps != steps[0]) + 1).tolist())
        if count == 1:
            return None
        digits.append((count, int(steps[0])))
        addresses = addresses[::count]
    return digits


def _stretches(addresses: Numbers) -> list[_Stretch]:
    if (digits := _as_digits(addresses)) is not None:
        return [_Stretch(0, int(addresses[0]), digits)]
    found, first = list[_Stretch](), 0
    while first < len(addresses):
        if len(found) == _MOST_RUNS:
            raise Unsupported(GATHERS)
        steps = np.diff(addresses[first:])
        count = 1 + int(np.argmax(np.append(steps != steps[:1], True)))
        found.append(_Stretch(first, int(addresses[first]), [(count, int(steps[:1].sum()))]))
        first += count
    return found


def _taken(x: Lazy, axes: Sequence[list[_Stretch]], strides: Sequence[int]) -> list[Piece]:
    """`strides` are those of the result's axes."""
    pieces = []
    for stretches in itertools.product(*axes):
        old_start, new_start, digits = x.place.start, 0, []
        for stretch, new in zip(stretches, strides, strict=True):
            old_start, new_start = old_start + stretch.address, new_start + stretch.first * new
            for count, old in stretch.digits:
                if old < 0:  # the input is read forwards, and the result is written backwards
                    old_start, new_start = (
                        old_start + (count - 1) * old,
                        new_start + (count - 1) * new,
                    )
                digits.append((count, abs(old), -new if old < 0 else new))
                new *= count
        counts, olds, news = zip(*digits or [(1, 1, 1)], strict=True)
        pieces += moved(
            x.buffer.read(), Place(counts, olds, old_start), Place(counts, news, new_start)
        )
    return pieces


def _whole_axes(x: Lazy) -> list[list[_Stretch]]:
    return [[_Stretch(0, 0, [it])] for it in zip(x.shape, x.place.strides, strict=True)]


def _numbers(value: Any, length: int) -> Numbers:
    """None of them is negative."""
    is_real = type(value) is torch.Tensor and value.is_cpu
    with refusals():
        numbers = np.asarray(value if is_real or type(value) in (list, np.ndarray) else None)
    if numbers.dtype not in (np.int32, np.int64) or not numbers.size:
        raise Unsupported(GATHERS)
    if numbers.min() < -length or numbers.max() >= length:
        raise Unsupported(GATHERS)
    return numbers.astype(np.int64) % length


def _is_listing(index: Any) -> bool:
    return type(index) is list or bool(getattr(index, "ndim", 0))


@handles("__getitem__")
def _index(trace: Trace, function: Any, x: Lazy, index: Any) -> Lazy:
    """One axis may be given a list. Two neighbours may be given a column and a row."""
    entries = list(index) if type(index) is tuple else [index]
    if not (listings := [n for n, it in enumerate(entries) if _is_listing(it)]):
        return view_at(x, index)
    if any(type(it) is not slice and it is not ... and not _is_listing(it) for it in entries):
        raise Unsupported(GATHERS)
    x = view_at(x, tuple(slice(None) if _is_listing(it) else it for it in entries))
    is_from_the_end = any(it is ... for it in entries[: listings[0]])
    first = listings[0] + (x.ndim - len(entries)) * is_from_the_end
    if listings[-1] - listings[0] != len(listings) - 1 or 0 in (*x.shape, *x.place.strides):
        raise Unsupported(GATHERS)
    given = [_numbers(entries[it], x.shape[first + n]) for n, it in enumerate(listings)]
    forms = [it.shape for it in given]
    if forms not in ([(given[0].size,)], [(given[0].size, 1), (1, given[-1].size)]):
        raise Unsupported(GATHERS)
    axes, shape = _whole_axes(x), list(x.shape)
    for axis, numbers in enumerate(given, first):
        axes[axis], shape[axis] = _stretches(numbers.ravel() * x.place.strides[axis]), numbers.size
    if math.prod(shape) < 2 or not is_nested(x.place.box.digits):
        raise Unsupported(GATHERS)
    meta = torch.empty_strided(
        shape, _strides(x, first, forms, shape), dtype=x.dtype, device="meta"
    )
    return trace.new(meta, _taken(x, axes, meta.stride()))


def _strides(x: Lazy, first: int, forms: list[tuple[int, ...]], shape: list[int]) -> list[int]:
    """Those of torch's result. It is asked with a tensor whose axes lie in the same order."""

    def in_order(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
        pairs = list(zip(sizes, strides, strict=True))
        return [math.prod([n for n, other in pairs if other < it]) for it in strides]

    few = [min(it, 2) for it in x.shape]
    sample = torch.empty_strided(
        few, in_order(few, x.place.strides), dtype=torch.uint8, device="cpu"
    )
    zeros = (torch.zeros([min(n, 2) for n in it], dtype=torch.int64, device="cpu") for it in forms)
    index: Any = *[slice(None)] * first, *zeros
    return in_order(shape, sample[index].stride())


@handles("gather")
def _gather(trace: Trace, function: Any, input: Lazy, dim: int, index: torch.Tensor) -> Lazy:
    """Of whole rows, as when patches are put in another order."""
    if type(input) is not Lazy or type(index) is not torch.Tensor or index.ndim != input.ndim:
        raise Unsupported(GATHERS)
    shape, strides, after = input.shape, input.place.strides, range(input.ndim)[dim] + 1
    is_alike = (index.shape[: after - 1], index.shape[after:]) == (
        shape[: after - 1],
        shape[after:],
    )
    if not is_alike or any(index.stride()[after:]) or index.numel() < 2:
        raise Unsupported(GATHERS)
    numbers = index.as_strided(index.shape[:after], index.stride()[:after])
    if numbers.dtype != torch.int64 or numbers.min() < 0:
        raise Unsupported(GATHERS)
    places = [*np.indices(numbers.shape, sparse=True)[:-1], _numbers(numbers, shape[dim])]
    addresses = np.ravel(sum(it * stride for it, stride in zip(places, strides, strict=False)))
    meta = blank(index.shape, input.dtype)
    axes = [_stretches(addresses), *_whole_axes(input)[after:]]
    return trace.new(meta, _taken(input, axes, meta.stride()[after - 1 :]))
