"""Cuts a video into small files that each start at a keyframe. DALI never seeks, so this is how it
is spared the frames in between, and how one video comes to keep several decoders busy."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pyvlpre.media.source import Source
from pyvlpre.media.video.container import Container, Packet
from pyvlpre.media.video.packets import PacketMap
from pyvlpre.media.video.pyav import av, packet_of
from pyvlpre.media.video.seeking import RunDecoder

_TICK = Fraction(1, 25)  # any will do: only the order matters


class Segment(NamedTuple):
    data: bytes
    frames: list[int]  # the wanted ones, by their numbers in the video
    positions: list[int]  # and by their numbers in the segment


def cut(
    source: Source, packets: PacketMap, frames: Sequence[int], joined: bool = False
) -> Generator[Segment, None, None]:
    """`frames` ascend. Cuts fall only where no frame refers across them. If `joined`, the pieces
    make one file."""
    pts = packets.ids[:, 0]
    earliest_from_here = np.minimum.accumulate(pts[::-1])[::-1]
    cuts = [it for it in packets.keyframes.tolist() if earliest_from_here[it] == pts[it]]
    cuts.append(len(pts))
    numbers = np.searchsorted(cuts, packets.frame_packets[list(frames)], side="right") - 1
    pieces = {frame: (cuts[n], cuts[n + 1]) for frame, n in zip(frames, numbers, strict=True)}
    with (
        contextlib.closing(Container(source, quick=False)) as template,
        contextlib.closing(RunDecoder(source, packets)) as reader,
    ):
        for _, group in itertools.groupby(frames, key=lambda frame: joined or pieces[frame]):
            wanted = list(group)
            spans = dict.fromkeys(pieces[frame] for frame in wanted)
            kept = np.concatenate([np.arange(*span) for span in spans])
            ranks = np.argsort(np.argsort(pts[kept]))
            stored = (packet for span in spans for packet in reader.read(*span))
            data = _remux(template, stored, ranks.tolist(), packets.reorder_depth)
            places = np.searchsorted(kept, packets.frame_packets[wanted])
            yield Segment(data, wanted, ranks[places].tolist())


def _remux(template: Container, packets: Iterator[Packet], ranks: list[int], delay: int) -> bytes:
    codec = template.stream.codec_context.codec.canonical_name
    buffer = io.BytesIO()
    with av.open(buffer, "w", "matroska" if codec in ("vp8", "vp9", "mjpeg") else "mp4") as output:
        stream = output.add_stream_from_template(template.stream, opaque=True)
        for number, (original, rank) in enumerate(zip(packets, ranks, strict=True)):
            packet = packet_of(bytes(original))  # without the mark of an edit list
            packet.stream, packet.time_base = stream, _TICK
            packet.is_keyframe = original.is_keyframe
            packet.pts, packet.dts, packet.duration = rank, number - delay, 1
            output.mux(packet)
    return buffer.getvalue()
