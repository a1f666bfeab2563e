"""Divides the wanted frames among the threads, so that all of these finish together."""

import collections
import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from pyvlpre.media.video.packets import PacketMap

_SLACK = 0.1  # by which a run may be late, since a decoder's threads have a cost too


class Run(NamedTuple):
    """Frames that are decoded from one keyframe."""

    keyframe: int  # a packet number
    frames: tuple[int, ...]  # ascending
    threads: int = 1  # that its decoder should have, at least


def runs_for(packets: PacketMap, frames: Sequence[int], threads: int) -> list[Run]:
    """In the order in which to start them, which is longest first. `frames` ascend."""
    pairs = zip(packets.keyframe_for(frames).tolist(), frames, strict=True)
    runs = [
        Run(keyframe, tuple(frame for _, frame in group))
        for keyframe, group in itertools.groupby(pairs, key=lambda pair: pair[0])
    ]
    runs = _joined(packets, runs, threads)
    costs = {run: _cost(packets, run) for run in runs}
    runs.sort(key=lambda run: -costs[run])
    counts = thread_counts([costs[run] for run in runs], threads)
    return [run._replace(threads=count) for run, count in zip(runs, counts, strict=True)]


def _joined(packets: PacketMap, runs: list[Run], threads: int) -> list[Run]:
    """A run that ends in an open group decodes the next one's keyframe. While there are runs to
    spare, such a pair becomes one."""
    joined: list[Run] = []
    left = collections.deque(runs)
    while left:
        run = left.popleft()
        last = packets.frame_packets[list(run.frames)].max()
        if left and last >= left[0].keyframe and len(joined) + len(left) >= threads:
            run = Run(run.keyframe, run.frames + left.popleft().frames)
        joined.append(run)
    return joined


def _cost(packets: PacketMap, run: Run) -> float:
    """In bytes. A packet of the usual size spends about a third of its time on them."""
    wanted = packets.frame_packets[list(run.frames)] - run.keyframe
    span = slice(run.keyframe, run.keyframe + wanted.max() + 1)
    is_decoded = ~packets.dispensable[span]
    is_decoded[wanted] = True
    return float((packets.ids[span, 1][is_decoded] + 2 * packets.mean_size).sum())


def thread_counts(costs: Sequence[float], threads: int) -> list[int]:
    """Each run starts when a thread is free. One that would end well after the others gets the
    threads that they leave idle."""
    end, free_at, counts = sum(costs) / threads, [0.0] * threads, []
    for cost in costs:
        start = heapq.heapreplace(free_at, free_at[0] + cost)
        is_late = start + cost > end * (1 + _SLACK)
        counts.append(min(threads, math.ceil(cost / (end - start))) if is_late else 1)
    return counts
