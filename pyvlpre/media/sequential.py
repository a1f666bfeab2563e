"""The decode from the start, which defines the frame numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from pyvlpre.media.container import Container
from pyvlpre.media.pyav import av

_MOST_FRAME_THREADS = 16  # FFmpeg's own limit when it chooses


def use_threads(decoder: av.VideoCodecContext, threads: int) -> None:
    if not decoder.is_open:
        decoder.thread_count = 1 if decoder.is_hwaccel else min(threads, _MOST_FRAME_THREADS)
        decoder.thread_type = "AUTO"


def sequential_frames(container: Container, threads: int) -> Iterator[av.VideoFrame]:
    """Every frame. Packets before the first that decodes are no damage: a recording may start in
    the middle of a group."""
    decoder = container.stream.codec_context
    use_threads(decoder, threads)
    count = 0

    def damage(cause: object) -> Exception:
        return container.source.error(f"the video is damaged near frame {count}: {cause}")

    for packet in itertools.chain(container.packets(), [None]):
        if packet is not None and packet.pts is None:
            packet.pts = packet.dts
        if packet is not None and count and container.is_incomplete(packet):
            raise damage("its data is incomplete")
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            if decoder.is_hwaccel and (count or packet is None or packet.is_keyframe):
                raise container.source.error(f"the hardware decoder failed: {error}") from error
            if count:
                raise damage(error.strerror) from error
            continue
        for frame in frames:
            if frame.is_corrupt:
                raise damage("the decoder had to conceal errors")
            yield frame
            count += 1
