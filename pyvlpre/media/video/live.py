"""A video that is decoded as it arrives, with the numbers and times that its index would give."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from pyvlpre.errors import DamageError
from pyvlpre.media.feed import Feed
from pyvlpre.media.image.pictures import Picture, at_hand
from pyvlpre.media.video.container import Container, Packet, showing_time
from pyvlpre.media.video.continuity import Continuity
from pyvlpre.media.video.index import JUMP, Request, index_of_frames
from pyvlpre.media.video.opening import films_in, open_feed, read_errors
from pyvlpre.media.video.pyav import av
from pyvlpre.media.video.reading import check_colours, pixels_of
from pyvlpre.media.video.sequential import sequential_frames
from pyvlpre.runtime.threads import num_threads

_FORMATS = ("mpegts", "matroska", "mp4")
_FOR_ONE_THREAD = 2048 * 1152  # pixels. Each further thread holds a frame back
_MOST_THREADS = 4
_MOST_EARLY = 16  # frames


class Shown(NamedTuple):
    number: int
    time: float
    picture: Callable[[], Picture] | None  # None for the video's end, which comes last


class _LiveContainer(Container):
    """It cannot go back, so whatever looks at the file apart from FFmpeg sees only its start."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._continuity = feed, Continuity()
        feed.watch = self._continuity.add
        self.waits_for_a_keyframe, self.count = False, 0  # of its packets so far
        self.stamps: collections.deque[int] | None = collections.deque()  # for as long as they rise
        self._latest = -math.inf
        self._others = collections.deque[float](maxlen=1 << 14)
        super().__init__(feed.start(), quick=True, alpha=True)

    def _open(self, stack: contextlib.ExitStack, quick: bool, hwaccel: Any) -> Any:
        return open_feed(self._feed)

    def _pick_stream(self) -> av.VideoStream:
        if not any(it in self.format for it in _FORMATS):
            kinds = "MPEG-TS, fragmented MP4 or Matroska"
            raise self.source.error(f"a live video must be {kinds}, not {self.format}")
        films, best = films_in(self._input, self.source), self._input.streams.best("video")
        if (chosen := best if best in films else films[0]).codec_context is None:
            raise self.source.error("there is no decoder for the video's codec")
        return chosen

    def packets(self) -> Iterator[Packet]:
        try:
            with contextlib.closing(self._input.demux()) as demuxed:
                for packet in demuxed:
                    self._feed.check()
                    if packet.size and packet.stream.index != self.stream.index:
                        self._note_other(packet)
                    elif packet.size and (packet.is_keyframe or not self.waits_for_a_keyframe):
                        self.waits_for_a_keyframe, self.count = False, self.count + 1
                        self._note(packet)
                        yield packet
        except IndexError:  # PyAV's, at the end, for a stream that began after the others
            pass
        except read_errors() as error:
            self._feed.check()
            if not self.count:
                return
            cause = f"near byte {self._feed.count}: {getattr(error, 'strerror', None) or error}"
            raise DamageError(self.source.name, cause) from error
        self._feed.check()

    def _note(self, packet: Packet) -> None:
        stamp, stamps = showing_time(packet), self.stamps
        if stamps is None or packet.is_discard:
            return
        if stamp is None or stamp <= self._latest:
            self.stamps = None
        else:
            stamps.append(stamp)
            self._latest = stamp

    def _note_other(self, packet: Packet) -> None:
        if self.clock_may_jump and packet.pts is not None and packet.time_base:
            time = float(packet.pts * packet.time_base - (self.stream.start_time or 0) * self.tick)
            if not self._others or abs(time - self._others[-1]) >= 1:
                self._others.append(time)

    def times_of_other_streams(self) -> list[float]:
        """One for each second of late."""
        return list(self._others)

    def lost_before(self, packet: Packet | None) -> bool:
        return self._continuity.lost_before(None if packet is None else packet.pos or 0)


class _Clock:
    """Does frame by frame what index.py does with all the stamps. Its times are in ticks."""

    def __init__(self, container: _LiveContainer) -> None:
        self._container = container
        self._steps = collections.deque[float](maxlen=255)
        self._stamp: int | None = None
        self._count, self._stated, self._elapsed = 0, 0.0, 0.0

    def time_of(self, frame: av.VideoFrame) -> float:
        before, self._stamp = self._stamp, self._stamp_of(frame)
        if self._count:
            step = self._step_from(before)
            self._elapsed += self._usual_step if self._is_jump(step) else step
            self._stated += step
            if step:
                self._steps.append(step)
        self._count += 1
        return self._in_seconds(self._elapsed)

    def _step_from(self, before: int | None) -> float:
        """A frame that is a little early waits, since the later ones cannot be sorted in. One that
        is much too early starts the clock anew."""
        if before is None or self._stamp is None:
            return self._usual_step
        if self._stamp >= before:
            return float(self._stamp - before)
        if before - self._stamp > _MOST_EARLY * self._usual_step:
            return self._usual_step
        self._stamp = before
        return 0

    def end(self, last: av.VideoFrame) -> float:
        mean = self._elapsed / (self._count - 1) if self._elapsed else self._usual_step
        return self._in_seconds(self._elapsed + (last.duration or max(1, round(mean))))

    def _stamp_of(self, frame: av.VideoFrame) -> int | None:
        """Stamps that rise from packet to packet may be decoding times. They go in their turn."""
        if not (stamps := self._container.stamps) or frame.pts is None:
            return frame.pts
        while frame.key_frame and len(stamps) > 1 and stamps[0] < frame.pts:
            stamps.popleft()  # of packets that gave no frame
        return stamps.popleft()

    @property
    def _usual_step(self) -> float:
        if self._steps:
            return sorted(self._steps)[(len(self._steps) - 1) // 2]
        return float(1 / ((self._container.stream.guessed_rate or 25) * self._container.tick))

    def _is_jump(self, step: float) -> bool:
        container, seconds = self._container, self._in_seconds
        if not container.clock_may_jump or seconds(step) <= JUMP:
            return False
        first, last = (seconds(self._stated + step * it) for it in (0.4, 0.6))
        has_sound = any(first <= it < last for it in container.times_of_other_streams())
        return seconds(step - self._usual_step) > JUMP and not has_sound

    def _in_seconds(self, ticks: float) -> float:
        return ticks * self._container.tick.numerator / self._container.tick.denominator


def live_frames(feed: Feed, salvage: bool, converts: bool) -> Generator[Shown, None, None]:
    """Each frame as soon as it is decoded. Its pixels are converted only if they are asked for."""
    with contextlib.closing(_LiveContainer(feed)) as container:
        frames = _decoded(container, salvage)
        if (last := next(frames, None)) is None:
            raise _without_frames(container)
        container.source = feed.start(keeps=False)
        index = index_of_frames(
            Request(container.source, converts=converts), container, iter([last])
        )
        check_colours(index)

        def picture(number: int, frame: av.VideoFrame) -> Picture:
            shown = at_hand(feed.name, pixels_of(index, number, frame))
            return shown._replace(orientation=index.geometry.orientation)

        clock, number = _Clock(container), 0
        for number, last in enumerate(itertools.chain([last], frames)):  # noqa: B020
            yield Shown(number, clock.time_of(last), functools.partial(picture, number, last))
        yield Shown(number + 1, clock.end(last), None)


def _without_frames(container: Container) -> Exception:
    advice = "; an MP4 that is piped or followed must be fragmented" * ("mp4" in container.format)
    return container.source.error(f"the video has no frames that can be decoded{advice}")


def _decoded(container: _LiveContainer, salvage: bool) -> Iterator[av.VideoFrame]:
    """With `salvage`, it goes on at the first keyframe after any damage."""
    is_large = container.context.width * container.context.height > _FOR_ONE_THREAD
    threads = min(num_threads(), _MOST_THREADS) if is_large else 1
    while True:
        count = container.count
        try:
            yield from sequential_frames(container, threads)
            return
        except DamageError:
            if not salvage:
                raise
            if container.count == count:  # nothing more can be read
                return
        container.context.flush_buffers()
        container.waits_for_a_keyframe = True
