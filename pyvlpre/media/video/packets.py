"""Which packet holds which frame, from timestamps and headers. See Note [Frame numbers]."""

from __future__ import annotations

import array
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.media.source import Source
from pyvlpre.media.video.bitstream import READERS
from pyvlpre.media.video.bitstream.base import UNREADABLE, Headers, Irregular, expect
from pyvlpre.media.video.container import Container, Packet, showing_time
from pyvlpre.media.video.pyav import av, changes_the_decoder, packet_of
from pyvlpre.runtime import logger

DEEPEST_REORDERING = 16
DISAGREEMENT = "its timestamps and its headers disagree"
_NO_TIME = -(2**63)

Integers = NDArray[np.int64]


def identity(packet: Packet) -> list[int]:
    """Enough to recognise a packet after a seek: its showing time, its size and its position."""
    time = showing_time(packet)
    return [_NO_TIME if time is None else time, packet.size, packet.pos or 0]


@dataclass(frozen=True)
class PacketMap:
    """Packets are numbered in the order in which they are stored."""

    ids: Integers  # by packet: its identity
    seek_times: Integers  # by packet: the earlier of its two timestamps
    keyframes: Integers  # packet numbers
    frame_packets: Integers  # by frame: its packet
    packet_frames: Integers  # by packet: its frame, or -1 where an edit list hides it
    reorder_depth: int
    may_skip: bool  # unwanted frames that no other refers to can be left out
    dispensable: NDArray[np.bool_]  # by packet: the decoder need not even see it, unless wanted
    is_from_table: bool = False  # so only some of their headers have been read; see table.py

    @functools.cached_property
    def mean_size(self) -> float:
        return float(self.ids[:, 1].mean())

    def keyframe_for(self, frames: Sequence[int]) -> Integers:
        """The packets from which the frames are decoded. A frame that is stored after a keyframe
        but shown before it belongs to an open group, and needs the keyframe before."""
        pts = self.ids[:, 0]
        found = np.searchsorted(pts[self.keyframes], pts[self.frame_packets[frames]], side="right")
        return self.keyframes[found - 1]


class Prediction(NamedTuple):
    packets: PacketMap
    first_frame: av.VideoFrame  # only for its format and tags
    last_duration: int


def predict(container: Container) -> Prediction | None:
    """None unless the timestamps and the packets' own headers agree."""
    decoder = container.decoder(threads=1, strict=False)
    first_frame, rows = None, array.array("q")
    try:
        codec = container.codec
        expect(codec in READERS, f"the headers of {codec} are not read")
        headers = READERS[codec](decoder.extradata or b"")
        for packet in container.packets():
            pts, dts = showing_time(packet), packet.dts
            if pts is None:
                raise Irregular("a packet has no timestamp")
            expect(not (rows and changes_the_decoder(packet)), "the stream's parameters change")
            expect(not (packet.is_corrupt or container.has_hole(packet)), "a packet is damaged")
            headers.add(memoryview(packet), packet.is_keyframe)
            first_frame = first_frame or format_of(decoder, packet, headers)
            seek_time = pts if dts is None or pts < dts else dts
            hidden, duration = packet.is_discard, packet.duration or 0
            rows.extend((pts, packet.size, packet.pos or 0, seek_time, hidden, duration))
        if first_frame is None or first_frame.interlaced_frame:  # a packet may be one field
            raise Irregular("it is interlaced, or has no frames")
        expect(not container.lost_before(None), "a part of the file is lost")
        table = np.frombuffer(rows, np.int64).reshape(-1, 6)
        packets = _map_packets(table[:, :3], table[:, 3], table[:, 4] != 0, headers)
    except (*UNREADABLE, av.FFmpegError) as error:
        logger.debug("%s: decoding from the start, since %s", container.source.name, error)
        return None
    last = int(packets.frame_packets[-1])
    duration = container.hidden_duration(len(table) - 1 - last) or int(table[last, 5])
    return Prediction(packets, first_frame, duration)


def format_of(decoder: av.VideoCodecContext, packet: Packet, headers: Headers) -> av.VideoFrame:
    """Decoding its pixels would be most of a short video's index."""
    expect(packet.is_keyframe, "it does not start with a keyframe")
    stub = None if changes_the_decoder(packet) else headers.without_pixels(memoryview(packet))
    if stub and (frame := _frame_of_stub(decoder, stub)):
        return frame
    if packet.is_discard:  # the decoder would swallow it
        packet = packet_of(bytes(packet))
    (frame,) = decoder.decode(packet) + decoder.decode(None)
    expect(not frame.is_corrupt)
    return frame


def _frame_of_stub(decoder: av.VideoCodecContext, stub: bytes) -> av.VideoFrame | None:
    """The decoder takes it for damaged, and must neither repair it nor say so."""
    decoder.options = {**decoder.options, "ec": "0", "log_level_offset": "64"}
    with contextlib.suppress(av.FFmpegError):
        for frame in decoder.decode(packet_of(stub)) + decoder.decode(None):
            return frame
    decoder.flush_buffers()
    return None


def frame_without_messages(source: Source) -> av.VideoFrame | None:
    """The first keyframe's tags, as the container and the parameter sets alone give them. None for
    a codec that has no other source of them."""
    with contextlib.closing(Container(source, quick=True)) as container:
        decoder = container.decoder(threads=1, strict=False)
        with contextlib.suppress(*UNREADABLE, StopIteration):
            headers = READERS[container.codec](decoder.extradata or b"")
            keyframe = next(it for it in container.packets() if it.is_keyframe)
            if bare := headers.without_messages(memoryview(keyframe)):
                stub = headers.without_pixels(memoryview(bare)) or bare
                return _frame_of_stub(decoder, stub) or _frame_of_stub(decoder, bare)
    return None


def _map_packets(
    ids: Integers, seek_times: Integers, is_hidden: NDArray[np.bool_], headers: Headers
) -> PacketMap:
    keyframes = np.array(headers.keyframes(), np.int64)
    packets = in_order_of_time(ids, seek_times, is_hidden, keyframes, headers.may_skip)
    places = np.frombuffer(headers.order, np.int64)[np.argsort(ids[:, 0], kind="stable")]
    expect((places[1:] > places[:-1]).all(), DISAGREEMENT)
    if headers.may_skip:
        packets.dispensable[headers.dispensable] = True
    return packets


def in_order_of_time(
    ids: Integers,
    seek_times: Integers,
    is_hidden: NDArray[np.bool_],
    keyframes: Integers,
    may_skip: bool,
) -> PacketMap:
    pts = ids[:, 0]
    order = np.argsort(pts, kind="stable")
    depth = int((order - np.arange(len(pts))).max())
    frame_packets = order[~is_hidden[order]]
    expect(len(frame_packets) and order[0] == keyframes[0] == 0 and depth <= DEEPEST_REORDERING)
    expect((np.diff(pts[order]) > 0).all(), DISAGREEMENT)
    expect((np.maximum.accumulate(pts)[keyframes] == pts[keyframes]).all())
    packet_frames = np.full(len(pts), -1, np.int64)
    packet_frames[frame_packets] = np.arange(len(frame_packets))
    dispensable = np.zeros(len(pts), np.bool_)
    return PacketMap(
        ids, seek_times, keyframes, frame_packets, packet_frames, depth, may_skip, dispensable
    )
