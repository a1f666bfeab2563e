"""Decoding only what the wanted frames need, and checking the index on the way."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyvlpre.media.container import Container, Packet
from pyvlpre.media.index import PacketId, PacketMap
from pyvlpre.media.pyav import av
from pyvlpre.media.sequential import use_threads
from pyvlpre.media.source import Source
from pyvlpre.media.workers import threads_per_task


class Misprediction(Exception):
    """The decoder did not do what the timestamps said. See Note [Frame numbers]."""


class Run(NamedTuple):
    """Frames that are decoded from one keyframe."""

    keyframe: int  # a packet number
    frames: tuple[int, ...]  # ascending


def runs_for(packets: PacketMap, frames: Sequence[int]) -> list[Run]:
    """Longest first, so that the threads finish together. `frames` ascend."""
    pairs = zip(packets.keyframe_for(frames).tolist(), frames, strict=True)
    runs = [
        Run(keyframe, tuple(frame for _, frame in group))
        for keyframe, group in itertools.groupby(pairs, key=lambda pair: pair[0])
    ]
    return sorted(runs, key=lambda run: run.keyframe - int(packets.frame_packets[run.frames[-1]]))


class RunDecoder:
    """Decodes runs on any number of threads. Open files pass from one run to the next."""

    def __init__(
        self, source: Source, packets: PacketMap, hwaccel: Callable[[], Any] = lambda: None
    ) -> None:
        self._source = source
        self._hwaccel = hwaccel
        self._map = packets
        self._idle: list[Container] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def decode(self, run: Run, check: Callable[[], None]) -> Iterator[tuple[int, av.VideoFrame]]:
        container, packets = self._open_at(run.keyframe)
        try:
            yield from _decode_run(container.stream.codec_context, packets, self._map, run, check)
        except BaseException as error:
            on_hardware = container.stream.codec_context.is_hwaccel
            container.close()  # a decoder that has failed is not used again
            if on_hardware and isinstance(error.__cause__, av.FFmpegError):
                raise self._source.error(f"the hardware decoder failed: {error}") from error
            raise
        self._idle.append(container)

    def read(self, keyframe: int, end: int) -> Iterator[Packet]:
        """Packets from a keyframe up to `end`, not decoded."""
        container, packets = self._open_at(keyframe)
        self._idle.append(container)
        return itertools.islice(packets, end - keyframe)

    def _open(self) -> Container:
        return Container(self._source, quick=True, hwaccel=self._hwaccel())

    def _open_at(self, keyframe: int) -> tuple[Container, Iterator[Packet]]:
        """Containers seek by one timestamp or the other, and some land late. Failing both, the
        packets are read from the start, which is still far cheaper than decoding them."""
        container = None
        with contextlib.suppress(IndexError):
            container = self._idle.pop()
        if keyframe:
            container = container or self._open()
            earlier = self._map.keyframes[np.searchsorted(self._map.keyframes, keyframe) - 1]
            times = self._map.ids[keyframe, 0], *self._map.seek_times[[keyframe, earlier]]
            for time in dict.fromkeys(times):
                container.seek(int(time))
                if packets := self._find(container, keyframe):
                    container.stream.codec_context.flush_buffers()
                    return container, packets
        if container:
            container.close()
        container = self._open()
        return container, itertools.islice(container.packets(), keyframe, None)

    def _find(self, container: Container, keyframe: int) -> Iterator[Packet] | None:
        wanted = PacketId(*self._map.ids[keyframe].tolist())
        packets = container.packets()
        for packet in packets:
            found = PacketId.of(packet)
            if found == wanted:
                return itertools.chain([packet], packets)
            if found.pts >= wanted.pts:
                break
        return None


def _may_skip(decoder: av.VideoCodecContext, packets: PacketMap, run: Run) -> bool:
    """Whether unwanted frames that no other frame refers to can be left out."""
    pts = packets.ids[run.keyframe : packets.frame_packets[run.frames[-1]] + 2, 0]
    if (np.diff(pts) > 0).all():
        return False  # either there are no B-frames, or the timestamps hide them
    if decoder.name == "hevc":
        # With several temporal layers, a higher one may refer to a "non-reference" picture.
        after_sps_headers = (decoder.extradata or b"").split(b"\x42\x01")[1:]
        return {rest[0] & 0b1110 for rest in after_sps_headers if rest} == {0}
    return decoder.name == "h264"


def _decode_run(
    decoder: av.VideoCodecContext,
    stored: Iterator[Packet],
    packets: PacketMap,
    run: Run,
    check: Callable[[], None],
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Feeds packets until the last wanted frame comes out by itself: draining the decoder sooner
    would hide frames that are shown earlier than their timestamps say."""
    use_threads(decoder, threads_per_task())
    if decoder.name == "h264" and not decoder.is_open:  # it would guess, and drop frames if wrong
        decoder.reorder_depth = max(decoder.reorder_depth, packets.reorder_depth)
    skipping = _may_skip(decoder, packets, run)
    wanted = set(run.frames)
    pts = packets.ids[:, 0]
    expected = int(np.searchsorted(pts[packets.frame_packets], pts[run.keyframe]))
    skippable: set[int] = set()

    for number, packet in enumerate(itertools.chain(stored, [None]), run.keyframe):
        check()
        if packet is not None:
            if number >= len(pts) or PacketId.of(packet) != tuple(packets.ids[number].tolist()):
                raise Misprediction
            shown_as = int(packets.packet_frames[number])
            if skip := skipping and shown_as not in wanted:
                skippable.add(shown_as)
            decoder.skip_frame = "NONREF" if skip else "DEFAULT"
            packet.pts = number  # the frame will tell which packet it came from
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            raise Misprediction(error.strerror) from error
        for frame in frames:
            if frame.pts is None or not run.keyframe <= frame.pts < len(pts):
                raise Misprediction
            if pts[frame.pts] < pts[run.keyframe]:
                continue  # it leads an open group, whose references this run does not have
            index = int(packets.packet_frames[frame.pts])
            if frame.is_corrupt or index < expected or not skippable >= {*range(expected, index)}:
                raise Misprediction
            expected = index + 1
            if index in wanted:
                yield index, frame
            if index == run.frames[-1]:
                return
    raise Misprediction
