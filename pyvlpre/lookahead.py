"""Working on later inputs while the caller uses an earlier result."""

import collections
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")

Reserve = Callable[[int], None]


class _Budget:
    """Bytes of results not yet handed over. The job that is awaited never waits for room."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._reserved: dict[int, int] = {}
        self._awaited = 0
        self._closed = False
        self._changed = threading.Condition()

    def reserve(self, job: int, size: int) -> None:
        def may_go() -> bool:
            fits = sum(self._reserved.values()) + size <= self._limit
            return self._closed or job == self._awaited or fits

        with self._changed:
            self._reserved.pop(job, None)
            # At exit the interpreter joins this thread before it closes a forgotten generator.
            while not self._changed.wait_for(may_go, timeout=0.2):
                self._closed |= not threading.main_thread().is_alive()
            if self._closed:
                raise CancelledError
            self._reserved[job] = size

    def hand_over(self) -> None:
        with self._changed:
            self._reserved.pop(self._awaited, None)
            self._awaited += 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def map_ahead(
    work: Callable[[A, Reserve], T], inputs: Iterable[A], depth: int, max_bytes: int
) -> Iterator[T]:
    """Like `map`, with up to `depth` jobs under way. A job reserves its bytes before using them."""
    budget = _Budget(max_bytes)
    pending: collections.deque[Future[T]] = collections.deque()
    numbered = enumerate(inputs)

    def run(job: int, value: A) -> T:
        return work(value, lambda size: budget.reserve(job, size))

    def top_up() -> None:
        try:
            for job, value in itertools.islice(numbered, depth - len(pending)):
                pending.append(executor.submit(run, job, value))
        except Exception as error:  # raised in its turn, after the results before it
            pending.append(Future())
            pending[-1].set_exception(error)

    def next_result() -> T:
        result = pending.popleft().result()
        budget.hand_over()
        top_up()
        return result

    executor = ThreadPoolExecutor(depth, thread_name_prefix="pyvlpre-ahead")
    try:
        top_up()
        while pending:
            yield next_result()
    finally:
        budget.close()
        executor.shutdown(cancel_futures=True)
