"""What a call that only counts can tell of its pictures."""

import collections
import math
from collections.abc import Iterable, Sequence

from pyvlpre.plan import Size
from pyvlpre.plan.geometry import Geometry
from pyvlpre.tracing.lazy import Lazy
from pyvlpre.tracing.pieces import Root, dense, moved
from pyvlpre.tracing.views import Seen, views_in


class Survey:
    def __init__(self) -> None:
        self._resized: list[Size] = []
        self._views = collections.defaultdict[Root, list[Seen]](list)
        self._inputs: list[Root] = []

    def see(self, result: Lazy) -> None:
        sources = [it.source for it in result.buffer.pieces if it.source]
        self._resized += [it.stages[0].size for it in sources if it.is_resized]
        if result.ndim > 1:
            pieces = moved(result.buffer.pieces, result.place, dense(result.shape))
            for view in views_in(pieces, result.shape):
                self._views[view.root].append(view)

    def finish(self, inputs: Iterable[Root]) -> None:
        """For a call that has been traced to its end."""
        self._inputs = list(inputs)

    @property
    def resized(self) -> Size | None:
        """The largest size that a whole picture is resized to."""
        return max(self._resized, key=math.prod, default=None)

    def geometry(self, sizes: Sequence[Size]) -> list[Geometry] | None:
        """Of the images or videos that were given, if those are what the trace began with."""
        found = [self._views[it] for it in self._inputs]
        if [it.size for it in self._inputs] != list(sizes) or not all(found):
            return None
        views = [max(own, key=lambda it: it.rank) for own in found]
        return [Geometry(it.root.size, it.size, it.grid or (1, 1), 1, it.matrix) for it in views]
