"""The packets of an MP4 or MOV file from its own table, for a file that is costly to read.

The headers that packets.py reads throughout are read here only at the start, and then in each group
that is decoded. If they disagree with the table, the file is indexed as any other.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pyvlpre.media.source import Source
from pyvlpre.media.video import mp4
from pyvlpre.media.video.bitstream import READERS
from pyvlpre.media.video.bitstream.base import UNREADABLE, Headers, Irregular, expect
from pyvlpre.media.video.container import Container, Packet
from pyvlpre.media.video.packets import (
    DEEPEST_REORDERING,
    DISAGREEMENT,
    Integers,
    PacketMap,
    Prediction,
    format_of,
    identity,
    in_order_of_time,
)
from pyvlpre.media.video.pyav import av, changes_the_decoder, index_entries
from pyvlpre.runtime import logger

_CODECS = ("av1", "h264", "hevc", "prores", "vp9")  # in which a sample is always one frame
_FIRST_PACKETS = 24
_AHEAD = 4  # packets. Only those after a frame can show that its place is wrong
_BUFFERED = 64 << 10  # what FFmpeg may read beyond a packet
_KEYFRAME, _DISCARDED = 1, 2  # flags of an entry


def predict_from_table(container: Container) -> Prediction | None:
    try:
        return _predicted(container)
    except (*UNREADABLE, StopIteration, av.FFmpegError) as error:
        logger.debug("%s: reading all its packets, since %s", container.source.name, error)
        return None


def _predicted(container: Container) -> Prediction:
    entries = index_entries(container.stream)
    expect("mp4" in container.format and container.codec in _CODECS, "it has no known table")
    expect(entries, "it has no table, or this version of PyAV does not show it")
    with container.source.open() as file:
        samples = mp4.samples(file, container.stream.id)
    if not samples or container.lost_before(None):
        raise Irregular("its table is irregular, or reaches past its end")
    fields = ((it.timestamp, it.size, it.pos, it.flags) for it in entries)
    table = np.fromiter(itertools.chain.from_iterable(fields), np.int64).reshape(-1, 4)
    dts, sizes, _, flags = table.T
    own = _part_of(samples.sizes, sizes)
    pts = dts + samples.delays[own]

    decoder, stored = container.decoder(threads=1, strict=False), container.packets()
    first = next(stored)
    pts += identity(first)[0] - pts[0]
    ids, keyframes = np.column_stack([pts, table[:, 1:3]]), np.flatnonzero(flags & _KEYFRAME)
    headers = _headers_for(container)
    packets = in_order_of_time(ids, np.minimum(pts, dts), flags & _DISCARDED != 0, keyframes, False)
    count = min(_FIRST_PACKETS, len(ids))
    announce(container.source, packets, 0, count - 1)
    beginning = checked(container, itertools.chain([first], stored), packets, 0, headers)
    expect(len(list(itertools.islice(beginning, count))) == count, "it ends early")
    expect(container.codec == "av1" or not headers.has_new_sets, "its parameters change")
    duration = int(samples.durations[own][packets.frame_packets[-1]])
    frame = format_of(decoder, first, headers)
    expect(duration > 0 and sizes.min() > 0 and not frame.interlaced_frame)
    return Prediction(
        replace(packets, may_skip=headers.may_skip, is_from_table=True), frame, duration
    )


def _part_of(whole: Integers, part: Integers) -> slice:
    """FFmpeg leaves out the samples that an edit list does not need."""
    start = whole.tobytes().find(part.tobytes())
    is_unique = start == whole.tobytes().rfind(part.tobytes())
    expect(start >= 0 and start % whole.itemsize == 0 and is_unique, "it has several edits")
    return slice(start // whole.itemsize, start // whole.itemsize + len(part))


def _headers_for(container: Container) -> Headers:
    return READERS[container.codec](container.stream.codec_context.extradata or b"")


def announce(source: Source, packets: PacketMap, first: int, last: int) -> None:
    """Lets a file that is read in place fetch these packets at once, and no more."""
    if source.shared:
        start, (_, size, at) = packets.ids[first, 2], packets.ids[: last + 1 + _AHEAD][-1]
        source.shared.expect(int(start), int(at + size) + _BUFFERED)


def checked(
    container: Container,
    stored: Iterator[Packet],
    packets: PacketMap,
    keyframe: int,
    headers: Headers | None = None,
) -> Iterator[Packet]:
    """The packets from a keyframe on. Raises one of `UNREADABLE` if one belies the table."""
    sound = _each_checked(container, stored, packets, keyframe, headers or _headers_for(container))
    waiting = collections.deque(itertools.islice(sound, _AHEAD))
    for packet in sound:
        waiting.append(packet)
        yield waiting.popleft()
    yield from waiting


def _each_checked(
    container: Container,
    stored: Iterator[Packet],
    packets: PacketMap,
    keyframe: int,
    headers: Headers,
) -> Iterator[Packet]:
    start = packets.ids[keyframe, 0]
    recent = collections.deque[tuple[int, int]](maxlen=2 * DEEPEST_REORDERING)
    for number, packet in enumerate(stored, keyframe):
        time, *_ = found = identity(packet)
        expect(found == packets.ids[number].tolist(), "its table and its packets disagree")
        expect(not (number and changes_the_decoder(packet)), "the stream's parameters change")
        expect(not (packet.is_corrupt or container.has_hole(packet)), "a packet is damaged")
        try:
            headers.add(memoryview(packet), packet.is_keyframe)
        except Irregular:
            expect(time < start)  # it leads an open group, whose references have not been read
        else:
            place = headers.order[-1]
            expect(all((time > it) == (place > own) for it, own in recent), DISAGREEMENT)
            recent.append((time, place))
            if number in packets.keyframes:
                expect(headers.keyframes()[-1:] == [len(headers.order) - 1], "a keyframe is none")
        yield packet
