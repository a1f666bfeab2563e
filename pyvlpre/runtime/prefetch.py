"""Working on later inputs while the caller uses an earlier result."""

import collections
import contextlib
import contextvars
import functools
import os
import threading
import weakref
from collections.abc import (
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    MappingView,
    Sequence,
    Set,
)
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pyvlpre.runtime import cancellation

A = TypeVar("A")
R = TypeVar("R")
T = TypeVar("T")

Prepared = tuple[int, Callable[[], T]]  # the bytes that a result will take, and how to make it

_SECONDS_FOR_AN_INPUT = 2


@dataclass
class _Job(Generic[T]):
    prepared: "Future[Prepared[T]]"
    result: "Future[T] | None" = None


def _unless_abandoned(work: Callable[..., R], *arguments: Any) -> R:
    cancellation.check()
    return work(*arguments)


class _Window(Generic[T]):
    """The jobs under way. No worker waits for room, so a forgotten iterator holds up nothing."""

    def __init__(self, threads: int, depth: int, max_bytes: int, stop: cancellation.Stop) -> None:
        self.jobs: collections.deque[_Job[T]] = collections.deque()
        self._abandoned = stop
        self._executor: ThreadPoolExecutor | None = ThreadPoolExecutor(
            threads, "pyvlpre-ahead", cancellation.obey, (self._abandoned,)
        )
        self._depth, self._max_bytes = depth, max_bytes
        self._lock = threading.Condition()
        self._is_fed = False
        self.feeder: threading.Thread | None = None
        if threading.current_thread() is threading.main_thread():
            _of_the_main_thread.add(self)

    def feed(self, prepare: Callable[[A], Prepared[T]], inputs: Iterator[A], waits: bool) -> None:
        """Takes inputs while there is room; or if it `waits` for room, until they end."""
        try:
            while not self._is_fed:
                with self._lock:
                    self._lock.wait_for(lambda: not waits or self._is_fed or self._has_room())
                    if self._is_fed or not self._has_room():
                        return
                self._add(self._submit(prepare, next(inputs)))
        except BaseException as error:
            if not (waits or isinstance(error, Exception)):
                raise
            if not isinstance(error, StopIteration):
                failed: Future[Prepared[T]] = Future()
                failed.set_exception(error)
                self._add(failed)
            self._stop_feeding()

    def _submit(self, work: Callable[..., R], *arguments: Any) -> "Future[R]":
        if (executor := self._executor) is None:
            raise RuntimeError("the iterator has been closed")
        return executor.submit(_unless_abandoned, work, *arguments)

    def _has_room(self) -> bool:
        return len(self.jobs) < self._depth

    def _stop_feeding(self) -> None:
        with self._lock:
            self._is_fed = True
            self._lock.notify_all()

    def _add(self, prepared: "Future[Prepared[T]]") -> None:
        with self._lock:
            self.jobs.append(_Job(prepared))
            self._lock.notify_all()
        prepared.add_done_callback(self._start_those_that_fit)

    def has_more(self) -> bool:
        with self._lock:
            self._lock.wait_for(lambda: self.jobs or self._is_fed)
            if self._abandoned.is_set():
                raise RuntimeError("this iterator was stopped when the main thread ended")
            return bool(self.jobs)

    def _start_those_that_fit(self, _: Any = None) -> None:
        with self._lock:
            total = 0
            for job in self.jobs:
                if not job.prepared.done() or job.prepared.exception():
                    return
                size, make = job.prepared.result()
                total += size
                if total > self._max_bytes and job is not self.jobs[0]:
                    return
                try:
                    job.result = job.result or self._submit(make)
                except RuntimeError:  # closed, or the interpreter is exiting
                    return

    def close(self) -> None:
        self._abandoned.set()
        self._stop_feeding()
        # Its threads end once it is dropped. `shutdown` would run the jobs' callbacks, which take
        # our lock, under a lock of the executor's, which `submit` takes under ours.
        self._executor = None
        with self._lock:
            self.jobs.clear()  # their callbacks refer back to this object
        # The inputs are their owner's again, and must not be running when the interpreter ends.
        feeder, self.feeder = self.feeder, None
        if feeder and feeder is not threading.current_thread():
            feeder.join(_SECONDS_FOR_AN_INPUT)

    def take(self) -> T:
        job = self.jobs[0]
        _, make = job.prepared.result()
        self._start_those_that_fit()
        result = job.result.result() if job.result else make()
        with self._lock:
            self.jobs.popleft()
            self._lock.notify_all()
        self._start_those_that_fit()
        return result


_of_the_main_thread: "weakref.WeakSet[_Window[Any]]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_of_the_main_thread.clear)


def _abandon_at_exit() -> None:
    for window in list(_of_the_main_thread):
        window.close()


# Python waits for the executors' threads before it calls what `atexit` has registered.
with contextlib.suppress(RuntimeError):  # it is exiting already
    threading._register_atexit(_abandon_at_exit)  # type: ignore[attr-defined]


def is_collection(inputs: Iterable[Any]) -> bool:
    """Whether they are all there already, so that taking one neither waits nor uses it up. A length
    does not tell: a progress bar or a DataLoader may have one, and drain a queue."""
    return isinstance(inputs, Sequence | Set | Mapping | MappingView) or hasattr(
        inputs, "__array__"
    )


def off_the_main_thread(work: Callable[[], T]) -> T:
    """For work within which a KeyboardInterrupt could get lost. It comes here instead."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    (result,) = map_ahead(lambda it: (0, it), [work], depth=1, max_bytes=1)
    return result


def map_ahead(
    prepare: Callable[[A], Prepared[T]],
    inputs: Iterable[A],
    depth: int,
    max_bytes: int,
    threads: int | None = None,
    blocking: bool = False,
    stop: cancellation.Stop | None = None,
) -> Generator[T, None, None]:
    """Like `map`, with up to `depth` jobs under way, whose results take at most `max_bytes`.

    The next result is made whatever its size. An error is raised in its turn. If the inputs
    are `blocking`, a thread of its own takes them, so that finished results do not wait for them.
    `stop` is set when the iterator ends.
    """
    window: _Window[T] = _Window(threads or depth, depth, max_bytes, stop or cancellation.Stop())
    feed = functools.partial(window.feed, prepare, iter(inputs), blocking)

    def take() -> T:
        result = window.take()
        if not blocking:
            feed()
        return result

    try:
        if blocking:
            run = contextvars.copy_context().run
            feeder = threading.Thread(target=run, args=(feed,), name="pyvlpre-feed", daemon=True)
            feeder.start()
            window.feeder = feeder
        else:
            feed()
        while window.has_more():
            yield take()
    finally:
        window.close()
