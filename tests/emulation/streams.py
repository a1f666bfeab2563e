"""CUDA's streams and events, at their laziest: work runs only when something waits for it."""

import collections
import contextlib
import itertools
import threading

lock = threading.RLock()
by_handle = {}
traffic = collections.Counter()  # "launches", and "uploaded" bytes
_handles = itertools.count()
_local = threading.local()


class Event:
    def __init__(self, **options):
        self._stream, self._count = DEFAULT, 0

    def record(self, stream=None):
        self._stream = stream or current()
        self._stream.refuse_in_a_graph("an event")
        self._count = self._stream.queued

    def query(self):
        return self._stream.done >= self._count

    def synchronize(self):
        with lock:
            while not self.query():
                self._stream.run_next()


class Stream:
    def __init__(self, device=None):
        self.cuda_stream = next(_handles)
        self.queued = self.done = 0
        self._queue = collections.deque()
        self.graph = None  # that is being captured
        by_handle[self.cuda_stream] = self

    def refuse_in_a_graph(self, what):
        if self.graph is not None:
            raise RuntimeError(f"{what} cannot be part of a graph")

    def enqueue(self, work):
        if self.graph is not None:
            return self.graph.launches.append(work)
        with lock:
            self._queue.append(work)
            self.queued += 1

    def run_next(self):
        try:
            self._queue.popleft()()
        finally:
            self.done += 1

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.enqueue(event.synchronize)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def query(self):
        return self.done == self.queued

    def synchronize(self):
        self.record_event().synchronize()


DEFAULT = Stream()


def current(device=None):
    return getattr(_local, "stream", DEFAULT)


@contextlib.contextmanager
def using(stream):
    before, _local.stream = current(), stream
    try:
        yield
    finally:
        _local.stream = before


def synchronize(device=None):
    for stream in list(by_handle.values()):
        stream.synchronize()


class Graph:
    """It repeats only our kernels. torch's operations run once, as they are captured."""

    def __init__(self):
        self.launches, self.pool = [], []

    def replay(self):
        for launch in self.launches:
            current().enqueue(launch)


@contextlib.contextmanager
def capturing(graph):
    synchronize()
    with using(stream := Stream()):
        stream.graph = graph
        try:
            yield
        finally:
            stream.graph = None
