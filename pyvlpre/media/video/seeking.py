"""Decoding only what the wanted frames need, and checking the index on the way."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from pyvlpre.errors import DamageError
from pyvlpre.media.source import Source
from pyvlpre.media.video import table
from pyvlpre.media.video.bitstream.base import UNREADABLE
from pyvlpre.media.video.container import Container, Packet
from pyvlpre.media.video.opening import HardwareError
from pyvlpre.media.video.packets import PacketMap, identity
from pyvlpre.media.video.pyav import av, expect_reordering
from pyvlpre.media.video.runs import Run
from pyvlpre.runtime.workers import threads_per_task


class Misprediction(Exception):
    """The decoder did not do what the timestamps said. See Note [Frame numbers]."""


class RunDecoder:
    """Decodes runs on any number of threads. Open files pass from one run to the next."""

    def __init__(self, source: Source, packets: PacketMap, alpha: bool = False) -> None:
        self._source, self._alpha = source, alpha
        self._map = packets
        self._idle: list[Container] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def decode(
        self, run: Run, is_wanted: Callable[[int], bool] | None = None
    ) -> Generator[tuple[int, av.VideoFrame], None, None]:
        """Frames come twice if the run is tried again; see Note [Noticing damage]. `is_wanted` may
        turn each down just before it would be decoded."""
        for again in (False, True):
            container, packets = self._open_at(
                run.keyframe, _last_of(self._map, run), again, run.threads
            )
            decoder = container.decoder(1 if again else max(run.threads, threads_per_task()))
            if decoder.name == "h264" and not decoder.is_open:  # a wrong guess would drop frames
                expect_reordering(decoder, self._map.reorder_depth)
            with contextlib.ExitStack() as failure:
                failure.callback(container.close)  # a decoder that has failed is not used again
                try:
                    yield from _decode_run(decoder, packets, self._map, run, is_wanted)
                except (Misprediction, DamageError) as error:
                    if decoder.thread_count > 1:
                        continue
                    raise Misprediction from error
                failure.pop_all()
            self._idle.append(container)
            return

    def decode_in_hardware(
        self, borrow: Callable[[Container], contextlib.AbstractContextManager[Any]], run: Run
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        container, packets = self._open_at(run.keyframe, _last_of(self._map, run))
        try:
            with borrow(container) as decoder:
                yield from _decode_run(decoder, packets, self._map, run)
        except (Misprediction, DamageError) as error:
            if isinstance(error, Misprediction) and isinstance(error.__cause__, av.FFmpegError):
                raise HardwareError(self._source.name, error) from error
            raise Misprediction from error
        finally:
            self._idle.append(container)

    def read(self, keyframe: int, end: int) -> Iterator[Packet]:
        """Packets from a keyframe up to `end`, not decoded."""
        container, packets = self._open_at(keyframe, end - 1)
        self._idle.append(container)
        return itertools.islice(packets, end - keyframe)

    def _open(self) -> Container:
        return Container(self._source, quick=True, alpha=self._alpha)

    def _reused(self, threads: int) -> Container:
        """An open decoder cannot be given more threads."""
        with contextlib.suppress(IndexError):
            if (container := self._idle.pop()).allows(threads):
                return container
            container.close()
        return self._open()

    def _open_at(
        self, keyframe: int, last: int, fresh: bool = False, threads: int = 1
    ) -> tuple[Container, Iterator[Packet]]:
        table.announce(self._source, self._map, keyframe, last)
        container, packets = self._sought(keyframe, fresh, threads)
        if self._map.is_from_table:
            packets = _unless_irregular(table.checked(container, packets, self._map, keyframe))
        return container, packets

    def _sought(
        self, keyframe: int, fresh: bool, threads: int
    ) -> tuple[Container, Iterator[Packet]]:
        """Containers seek by one timestamp or the other, and some land late. Failing both, the
        packets are read from the start, which is still far cheaper than decoding them."""
        if keyframe:
            container = self._open() if fresh else self._reused(threads)
            earlier = self._map.keyframes[np.searchsorted(self._map.keyframes, keyframe) - 1]
            times = self._map.ids[keyframe, 0], *self._map.seek_times[[keyframe, earlier]]
            with contextlib.ExitStack() as failure:
                failure.callback(container.close)
                for time in dict.fromkeys(times):
                    container.seek(int(time))
                    if packets := self._find(container, keyframe):
                        container.context.flush_buffers()
                        failure.pop_all()
                        return container, packets
        container = self._open()
        return container, itertools.islice(container.packets(), keyframe, None)

    def _find(self, container: Container, keyframe: int) -> Iterator[Packet] | None:
        wanted = self._map.ids[keyframe].tolist()
        packets = container.packets()
        with contextlib.suppress(DamageError):  # a bad index may lead into the middle of a packet
            for packet in packets:
                found = identity(packet)
                if found == wanted:
                    return itertools.chain([packet], packets)
                if found[0] >= wanted[0]:
                    break
        return None


def _last_of(packets: PacketMap, run: Run) -> int:
    return int(packets.frame_packets[list(run.frames)].max())


def _unless_irregular(packets: Iterator[Packet]) -> Iterator[Packet]:
    try:
        yield from packets
    except UNREADABLE as error:
        raise Misprediction from error


def _decode_run(
    decoder: av.VideoCodecContext,
    stored: Iterator[Packet],
    packets: PacketMap,
    run: Run,
    is_wanted: Callable[[int], bool] | None = None,
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Ends only when the decoder is drained, since a frame that it holds back may turn out to be
    damaged, and those already yielded may refer to it."""
    pts, wanted = packets.ids[:, 0], set(run.frames)
    numbers = range(run.keyframe, _last_of(packets, run) + 1)
    owed, previous = set(wanted), -1

    for number, packet in itertools.chain(zip(numbers, stored, strict=False), [(-1, None)]):
        if packet is not None:
            if identity(packet) != packets.ids[number].tolist():
                raise Misprediction
            shown_as = int(packets.packet_frames[number])
            if is_wanted and shown_as in wanted and not is_wanted(shown_as):
                wanted.remove(shown_as)
                owed.remove(shown_as)
            if packets.dispensable[number] and shown_as not in wanted:
                continue  # even a skipped packet would take a turn on the decoder's threads
            if packets.may_skip:
                decoder.skip_frame = "DEFAULT" if shown_as in wanted else "NONREF"
            elif shown_as >= 0 and pts[number] >= pts[run.keyframe]:
                owed.add(shown_as)
            packet.pts = number  # the frame will tell which packet it came from
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            raise Misprediction(error.strerror) from error
        for frame in frames:
            if frame.pts is None or frame.pts not in numbers:
                raise Misprediction
            if pts[frame.pts] < pts[run.keyframe]:
                continue  # it leads an open group, whose references this run does not have
            index = int(packets.packet_frames[frame.pts])
            if frame.is_corrupt or index <= previous:
                raise Misprediction
            previous = index
            owed.discard(index)
            if index in wanted:
                yield index, frame
    if owed:
        raise Misprediction
