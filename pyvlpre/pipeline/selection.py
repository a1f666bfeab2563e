"""`select="changes"`: one look through the range, which decides the frames."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre.backends.base import Stack
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.image.pictures import at_hand
from pyvlpre.media.pixels import Pixels
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.reading import load_frames
from pyvlpre.pipeline.changes import Watcher, differing, evenly
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Plan, Window
from pyvlpre.runtime import limits, logger

_RATE = 4  # frames that are looked at for each second
_CELLS, _SMALLEST_CELL = 96, 8  # along a thumbnail's longer side; and a cell's side in pixels
_KEPT_BYTES = 256 << 20  # of decoded frames, which spares decoding the chosen ones again
_STRETCH = 1024  # frames whose thumbnails may have to wait for their turn


def selected(planned: Planned) -> Planned:
    """The plan for the frames that were chosen. It stays within `planned`, the upper bound."""
    index, sampling = planned.media, planned.recipe.sampling
    if not (isinstance(index, VideoIndex) and sampling and sampling.select == "changes"):
        return planned
    most, seconds = len(tokens := planned.counts.tokens), sampling.seconds(index)
    rate = min(max(_RATE, most / seconds), (limits.current().frames - 1) / seconds) or 1 / seconds
    looking = Sampling(fps=rate, start=sampling.start, end=sampling.end, snap=sampling.snap)
    candidates = sorted(set(looking.frames(index, planned.model)))

    room = _KEPT_BYTES // (math.prod(index.geometry.size) * (3 if index.first.matrix else 6) // 2)
    spaced = set(evenly(range(len(candidates)), room * 3 // 4 // most * most or min(room, most)))
    watcher, kept = Watcher(rate), dict[int, Pixels]()
    for cells in _in_order(index, candidates, spaced, kept, room - len(spaced)):
        watcher.see(cells)

    # A model that merges frames gives a group one time, so unevenly spaced ones must not share.
    merged = math.ceil(most / (np.count_nonzero(tokens) or most))
    group = 1 if watcher.is_always_moving and len(candidates) >= merged else merged
    places = watcher.choose(max(1, most // group), spaced)
    frames = [candidates[it] for it in places for _ in range(group)]
    logger.debug("%s: chose %d of %d frames", index.source.name, len(places), len(candidates))
    pictures = {it: at_hand(index.source.name, kept[it]) for it in frames if it in kept}
    recipe = planned.recipe._replace(max_tokens=sum(tokens) or None)
    return recipe.plan(replace(index, pictures={**pictures, **index.pictures}), frames)


def _in_order(
    index: VideoIndex, frames: Sequence[int], spaced: set[int], kept: dict[int, Pixels], spare: int
) -> Iterator[NDArray[Any]]:
    """Thumbnails. `kept` gets the frames at the `spaced` places, and up to `spare` others that are
    likely to be chosen, since they change much more than the one before did."""
    plan, places = _thumbnail_plan(index), {frame: n for n, frame in enumerate(frames)}
    waiting: dict[int, tuple[NDArray[Any], int]] = {}  # with the number of cells that changed
    backend, turn = CpuBackend(), 0
    for stretch in _stretches(index, frames):
        with contextlib.closing(load_frames(index, stretch)) as groups:
            for frame, pixels in (it for group in groups for it in group):
                if (place := places[frame]) < turn:
                    continue  # a decoder that starts again repeats frames
                cells = torch.empty(*plan.stages[0].size[::-1], 3, dtype=torch.uint8, device="cpu")
                backend.run([Stack(plan, pixels, [(0,)])], [cells])
                before, stirred = waiting.get(place - 1, (None, 0))
                stir = 0 if before is None else int(differing(cells.numpy(), before).sum())
                if place in spaced or (spare > 0 and (stir > 2 * stirred or not place)):
                    kept[frame], spare = pixels, spare - (place not in spaced)
                waiting[place] = cells.numpy(), stir
                while turn in waiting:
                    yield waiting[turn][0]
                    waiting.pop(turn - 1, None)
                    turn += 1


def _thumbnail_plan(index: VideoIndex) -> Plan:
    width, height = size = index.geometry.size
    side = max(max(size) / _CELLS, _SMALLEST_CELL)
    cells = math.ceil(width / side), math.ceil(height / side)
    window = Window(tiles(cells, cells, channels_last=True))
    return Plan(size, (resample(size, cells, "box", "pillow", window),))


def _stretches(index: VideoIndex, frames: Sequence[int]) -> list[list[int]]:
    """Frames from different keyframes arrive in any order. Each stretch begins at a keyframe."""
    if not index.packets:
        return [list(frames)]
    starts = np.flatnonzero(np.diff(index.packets.keyframe_for(frames))) + 1
    _, firsts = np.unique(starts // _STRETCH, return_index=True)
    cuts = [it for it in starts[firsts] if it >= _STRETCH]
    return [it.tolist() for it in np.split(np.asarray(frames), cuts)]
