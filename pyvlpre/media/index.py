"""Which frames a video has, and where they lie.

Note [Frame numbers]
Frame i is the i-th frame of a decode from the start. Usually the packets' timestamps tell which
packet that is, and reading them costs next to nothing. That is a prediction: it is made only for
streams that look well-behaved, and decoding checks it as it goes. Other streams, and those that
fail a check, are decoded from the start, once to count the frames and again to fetch them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.media.container import Container, Packet
from pyvlpre.media.frames import FrameFormat, Geometry, geometry_of
from pyvlpre.media.pyav import av
from pyvlpre.media.sequential import sequential_frames
from pyvlpre.media.source import Source
from pyvlpre.media.workers import threads_per_task

# Codecs in which a packet is one shown frame, and a keyframe needs nothing from before it.
_ONE_FRAME_A_PACKET = frozenset(
    {"av1", "dnxhd", "dvvideo", "h264", "hevc", "huffyuv", "jpeg2000", "mjpeg", "mpeg4", "png"}
    | {"prores", "rawvideo", "utvideo", "vp8", "vp9"}
)
_DEEPEST_REORDERING = 16
_NO_TIME = -(2**63)

Integers = NDArray[np.int64]


class PacketId(NamedTuple):
    """Enough to recognise a packet after a seek."""

    pts: int
    size: int
    position: int

    @staticmethod
    def of(packet: Packet) -> PacketId:
        pts = _NO_TIME if packet.pts is None else packet.pts
        return PacketId(pts, packet.size, packet.pos or 0)


@dataclass(frozen=True)
class PacketMap:
    """The prediction. Packets are numbered in the order in which they are stored."""

    ids: Integers  # one PacketId in each row
    seek_times: Integers  # by packet: the earlier of its two timestamps
    keyframes: Integers  # packet numbers
    frame_packets: Integers  # by frame: its packet
    packet_frames: Integers  # by packet: its frame, or -1 where an edit list hides it
    reorder_depth: int  # by the timestamps
    stated_reorder_depth: int  # by the stream's own header

    @property
    def may_hide_reordering(self) -> bool:
        return self.reorder_depth == 0 < self.stated_reorder_depth and len(self.ids) > 2

    def keyframe_for(self, frames: Sequence[int]) -> Integers:
        """The packets from which the frames are decoded. A frame that is stored after a keyframe
        but shown before it belongs to an open group, and needs the keyframe before."""
        pts = self.ids[:, 0]
        found = np.searchsorted(pts[self.keyframes], pts[self.frame_packets[frames]], side="right")
        return self.keyframes[found - 1]


@dataclass(frozen=True)
class VideoIndex:
    source: Source
    as_shown: bool  # see geometry_of
    codec: str
    first: FrameFormat
    geometry: Geometry
    times: NDArray[np.float64]  # in seconds from the first frame, never decreasing
    duration: float
    stated_fps: float | None  # the header's
    packets: PacketMap | None  # None where frames must be counted from the start

    @property
    def num_frames(self) -> int:
        return len(self.times)

    @property
    def fps(self) -> float:
        """The mean rate. The header's is more precise than rounded timestamps, where it fits."""
        stated = self.stated_fps
        if stated and abs(stated * self.duration - self.num_frames) < 0.5:
            return stated
        return self.num_frames / self.duration


def predict_index(source: Source, as_shown: bool) -> VideoIndex | None:
    """From timestamps, if they can be believed. See Note [Frame numbers]."""
    with contextlib.closing(Container(source, quick=True)) as container:
        decoder = container.stream.codec_context
        codec = decoder.codec.canonical_name
        if codec not in _ONE_FRAME_A_PACKET:
            return None
        decoder.thread_count = 1
        first_frame, rows = None, []
        for packet in container.packets():
            if packet.pts is None or packet.is_corrupt or not _is_one_frame(codec, packet):
                return None
            seek_time = packet.pts if packet.dts is None else min(packet.pts, packet.dts)
            flags = (packet.is_keyframe, packet.is_discard, packet.duration or 0)
            rows.append((*PacketId.of(packet), seek_time, *flags))
            if len(rows) == 1 and not (first_frame := _decode_alone(container, packet)):
                return None
        if first_frame is None or first_frame.interlaced_frame:  # a packet may be one field
            return None
        table = np.array(rows, np.int64)
        packets = _map_packets(
            table[:, :3], table[:, 3], table[:, 4] != 0, table[:, 5] != 0, decoder.reorder_depth
        )
        if packets is None:
            return None
        shown = table[packets.frame_packets]
        return _index(container, first_frame, as_shown, shown[:, 0], int(shown[-1, 6]), packets)


def scan_index(source: Source, as_shown: bool) -> VideoIndex:
    """By decoding everything."""
    with contextlib.closing(Container(source, quick=False)) as container:
        frames: Iterator[av.VideoFrame] = sequential_frames(container, threads_per_task())
        first = last = next(frames, None)
        if first is None or last is None:
            raise source.error("the video has no frames that can be decoded")
        stamps = [first.pts]
        for last in frames:
            stamps.append(last.pts)
        known = None if None in stamps else np.array(stamps, np.int64)
        ticks = _in_showing_order(known, len(stamps), container)
        return _index(container, first, as_shown, ticks, last.duration, None)


def _is_one_frame(codec: str, packet: Packet) -> bool:
    if codec == "vp8":  # an alternative reference frame has its own packet and is not shown
        return bool(memoryview(packet)[0] & 0x10)
    if codec == "mpeg4":  # a packet this short is a placeholder, as packed B-frames leave
        return packet.size > 19
    return True


def _decode_alone(container: Container, packet: Packet) -> av.VideoFrame | None:
    if not packet.is_keyframe:
        return None
    if packet.is_discard:  # the decoder would swallow it
        packet = av.Packet(bytes(packet))
    decoder = container.stream.codec_context
    try:
        frames = decoder.decode(packet) + decoder.decode(None)
    except av.FFmpegError:
        return None
    return frames[0] if len(frames) == 1 and not frames[0].is_corrupt else None


def _map_packets(
    ids: Integers,
    seek_times: Integers,
    is_key: NDArray[np.bool_],
    is_hidden: NDArray[np.bool_],
    stated_depth: int,
) -> PacketMap | None:
    pts = ids[:, 0]
    order = np.argsort(pts, kind="stable")
    depth = int((order - np.arange(len(pts))).max())
    frame_packets = order[~is_hidden[order]]
    believable = (
        len(frame_packets) > 0
        and order[0] == 0
        and depth <= _DEEPEST_REORDERING
        and (np.diff(pts[order]) > 0).all()
        and (np.maximum.accumulate(pts)[is_key] == pts[is_key]).all()
    )
    if not believable:
        return None
    packet_frames = np.full(len(pts), -1, np.int64)
    packet_frames[frame_packets] = np.arange(len(frame_packets))
    return PacketMap(
        ids, seek_times, np.flatnonzero(is_key), frame_packets, packet_frames, depth, stated_depth
    )


def _nominal_ticks(container: Container) -> float:
    stream = container.stream
    return float(1 / ((stream.guessed_rate or stream.average_rate or 25) * _tick(container)))


def _tick(container: Container) -> Fraction:
    return container.stream.time_base or Fraction(1, 25)


def _in_showing_order(
    stamps: Integers | None, count: int, container: Container
) -> NDArray[np.float64]:
    """Times that never decrease, from stamps that may be missing, shuffled or restarted."""
    nominal = _nominal_ticks(container)
    if stamps is None or stamps.min() == stamps.max():
        return np.arange(count, dtype=np.float64) * nominal
    order = np.argsort(stamps, kind="stable")
    if np.abs(order - np.arange(count)).max() <= _DEEPEST_REORDERING:
        stamps = stamps[order]  # decoding times stood in for showing times
    steps = np.diff(stamps.astype(np.float64))
    return np.concatenate([[0.0], np.where(steps < 0, nominal, steps).cumsum()])


def _index(
    container: Container,
    first: av.VideoFrame,
    as_shown: bool,
    ticks: Integers | NDArray[np.float64],
    last_duration: int,
    packets: PacketMap | None,
) -> VideoIndex:
    stream, tick = container.stream, _tick(container)
    elapsed = (ticks - ticks[0]).astype(np.float64)
    if last_duration <= 0:
        mean = elapsed[-1] / (len(ticks) - 1) if elapsed[-1] else _nominal_ticks(container)
        last_duration = max(1, round(mean))
    pixel_aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
    return VideoIndex(
        source=container.source,
        as_shown=as_shown,
        codec=stream.codec_context.codec.canonical_name,
        first=FrameFormat.of(first),
        geometry=geometry_of(first, pixel_aspect, as_shown),
        times=elapsed * tick.numerator / tick.denominator,
        duration=float((elapsed[-1] + last_duration) * tick.numerator / tick.denominator),
        stated_fps=float(stream.average_rate) if stream.average_rate else None,
        packets=packets,
    )
