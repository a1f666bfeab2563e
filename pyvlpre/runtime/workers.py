"""The decoding threads, shared by all callers."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from pyvlpre.runtime import cancellation
from pyvlpre.runtime.threads import num_threads

K = TypeVar("K")
T = TypeVar("T")

Task = Callable[[], Iterable[T]]  # its long loops must call cancellation.check


class _Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.executor = ThreadPoolExecutor(size, thread_name_prefix="pyvlpre-decode")
        self.lanes: set[object] = set()


_pool: _Pool | None = None


def _forget_pool() -> None:
    global _pool
    _pool = None


os.register_at_fork(after_in_child=_forget_pool)


def _current_pool() -> _Pool:
    global _pool
    pool, size = _pool, num_threads()
    if pool is None or pool.size != size:
        pool = _pool = _Pool(size)  # the old one's threads end when its last caller lets go
    return pool


def threads_per_task() -> int:
    """A running task's fair share of the threads, for a decoder that has threads of its own."""
    pool = _current_pool()
    return max(1, pool.size // max(1, len(pool.lanes)))


def idle_threads() -> int:
    """Those that no caller's tasks occupy, or else one."""
    pool = _current_pool()
    return max(1, pool.size - len(pool.lanes))


class _Call(Generic[T]):
    """One caller's tasks. It queues one per thread at a time, so that callers take turns."""

    def __init__(self, tasks: Sequence[Task[T]], pool: _Pool) -> None:
        self._tasks = collections.deque(tasks)
        self._pool = pool
        self._changed = threading.Condition()
        self._results: list[T] = []
        self._error: BaseException | None = None
        self._stopped = cancellation.Stop()
        self._signals = (self._stopped, *cancellation.signals())
        self._running = 0
        self._unfinished = len(tasks)

    def start(self, most: int) -> bool:
        lanes = [object() for _ in range(min(len(self._tasks), self._pool.size, most))]
        self._pool.lanes.update(lanes)
        refused = [lane for lane in lanes if not self._queue(lane)]
        self._pool.lanes.difference_update(refused)
        return len(refused) < len(lanes)

    def _queue(self, lane: object) -> bool:
        try:
            self._pool.executor.submit(self._run_lane, lane)
        except RuntimeError:  # the main thread has ended, and executors take no more work
            return False
        return True

    def _run_lane(self, lane: object) -> None:
        while self._run_next() and self._tasks:
            if self._queue(lane):
                return
        self._pool.lanes.discard(lane)

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            self._stopped.set()
            self._changed.notify_all()

    def _run_next(self) -> bool:
        with self._changed:
            if self._stopped.is_set() or not self._tasks:
                return False
            task = self._tasks.popleft()
            self._running += 1
        cancellation.obey(*self._signals)
        try:
            for result in task():
                with self._changed:
                    self._changed.wait_for(self._has_room)
                    cancellation.check()
                    self._results.append(result)
                    self._changed.notify_all()
        except BaseException as error:
            self._fail(error)
        with self._changed:
            self._running -= 1
            self._unfinished -= 1
            self._changed.notify_all()
        return True

    def _has_room(self) -> bool:
        return self._stopped.is_set() or len(self._results) <= self._pool.size

    def take(self) -> list[T]:
        """Waits for results. None are left when the list is empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._results or self._error or not self._unfinished)
            if self._error:
                raise self._error
            results, self._results = self._results, []
            self._changed.notify_all()
            return results

    def stop(self) -> None:
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._running)
            self._error = None  # its traceback refers back to this object
            self._results.clear()


def arrivals(
    tasks: Sequence[Task[T]], *, overlap: bool = True, most: int | None = None
) -> Generator[list[T], None, None]:
    """Runs the tasks, and yields whatever they have produced since the last time.

    Tasks pause while about one result per thread is waiting, which bounds memory. The first error
    stops the others. None is still running once the generator is closed. Without `overlap`, a lone
    task runs on the calling thread. `most` limits how many run at once.
    """
    pool = _current_pool()
    call = _Call(tasks, pool)
    try:
        if pool.size > 1 and (overlap or len(tasks) > 1) and call.start(most or pool.size):
            while results := call.take():
                yield results
                del results
            return
    finally:
        call.stop()
    for task in tasks:
        cancellation.check()
        yield from ([result] for result in task())


def in_parallel(
    work: Callable[[K], T], keys: Iterable[K], *, overlap: bool = False
) -> Iterator[tuple[K, T]]:
    """Each key with its result, as they become ready. `overlap` is that of `arrivals`."""

    def task(key: K) -> list[tuple[K, T]]:
        return [(key, work(key))]

    tasks = [functools.partial(task, it) for it in keys]
    with contextlib.closing(arrivals(tasks, overlap=overlap)) as groups:
        for group in groups:
            yield from group
