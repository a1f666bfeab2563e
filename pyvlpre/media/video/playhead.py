"""A place in a video that is kept between calls, for programs that ask for a frame at a time."""

import atexit
import contextlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from pyvlpre.media.pixels import Pixels
from pyvlpre.media.video import animation, forks
from pyvlpre.media.video.container import MOST_FRAME_THREADS
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.pyav import av
from pyvlpre.media.video.reading import count_forward, load_frames, pixels_of
from pyvlpre.media.video.runs import Run
from pyvlpre.media.video.seeking import RunDecoder
from pyvlpre.runtime.threads import num_threads

_PIXELS_AHEAD, _FRAMES_AHEAD = 1 << 25, 32  # the most that are decoded before they are asked for
_LEAST_RUN = 256  # frames, since a decoder is drained at the end of each
_REORDERED = 8  # frames that a decoder may have begun beyond one for each of its threads

_playheads: "weakref.WeakSet[Playhead]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_playheads.clear)


class Playhead:
    """While the numbers rise, each frame is decoded once at most. Between calls, a thread decodes
    the frames that follow. It ends when it is far enough ahead."""

    def __init__(self, index: VideoIndex) -> None:
        self._index = index
        self._room = max(2, min(_FRAMES_AHEAD, _PIXELS_AHEAD // math.prod(index.first.size)))
        self._forget()

    def _forget(self) -> None:
        self._process = os.getpid()
        self._stream: Generator[tuple[int, Pixels], None, None] | None = None
        self._helping = threading.Lock()  # which that thread holds
        self._ready: dict[int, Pixels] = {}
        self._reached = -1  # the last frame that the stream has given
        self._horizon = -1  # the last for which the helper is to work
        self._asked: tuple[frozenset[int], int] = frozenset(), -1  # in the last call, and its last

    def frames(self, wanted: Sequence[int]) -> Iterator[tuple[int, Pixels]]:
        """`wanted` ascends. The frames come in any order, and may come twice."""
        if self._process != os.getpid():
            self._forget()
        previous, last = self._asked[1], wanted[-1]
        is_rising = wanted[0] > previous or (wanted[0] == previous and previous in self._ready)
        if not is_rising:
            self._drop_stream()
        self._asked = frozenset(wanted), last
        starts = self._starts(wanted)
        near = self._count_near(wanted, starts, previous)
        yield from self._streamed(wanted[:near])

        # The last group stays open for the next call. Those before it are decoded side by side.
        if near < len(wanted):
            tail = starts.index(starts[-1])
            self._restart(wanted[tail])
            if middle := wanted[near:tail]:
                self._work_ahead(last)
                yield from (it for group in load_frames(self._index, middle) for it in group)
            yield from self._streamed(wanted[tail:])

        following = min(last + (1 if len(wanted) > 1 else last - previous), len(self) - 1)
        if is_rising and previous >= 0 and self._starts([following])[0] <= last + self._room:
            self._work_ahead(last + self._room)

    def __len__(self) -> int:
        return self._index.num_frames

    def _starts(self, frames: Sequence[int]) -> list[int]:
        """For each, the frame from which it is decoded."""
        if not (packets := self._index.packets):
            return [0] * len(frames)
        return packets.packet_frames[packets.keyframe_for(frames)].tolist()

    def _count_near(self, wanted: Sequence[int], starts: Sequence[int], previous: int) -> int:
        """How many of them the open stream is to give, since it will have begun their groups."""
        if not self._stream:
            return 0
        reach, place = min(num_threads(), MOST_FRAME_THREADS) + _REORDERED, self._reached
        for count, (before, start) in enumerate(zip([previous, *wanted], starts, strict=False)):
            if start > max(place, before) + reach:
                return count
        return len(wanted)

    def _is_wanted(self, number: int) -> bool:
        asked, last = self._asked
        return number > last or number in asked

    def _streamed(self, numbers: Sequence[int]) -> Iterator[tuple[int, Pixels]]:
        for number in numbers:
            if number not in self._ready:
                self._stop_helper()
            if number not in self._ready and not self._stream:  # the helper has met an error
                self._restart(number)
            while number not in self._ready:
                self._step()
            for passed in [it for it in list(self._ready) if it < number]:
                del self._ready[passed]
            yield number, self._ready[number]

    def _restart(self, first: int) -> None:
        self._drop_stream()
        # It must not refer to the playhead, which is to close its file as soon as it is dropped.
        self._stream = _stream(self._index, first, _weakly(self._is_wanted))
        self._reached = first - 1
        _playheads.add(self)
        forks.keep_in_children(self._stream)

    def _drop_stream(self) -> None:
        self._stop_helper()
        stream, self._stream, self._ready = self._stream, None, {}
        if stream:
            stream.close()

    def _step(self) -> None:
        assert self._stream
        try:
            number, pixels = next(self._stream, (None, None))
            if number is None or pixels is None:
                raise self._index.gone(self._reached + 1)
        except BaseException:
            self._stream = None
            raise
        self._ready[number], self._reached = pixels, number

    def _has_work_ahead(self) -> bool:
        return (
            bool(self._stream) and self._reached < self._horizon and len(self._ready) <= self._room
        )

    def _work_ahead(self, horizon: int) -> None:
        def work() -> None:
            # A call that needs the frame will meet the error again.
            with self._helping, contextlib.suppress(Exception):
                while self._has_work_ahead():
                    self._step()

        self._horizon = min(horizon, len(self) - 1)
        if num_threads() > 1 and not self._helping.locked() and self._has_work_ahead():
            with contextlib.suppress(RuntimeError):  # the interpreter is ending
                threading.Thread(target=work, name="pyvlpre-ahead").start()

    def _stop_helper(self) -> None:
        self._horizon = -1
        with self._helping:
            pass


@atexit.register
def _close_streams() -> None:
    """Later, the modules that closing needs would be gone."""
    for playhead in list(_playheads):
        playhead._drop_stream()


def _weakly(method: Callable[[int], bool]) -> Callable[[int], bool]:
    reference = weakref.WeakMethod(method)
    return lambda number: bool((alive := reference()) and alive(number))


def _stream(
    index: VideoIndex, first: int, is_wanted: Callable[[int], bool]
) -> Generator[tuple[int, Pixels], None, None]:
    """The wanted frames from that one to the end, in order."""
    numbers = range(first, index.num_frames)
    if index.is_animation:
        yield from (it for it in animation.load_frames(index, numbers) if is_wanted(it[0]))
        return
    frames = (
        _sound_frames(index, first, is_wanted) if index.packets else count_forward(index, numbers)
    )
    with contextlib.closing(frames):
        yield from ((n, pixels_of(index, n, frame)) for n, frame in frames if is_wanted(n))


def _sound_frames(
    index: VideoIndex, first: int, is_wanted: Callable[[int], bool]
) -> Generator[tuple[int, "av.VideoFrame"], None, None]:
    """A frame is held back until all that it may refer to have come out whole."""
    packets = index.packets
    assert packets
    is_sound_at = np.maximum.accumulate(packets.packet_frames)[packets.frame_packets]
    with contextlib.closing(RunDecoder(index.source, packets, index.has_alpha_beside)) as decoder:
        while first < index.num_frames:
            later = index.keyframes[np.searchsorted(index.keyframes, first + _LEAST_RUN) :]
            end = int(later[0]) if len(later) else index.num_frames
            keyframe, held = int(packets.keyframe_for([first])[0]), dict[int, av.VideoFrame]()
            run = Run(keyframe, tuple(range(first, end)), num_threads())
            with contextlib.closing(decoder.decode(run, is_wanted)) as frames:
                for number, frame in frames:
                    if number >= first:  # or else it is the second try
                        held[number] = frame
                    while held and is_sound_at[oldest := min(held)] <= number:
                        first = oldest + 1
                        yield oldest, held.pop(oldest)
            yield from sorted(held.items())
            first = end
