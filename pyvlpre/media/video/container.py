"""The video stream of one open file."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import re
import types
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, BinaryIO, TypeAlias

from pyvlpre.errors import DamageError, MediaError
from pyvlpre.media.source import Source
from pyvlpre.media.video import flv, forks, holes, matroska
from pyvlpre.media.video.pyav import av
from pyvlpre.runtime import cancellation, limits

Packet: TypeAlias = "av.Packet[Any]"

_MOST_FRAME_THREADS = 16  # FFmpeg's own limit when it chooses

# Note [Noticing damage]
# Most decoders reject a damaged packet or flag its frame. These do neither unless they are strict,
# and then drop the frame. H.264's flag can get lost between threads, so on several it is strict as
# well; but that also rejects harmless faults. The verdict therefore comes from a try on one thread.
SILENT_ABOUT_DAMAGE = ("hevc", "mjpeg")

_PLAYLIST = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat|file\s|v=0\s|\[playlist\]|# VobSub|<.*(MPD|Playlist))",
    re.DOTALL,
)


# FFmpeg searches through a file that it does not know, and would find a stream inside these.
_HOLDERS = {
    "a PDF document": rb".{0,512}%PDF-\d",
    "a ZIP archive or an Office document": rb"PK\x03\x04",
    "an Office document": rb"\xd0\xcf\x11\xe0",
    "an archive": rb".{257}ustar|7z\xbc\xaf|Rar!\x1a|\x1f\x8b\x08",
    "a database": rb"SQLite format|PAR1|ARROW1|\x89HDF",
}
_SEARCHING = ("h264", "hevc", "m4v", "mjpeg", "mpeg", "mpegts", "mpegvideo")
_JPEG_START = b"\xff\xd8\xff"
_PACKETS_TO_JUDGE = 500
_LOSSES = {
    "avi": holes.in_avi,
    "flv": flv.losses,
    "matroska,webm": matroska.losses,
    "mpegts": holes.in_transport_stream,
}
# Formats that state no length and stumble over padding, with the bytes that each may have between
# its last frame and its end. In others, zeros at the end stand for frames that are lost.
_TRAILERS = {"ivf": 12, "mpjpeg": 128, "nut": 256, "ogg": 1 << 16, "yuv4mpegpipe": 6}
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders drop it


class HardwareError(MediaError):
    def __init__(self, name: str, cause: object) -> None:
        super().__init__(name, str(cause))

    def __str__(self) -> str:
        return "{}: the hardware decoder failed: {}".format(*self.args)


def showing_time(packet: Packet) -> int | None:
    """AVI, for one, has only decoding times."""
    return packet.dts if packet.pts is None else packet.pts


def _read_errors() -> tuple[type[Exception], ...]:
    """FFmpeg's, PyAV's, and those of the file when a damaged offset is sought."""
    return av.FFmpegError, OSError, ValueError, OverflowError, RuntimeError, IndexError


def _any_tags() -> dict[str, Any]:
    """Before version 19, PyAV must be told to accept tags that are not UTF-8."""
    return {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class Container:
    """FFmpeg is handed an open file and no protocols, so it can open nothing else."""

    def __init__(
        self, source: Source, *, quick: bool, hwaccel: Any = None, alpha: bool = False
    ) -> None:
        """`quick` leaves out the frames that FFmpeg would decode to learn the stream's details.
        `alpha` asks for the transparency that the file has beside its frames."""
        self.source, self.is_strict = source, False
        self._losses: collections.deque[int] | None = None
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(source.open())
            self._length = file.seek(0, os.SEEK_END)
            self._input = stack.enter_context(_open_input(file, source, quick, hwaccel))
            self.stream = self._pick_stream()
            tags = self.stream.codec_context  # until the decoder overwrites them
            self.stated_colours = tags.color_primaries, tags.color_trc
            self.context = self._with_alpha() if alpha else self.stream.codec_context
            # This lets its threads finish. PyAV 17 frees a decoder while it holds the GIL, for
            # which they may be waiting if its logging is on.
            stack.callback(self.context.flush_buffers)
            self.check_size()
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _pick_stream(self) -> av.VideoStream:
        """Cover art is no video stream."""
        stills = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
        streams = [it for it in self._input.streams.video if not it.disposition & stills]
        if not streams:
            raise self.source.error("there is no video stream")
        if {"avif", "heic", "mif1"} & {self._input.metadata.get("major_brand")}:
            raise self.source.error("this is a still image, not a video")  # its streams are tiles
        self.has_one_film = len(streams) == 1 and streams[0] is self._input.streams.video[0]
        chosen = streams[0] if len(streams) == 1 else _film_among(streams, self.source)
        if chosen.codec_context is None:
            raise self.source.error("there is no decoder for the video's codec")
        for stream in self._input.streams:
            if stream is not chosen:
                stream.discard = av.stream.Discard.all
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

    def times_of_other_streams(self) -> list[float]:
        """Of their packets, in seconds after the video's start."""
        start = (self.stream.start_time or 0) * self.tick
        others = (it for it in self._of_all_streams() if it.stream.index != self.stream.index)
        return [float(it.pts * it.time_base - start) for it in others if it.pts is not None]

    def _of_all_streams(self) -> Iterator[Any]:
        """Their packets, from the start up to any error."""
        with (
            self.source.open() as file,
            _open_input(file, self.source, quick=True) as again,
            contextlib.suppress(*_read_errors()),
            contextlib.closing(again.demux()) as packets,
        ):
            for packet in packets:
                cancellation.check()
                yield packet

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
        return not decoder.is_open or decoder.thread_count >= min(threads, _MOST_FRAME_THREADS)

    def decoder(self, threads: int, strict: bool = True) -> av.VideoCodecContext:
        """The first call decides. See Note [Noticing damage]."""
        decoder = self.context
        if not decoder.is_open:
            decoder.thread_count = 1 if decoder.is_hwaccel else min(threads, _MOST_FRAME_THREADS)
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
                    if packet.is_corrupt and has_begun and self._ends_in_padding():
                        return
                    if packet.size:
                        position, has_begun = packet.pos or position, True
                        yield packet
        except _read_errors() as error:
            if has_begun and self._ends_in_padding():
                return
            cause = f"after byte {position}: {getattr(error, 'strerror', None) or error}"
            raise DamageError(self.source.name, cause) from error

    def _ends_in_padding(self) -> bool:
        """Whether nothing else follows the last whole packet."""
        if self.format not in _TRAILERS:
            return False
        with self.source.open() as file:
            padding = holes.start_of_padding(file)
        if padding == self._length:
            return False
        ends = ((it.pos or 0) + it.size for it in self._of_all_streams() if not it.is_corrupt)
        return padding <= max(ends, default=0) + _TRAILERS[self.format]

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
            entries = self.stream.index_entries
            return len(entries) > 0 and entries[-1].pos + entries[-1].size > self._length
        if self._losses is None:
            self._losses = collections.deque(self._find_losses())
        losses, before = self._losses, len(self._losses)
        while losses and (packet is None or losses[0] < (packet.pos or 0)):
            losses.popleft()
        return len(losses) < before

    def _find_losses(self) -> list[int]:
        if not (find := _LOSSES.get(self.format)):
            return []
        with self.source.open() as file:
            return find(file)

    def seek(self, timestamp: int) -> None:
        """Goes somewhere near. The caller must look where it landed."""
        with contextlib.suppress(*_read_errors()):
            self._input.seek(timestamp, stream=self.stream, backward=True)


def _open_input(file: BinaryIO, source: Source, quick: bool, hwaccel: Any = None) -> Any:
    options = {"protocol_whitelist": "none", "fflags": "-genpts"}
    if quick:
        options["skip_frame"] = "all"
    file.seek(0)
    head = file.read(1024)
    file.seek(0)
    # Without its name, from which FFmpeg would guess formats and patterns. The methods must not be
    # written in Python: PyAV would swallow a Ctrl-C that arrives inside them.
    reader = types.SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    try:
        opened = av.open(reader, "r", options=options, hwaccel=hwaccel, **_any_tags())
    except _read_errors() as error:
        if hwaccel:
            raise HardwareError(source.name, error) from error
        raise source.error(_what_holds(head) or _why_unreadable(head, error)) from error
    stray = opened.format.name == "mjpeg" and not _is_jpeg_stream(file, head)
    if opened.format.name in _SEARCHING and ((holder := _what_holds(head)) or stray):
        opened.close()
        raise source.error(
            holder or "not a video in a known format, though it holds a JPEG picture"
        )
    return opened


def _is_jpeg_stream(file: BinaryIO, head: bytes) -> bool:
    """A capture may start anywhere, but then it has more pictures than a file has thumbnails."""
    if head.startswith(_JPEG_START):
        return True
    position = file.tell()
    file.seek(0)
    count = file.read(16 << 20).count(_JPEG_START)
    file.seek(position)
    return count >= 5


def _what_holds(head: bytes) -> str | None:
    kinds = (kind for kind, start in _HOLDERS.items() if re.match(start, head, re.DOTALL))
    return next((f"this is {kind}, not a video" for kind in kinds), None)


def _film_among(streams: list[av.VideoStream], source: Source) -> av.VideoStream:
    """FFmpeg's best, as in players and other decoders, unless that is a single picture. It is
    judged by what FFmpeg has read so far, so the file is opened in the same way each time."""
    with source.open() as file, _open_input(file, source, quick=False) as again:
        best, counts = again.streams.best("video"), collections.Counter[int]()
        favourite = best.index if best else None
        with contextlib.suppress(*_read_errors()), contextlib.closing(again.demux()) as packets:
            pictures = (it for it in packets if it.size and it.stream.type == "video")
            for packet in itertools.islice(pictures, _PACKETS_TO_JUDGE):
                counts[packet.stream.index] += 1
                if counts[packet.stream.index] > 1 and packet.stream.index == favourite:
                    break
    default = av.stream.Disposition.default
    return max(
        streams,
        key=lambda it: (
            counts[it.index] > 1,
            it.index == favourite,
            bool(it.disposition & default),
        ),
    )


def _why_unreadable(head: bytes, error: Exception) -> str:
    if head[4:8] == b"ftyp":
        return "the MP4 index (moov box) is missing or damaged; the file may have been cut short"
    if _PLAYLIST.match(head):
        return "this is a playlist; the files and addresses that it names are never opened"
    return f"not a video in a known format ({getattr(error, 'strerror', None) or error})"
