"""Whether to trace. Both ways give the same result, and for little work tracing takes longer."""

import collections
import statistics
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from pyvlpre.runtime import logger

T = TypeVar("T")

_FIRST_TRIALS, _PERIOD = 16, 512  # in calls; after the first, two of each period are trials
_MARGIN = 0.85  # the stock code is a little slower in trials than when it always runs
_LONG = 5e-3  # seconds, beside which the cost of tracing does not count


class Race:
    """Between the two ways, for pictures of about one size. Threads may share it, since a lost
    count or time costs nothing."""

    def __init__(self) -> None:
        self._calls, self._traces = 0, True
        self._times = {it: collections.deque[float](maxlen=8) for it in (True, False)}

    def run(self, traced: Callable[[], T], stock: Callable[[], T]) -> T:
        traces, is_a_trial = self.next()
        if not is_a_trial:
            return traced() if traces else stock()
        started = time.perf_counter()
        result = traced() if traces else stock()
        self.record(traces, seconds := time.perf_counter() - started)
        logger.debug("a trial took %.2f ms, %s", 1000 * seconds, "traced" if traces else "as it is")
        return result

    def next(self) -> tuple[bool, bool]:
        """Whether the next call is to be traced, and whether it is a trial."""
        number, self._calls = self._calls, self._calls + 1
        if number >= _FIRST_TRIALS and number % _PERIOD > 1:
            return self._traces, False
        is_long = min(self._times[True].copy(), default=_LONG) >= _LONG
        return number < 2 or number % 2 == 0 or is_long, True

    def record(self, was_traced: bool, seconds: float) -> None:
        self._times[was_traced].append(seconds)
        traced, stock = (self._times[it].copy() for it in (True, False))
        if traced and stock:
            self._traces = _usual(traced) < _MARGIN * _usual(stock)


def _usual(times: Iterable[float]) -> float:
    """One long time may be chance. A median would also hide that torch's threads often stall while
    a decoder keeps the cores busy."""
    rising = sorted(times)
    return statistics.fmean(rising[:-1] or rising)
