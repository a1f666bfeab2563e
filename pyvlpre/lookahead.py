"""Working on later inputs while the caller uses an earlier result."""

import collections
import itertools
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pyvlpre.media import cancellation

A = TypeVar("A")
T = TypeVar("T")

Prepared = tuple[int, Callable[[], T]]  # the bytes that a result will take, and how to make it


@dataclass
class _Job(Generic[T]):
    prepared: "Future[Prepared[T]]"
    result: "Future[T] | None" = None


class _Window(Generic[T]):
    """The jobs under way. No thread waits for room, so a forgotten iterator holds up nothing."""

    def __init__(self, threads: int, max_bytes: int) -> None:
        self.jobs: collections.deque[_Job[T]] = collections.deque()
        self._abandoned = threading.Event()
        self.executor = ThreadPoolExecutor(
            threads, "pyvlpre-ahead", cancellation.obey, (self._abandoned,)
        )
        self._max_bytes = max_bytes
        self._lock = threading.Lock()

    def add(self, prepared: "Future[Prepared[T]]") -> None:
        with self._lock:
            self.jobs.append(_Job(prepared))
        prepared.add_done_callback(self._start_those_that_fit)

    def _start_those_that_fit(self, _: Any = None) -> None:
        with self._lock:
            total = 0
            for job in self.jobs:
                if not job.prepared.done() or job.prepared.cancelled() or job.prepared.exception():
                    return
                size, make = job.prepared.result()
                total += size
                if total > self._max_bytes and job is not self.jobs[0]:
                    return
                try:
                    job.result = job.result or self.executor.submit(make)
                except RuntimeError:  # closed, or the interpreter is exiting
                    return

    def close(self) -> None:
        self._abandoned.set()
        self.executor.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self.jobs.clear()  # their callbacks refer back to this object

    def take(self) -> T:
        job = self.jobs[0]
        _, make = job.prepared.result()
        self._start_those_that_fit()
        result = job.result.result() if job.result else make()
        with self._lock:
            self.jobs.popleft()
        self._start_those_that_fit()
        return result


def map_ahead(
    prepare: Callable[[A], Prepared[T]],
    inputs: Iterable[A],
    depth: int,
    max_bytes: int,
    threads: int | None = None,
) -> Generator[T, None, None]:
    """Like `map`, with up to `depth` jobs under way, whose results take at most `max_bytes`.

    The next result is made whatever its size. An error is raised in its turn.
    """
    window: _Window[T] = _Window(threads or depth, max_bytes)
    remaining = iter(inputs)

    def top_up() -> None:
        try:
            for value in itertools.islice(remaining, depth - len(window.jobs)):
                window.add(window.executor.submit(prepare, value))
        except Exception as error:
            failed: Future[Prepared[T]] = Future()
            failed.set_exception(error)
            window.add(failed)

    def take() -> T:
        result = window.take()
        top_up()
        return result

    try:
        top_up()
        while window.jobs:
            yield take()
    finally:
        window.close()
