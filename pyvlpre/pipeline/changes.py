"""Telling from a stream of thumbnails which frames show something new, and choosing among them."""

import collections
import statistics
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# In levels: the difference at which a cell of a thumbnail has changed, without noise and at most.
_LEAST, _MOST = 6, 20
_MEMORY = 60  # seconds after which a cell's changes count half
_BUSY = 0.05  # while this share of the cells keeps changing, no change is an event
_LATELY = 7  # candidates
_STRIKING = 0.5  # in cells that have never changed before
_PARTS = 4  # of the range, each of which gets a frame


def differing(cells: NDArray[Any], others: NDArray[Any]) -> NDArray[np.bool_]:
    """Most of a still scene's difference is noise, so a high percentile measures that."""
    distances = np.abs(cells.astype(np.int16) - others)
    noise = np.percentile(distances[::3, ::3], 90)
    return distances.max(2) > min(_LEAST + 3.5 * noise, _MOST)


class Watcher:
    """Is shown the candidates in order, and keeps a few numbers for each.

    An event is a run of changes in cells that seldom change. So a clock or a speaker in a corner
    makes every frame a changed one, but hides no event.
    """

    def __init__(self, rate: float) -> None:
        self.changed: list[int] = []  # by their places among the candidates
        self.events: list[tuple[float, int]] = []  # the strength, and the place that shows it best
        self.count = 0
        self._fading = 0.5 ** (1 / (rate * _MEMORY))
        self._shares = collections.deque([0.0] * (_LATELY // 2), _LATELY)  # of cells that changed
        self._before: NDArray[Any] | None = None  # the picture before the present event
        self._farthest = 0

    def see(self, cells: NDArray[np.uint8]) -> None:
        if not self.count:
            self._known, self._habits = cells.astype(np.int16), np.zeros(cells.shape[:2])
            self.changed.append(0)
            self.events.append((_STRIKING, 0))
        moved = differing(cells, self._known)
        is_busy = statistics.median(self._shares) > _BUSY
        if is_busy and self.count <= _LATELY:
            self.events.clear()  # it was moving from the start
        surprise = 0 if is_busy else float(((1 + self._habits[moved]) ** -2).sum())
        if surprise < _STRIKING:
            self._before = None
        else:
            self._follow(cells, surprise)
        if moved.any():
            self.changed.append(self.count)
        # Unless much is new, cells that have not changed keep their values: a slow change adds up.
        np.copyto(self._known, cells, where=moved[..., None] | (moved.mean() > _BUSY))
        self._habits = self._habits * self._fading + moved
        self._shares.append(float(moved.mean()))
        self.count += 1

    def _follow(self, cells: NDArray[np.uint8], surprise: float) -> None:
        """An event is best shown by its frame that differs most from what was there before."""
        if self._before is None:
            self._before, self._farthest = self._known.copy(), 0
            self.events.append((0, self.count))
        strength, place = self.events[-1]
        distance = int(np.abs(cells - self._before)[differing(cells, self._before)].sum())
        if distance > self._farthest:
            self._farthest, place = distance, self.count
        self.events[-1] = max(strength, surprise), place

    @property
    def is_always_moving(self) -> bool:
        return len(self.changed) >= 0.9 * self.count

    def choose(self, most: int, at_hand: Collection[int]) -> list[int]:
        """Places, ascending. Those `at_hand` are preferred, where many would do as well."""
        parts = max(1, min(_PARTS, most // 2, self.count))

        def part(place: int) -> int:
            return place * parts // self.count

        seen = set(map(part, self.changed))
        anchors = [it for it in evenly(range(self.count), parts) if part(it) not in seen]
        if len(self.changed) <= (room := most - len(anchors)):
            return sorted([*self.changed, *anchors])
        pool = [it for it in self.changed if it in at_hand]
        spread, events = evenly(pool if len(pool) >= 0.75 * room else self.changed, room), []
        counts = collections.Counter(map(part, spread))
        # Each event takes the nearest frame's place, unless another part would be left with none.
        for _, place in sorted(self.events, key=lambda it: -it[0])[:room]:
            if spare := [it for it in spread if part(it) == part(place) or counts[part(it)] > 1]:
                spread.remove(given_up := min(spare, key=lambda it: abs(it - place)))
                counts[part(given_up)] -= 1
                counts[part(place)] += 1
                events.append(place)
        return sorted({*spread, *events, *anchors})


def evenly(values: Sequence[int], count: int) -> list[int]:
    count = min(count, len(values))
    return [values[(2 * n + 1) * len(values) // (2 * count)] for n in range(count)]
