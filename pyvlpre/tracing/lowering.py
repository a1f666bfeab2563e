"""From the pieces of some tensors to a plan for each picture."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from pyvlpre.plan.layouts import Digit, Layout
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import SOURCE, Plan, Stage, Window
from pyvlpre.plan.work import Fill, Placement, Work
from pyvlpre.tracing.floats import is_in_floats
from pyvlpre.tracing.levels import Levels, combined
from pyvlpre.tracing.pieces import (
    CHANNEL,
    FRAME,
    Chain,
    Contents,
    Piece,
    Root,
    X,
    Y,
    coordinates,
    joined,
)

_MOST_TENSORS = 16  # that the kernels write at once
_MOST_WINDOWS = 1024  # that one piece has in one picture


class Lowered(NamedTuple):
    work: Work  # its tensors are flat, and its pictures are all the frames of the roots
    dtypes: list[torch.dtype]
    roots: list[Root]
    leftovers: list[tuple[int, Piece]]  # that the kernels cannot write, each with its tensor


class _Form(NamedTuple):
    """A window, but for its frame and for where its channels start."""

    tensor: int
    source: Chain
    corner: tuple[int, int]
    x: tuple[Digit, ...]
    y: tuple[Digit, ...]
    copies: Digit


_Written = tuple[_Form, Levels, tuple[int, int, int]]


def lower(tensors: Sequence[Contents]) -> Lowered:
    fills, leftovers = [], []
    frames: dict[tuple[Root, int], list[_Written]] = collections.defaultdict(list)
    single: dict[tuple[_Form, int], list[list[tuple[int, Piece]]]] = {}
    for tensor, contents in enumerate(tensors):
        for piece in joined(contents.pieces):
            if not piece.source:
                counts, strides, _ = zip(*piece.box.digits or [(1, 1, 0)], strict=True)
                fills.append(Fill(piece.levels.value, piece.box.start, counts, strides, tensor))
            elif not (windows := list(_windows(tensor, piece)) if piece.levels.table else []):
                leftovers.append((tensor, piece))
            else:
                for form, frame, channel, start, gap in windows:
                    if gap is None:
                        single.setdefault((form, frame), [[], [], []])[channel].append(
                            (start, piece)
                        )
                    else:
                        places = start, start + gap, start + 2 * gap
                        frames[form.source.root, frame].append((form, piece.levels, places))

    stray: dict[int, tuple[int, Piece]] = {}
    for (form, frame), channels in single.items():  # the kernels write three channels at once
        if len(set(map(len, channels))) > 1 or is_in_floats(form.source):
            stray |= {id(it): (form.tensor, it) for found in channels for _, it in found}
            continue
        for three in zip(*channels, strict=True):
            levels = combined(*(it.levels for _, it in three))
            places = three[0][0], three[1][0], three[2][0]
            frames[form.source.root, frame].append((form, levels, places))
    leftovers.extend(stray.values())

    plans: dict[tuple[_Written, ...], Plan] = {}
    roots = list(dict.fromkeys(root for root, _ in frames))
    placements = [
        list(_placements(frames.get((root, frame), []), tensors, plans))
        for root in roots
        for frame in range(root.frames)
    ]
    work = Work([(it.length,) for it in tensors], placements, fills)
    return Lowered(work, [it.dtype for it in tensors], roots, leftovers)


def _windows(tensor: int, piece: Piece) -> Iterator[tuple[_Form, int, int, int, int | None]]:
    """Each with its frame, channel and start; and if it has all three channels, their distance."""
    (start, origin, digits), source, _ = piece
    assert source
    rising = []
    for count, stride, step in digits:
        if step < 0:
            start, origin = start + (count - 1) * stride, origin + (count - 1) * step
        rising.append((abs(step), count, -stride if step < 0 else stride))
    axes: dict[int, list[Digit]] = {X: [], Y: []}
    lengths, copies, gap, loops = {X: 1, Y: 1}, (1, 0), None, []
    for step, count, stride in sorted(rising):
        unit = X if step < Y else Y
        if step == lengths[unit] * unit:
            axes[unit].append((count, stride))
            lengths[unit] *= count
        elif step == 0 and copies[0] == 1:
            copies = count, stride
        elif (step, count) == (CHANNEL, 3):
            gap = stride
        else:
            loops.append((count, stride, step))
    if math.prod(count for count, _, step in loops if step < FRAME) > _MOST_WINDOWS:
        return
    if is_in_floats(source) and (lengths[X], lengths[Y]) != source.size:
        return
    forms: dict[tuple[int, int], _Form] = {}
    for indices in itertools.product(*(range(it[0]) for it in loops)):
        pairs = list(zip(indices, loops, strict=True))
        frame, channel, y, x = coordinates(origin + sum([n * it[2] for n, it in pairs]))
        if (x, y) not in forms:
            forms[x, y] = _Form(tensor, source, (x, y), tuple(axes[X]), tuple(axes[Y]), copies)
        yield forms[x, y], frame, channel, start + sum([n * it[1] for n, it in pairs]), gap


def _placements(
    written: list[_Written], tensors: Sequence[Contents], plans: dict[tuple[_Written, ...], Plan]
) -> Iterator[Placement]:
    """Places count from the picture's first, so that like pictures share their plan."""
    by_type: dict[torch.dtype, dict[int, list[_Written]]] = {}
    for it in written:
        by_type.setdefault(tensors[it[0].tensor].dtype, {}).setdefault(it[0].tensor, []).append(it)
    for by_tensor in by_type.values():
        for first in range(0, len(by_tensor), _MOST_TENSORS):
            numbers = tuple(by_tensor)[first : first + _MOST_TENSORS]
            offsets = tuple(min(_lowest(it) for it in by_tensor[n]) for n in numbers)
            key = tuple(
                (form._replace(tensor=own), levels, (r - offset, g - offset, b - offset))
                for own, (n, offset) in enumerate(zip(numbers, offsets, strict=True))
                for form, levels, (r, g, b) in by_tensor[n]
            )
            if not (plan := plans.get(key)):
                plan = plans[key] = _plan(key)
            yield Placement(plan, numbers, offsets)


def _lowest(written: _Written) -> int:
    form, _, places = written
    return min(places) + sum([(n - 1) * it for n, it in (*form.x, *form.y) if it < 0])


def _plan(written: Sequence[_Written]) -> Plan:
    size = written[0][0].source.root.size
    copy = (resample(size, size, "nearest", "torchvision"),)
    windows: dict[tuple[Stage, ...], list[Window]] = {}  # each chain of stages after its parent
    for form, levels, places in written:
        chain = form.source.stages or copy
        for n in range(1, len(chain) + 1):
            windows.setdefault(chain[:n], [])
        assert levels.table
        layout = Layout(form.x, form.y, places, form.copies)
        windows[chain].append(Window(layout, levels.table, form.corner, form.tensor))
    numbers = {(): SOURCE, **{chain: n for n, chain in enumerate(windows)}}
    parents = {chain[:-1] for chain in windows}
    stages = []
    for chain, own in windows.items():
        stage = chain[-1]._replace(input=numbers[chain[:-1]], windows=tuple(own))
        stages.append(stage if chain in parents else _cropped(stage))
    return Plan(size, tuple(stages))


def _cropped(stage: Stage) -> Stage:
    """To the part of its canvas that its windows see."""
    (left, top), ends = map(min, zip(*(it.corner for it in stage.windows), strict=True)), []
    for (x, y), layout in ((it.corner, it.layout) for it in stage.windows):
        ends.append((x + math.prod(n for n, _ in layout.x), y + math.prod(n for n, _ in layout.y)))
    right, bottom = map(max, zip(*ends, strict=True))
    corner = stage.canvas.corner[0] - left, stage.canvas.corner[1] - top
    canvas = stage.canvas._replace(size=(right - left, bottom - top), corner=corner)
    shifted = (
        it._replace(corner=(it.corner[0] - left, it.corner[1] - top)) for it in stage.windows
    )
    return stage._replace(canvas=canvas, windows=tuple(shifted))
