"""The video stream of one open file: its packets and its decoder."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, TypeAlias

from pyvlpre.errors import DamageError
from pyvlpre.media.source import Source
from pyvlpre.media.video import forks, holes, mp4
from pyvlpre.media.video.losses import ends_in_padding, losses_in
from pyvlpre.media.video.opening import all_packets, film_among, films_in, open_input, read_errors
from pyvlpre.media.video.pyav import av, pass_over, tells_mp4_durations
from pyvlpre.runtime import cancellation, limits

Packet: TypeAlias = "av.Packet[Any]"

MOST_FRAME_THREADS = 16  # FFmpeg's own limit when it chooses

# Note [Noticing damage]
# Most decoders reject a damaged packet or flag its frame. These do neither unless they are strict,
# and then drop the frame. H.264's flag can get lost between threads, so on several it is strict as
# well; but that also rejects harmless faults. The verdict therefore comes from a try on one thread.
SILENT_ABOUT_DAMAGE = ("hevc", "mjpeg")

_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders drop it


def showing_time(packet: Packet) -> int | None:
    """AVI, for one, has only decoding times."""
    return packet.dts if packet.pts is None else packet.pts


class Container:
    def __init__(
        self, source: Source, *, quick: bool, hwaccel: Any = None, alpha: bool = False
    ) -> None:
        """`quick` leaves out the frames that FFmpeg would decode to learn the stream's details.
        `alpha` asks for the transparency that the file has beside its frames."""
        self.source, self.is_strict = source, False
        self._losses: collections.deque[int] | None = None
        with contextlib.ExitStack() as stack:
            self._input = stack.enter_context(self._open(stack, quick, hwaccel))
            self.stream = self._pick_stream()
            tags = self.stream.codec_context  # until the decoder overwrites them
            self.stated_colours = tags.color_primaries, tags.color_trc
            self.context = (
                self._with_alpha() if alpha and self.has_alpha_beside else self.stream.codec_context
            )
            # This lets its threads finish. PyAV 17 frees a decoder while it holds the GIL, for
            # which they may be waiting if its logging is on.
            stack.callback(self.context.flush_buffers)
            self.check_size()
            self._resources = stack.pop_all()

    def _open(self, stack: contextlib.ExitStack, quick: bool, hwaccel: Any) -> Any:
        file = stack.enter_context(self.source.open())
        self._length = file.seek(0, os.SEEK_END)
        return open_input(file, self.source, quick, hwaccel)

    def close(self) -> None:
        self._resources.close()

    def _pick_stream(self) -> av.VideoStream:
        streams = films_in(self._input, self.source)
        self.has_one_film = len(streams) == 1 and streams[0] is self._input.streams.video[0]
        chosen = streams[0] if len(streams) == 1 else film_among(streams, self.source)
        if chosen.codec_context is None:
            raise self.source.error("there is no decoder for the video's codec")
        for stream in self._input.streams:
            if stream is not chosen:
                pass_over(stream)
        return chosen

    def _with_alpha(self) -> av.VideoCodecContext:
        if (name := _WITH_ALPHA[self.codec]) not in av.codecs_available:
            raise self.source.error("its transparency needs a PyAV that was built with libvpx")
        context: Any = av.CodecContext.create(name, "r")
        for tag in ("width", "height", "colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(context, tag, getattr(self.stream.codec_context, tag))
        return context

    @property
    def has_alpha_beside(self) -> bool:
        tags = {key.lower(): it for key, it in self.stream.metadata.items()}
        return self.codec in _WITH_ALPHA and tags.get("alpha_mode") == "1"

    @property
    def has_audio(self) -> bool:
        return bool(self._input.streams.audio)

    @property
    def number_among_videos(self) -> int:
        return self._input.streams.video.index(self.stream)

    @property
    def clock_may_jump(self) -> bool:
        return self.format in ("mpeg", "mpegts")

    def hidden_duration(self, from_the_end: int) -> int:
        """Of that packet, if the file states it and FFmpeg does not pass it on; otherwise 0."""
        if "mp4" not in self.format or tells_mp4_durations():
            return 0
        with self.source.open() as file:
            return mp4.duration_of(file, self.stream.id, from_the_end)

    def times_of_other_streams(self) -> list[float]:
        """Of their packets, in seconds after the video's start."""
        start = (self.stream.start_time or 0) * self.tick
        others = (it for it in all_packets(self.source) if it.stream.index != self.stream.index)
        return [float(it.pts * it.time_base - start) for it in others if it.pts is not None]

    @property
    def format(self) -> str:
        return self._input.format.name

    @property
    def codec(self) -> str:
        return self.stream.codec_context.codec.canonical_name

    @property
    def tick(self) -> Fraction:
        """The unit of timestamps, in seconds."""
        return self.stream.time_base or Fraction(1, 25)

    def check_size(self) -> None:
        """The header's at first, and later that of the last frame that the decoder met."""
        limits.check_size(
            (self.context.width, self.context.height), self.source.name, "the frame size"
        )

    def hidden_columns(self, latest: av.VideoFrame) -> int:
        """FFmpeg leaves those of a crop on the left, if it would misalign the frame's rows."""
        return max(0, latest.width - self.context.width) * (self.codec in ("h264", "hevc"))

    def allows(self, threads: int) -> bool:
        """Whether `decoder` would have that many, or as many as it ever has."""
        decoder = self.context
        return not decoder.is_open or decoder.thread_count >= min(threads, MOST_FRAME_THREADS)

    def decoder(self, threads: int, strict: bool = True) -> av.VideoCodecContext:
        """The first call decides. See Note [Noticing damage]."""
        decoder = self.context
        if not decoder.is_open:
            decoder.thread_count = 1 if decoder.is_hwaccel else min(threads, MOST_FRAME_THREADS)
            decoder.thread_type = "AUTO"
            # For a size that changes later. FFmpeg counts its padding too.
            options = {"max_pixels": str(min(2 * limits.current().pixels + (1 << 20), 2**31 - 1))}
            races = decoder.name == "h264" and decoder.thread_count > 1
            self.is_strict = strict and (decoder.name in SILENT_ABOUT_DAMAGE or races)
            if self.is_strict:
                options["err_detect"] = "explode"
            decoder.options = options
            forks.keep_in_children(self)
        return decoder

    def packets(self) -> Iterator[Packet]:
        """From the current position, without the empty ones that would drain a decoder."""
        position, has_begun = 0, False
        try:
            demuxed: Any = self._input.demux(self.stream)
            with contextlib.closing(demuxed):  # PyAV leaks if it is merely dropped
                for packet in demuxed:
                    cancellation.check()
                    self.source.check()
                    if packet.is_corrupt and has_begun and self._ends_in_padding():
                        return
                    if packet.size:
                        position, has_begun = packet.pos or position, True
                        yield packet
        except read_errors() as error:
            self.source.check()
            if has_begun and self._ends_in_padding():
                return
            cause = f"after byte {position}: {getattr(error, 'strerror', None) or error}"
            raise DamageError(self.source.name, cause) from error
        cancellation.check()  # which may have cut a read short
        self.source.check()

    def _ends_in_padding(self) -> bool:
        return ends_in_padding(self.source, self.format, self._length)

    def is_incomplete(self, packet: Packet) -> bool:
        # A transport stream also flags the whole packets at the joint of two recordings.
        return (packet.is_corrupt and self.format != "mpegts") or self.has_hole(packet)

    def has_hole(self, packet: Packet) -> bool:
        context, data = self.stream.codec_context, memoryview(packet)
        return holes.in_units(data, context.name, context.extradata or b"")

    def lost_before(self, packet: Packet | None) -> bool:
        """Whether the demuxer has silently passed over missing data since the packet last asked
        about. None stands for the end."""
        if packet is None and "mp4" in self.format:
            with self.source.open() as file:
                return mp4.is_cut(file, self.stream.id)
        if self._losses is None:
            self._losses = collections.deque(losses_in(self.source, self.format))
        losses, before = self._losses, len(self._losses)
        while losses and (packet is None or losses[0] < (packet.pos or 0)):
            losses.popleft()
        return len(losses) < before

    def seek(self, timestamp: int) -> None:
        """Goes somewhere near. The caller must look where it landed."""
        with contextlib.suppress(*read_errors()):
            self._input.seek(timestamp, stream=self.stream, backward=True)
