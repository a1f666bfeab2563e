"""The video stream of one open file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

from pyvlpre.media.pyav import av
from pyvlpre.media.source import Source

Packet: TypeAlias = "av.Packet[Any]"


class Container:
    """FFmpeg is handed an open file and no protocols, so it can open nothing else."""

    def __init__(self, source: Source, *, quick: bool, hwaccel: Any = None) -> None:
        """`quick` leaves out the frames that FFmpeg would decode to learn the stream's details."""
        self.source = source
        options = {"protocol_whitelist": "none", "fflags": "-genpts"}
        if quick:
            options["skip_frame"] = "all"
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(source.open())
            try:
                self._input = av.open(
                    _Reader(file), "r", options=options, metadata_errors="ignore", hwaccel=hwaccel
                )
            except (av.FFmpegError, RuntimeError) as error:
                if hwaccel:
                    raise source.error(f"the hardware decoder is not available: {error}") from error
                raise source.error(_why_unreadable(file, error)) from error
            stack.callback(self._input.close)
            self.stream = self._pick_stream()
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _pick_stream(self) -> av.VideoStream:
        """The default video stream, or else the first. Cover art is not one."""
        stills = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
        streams = [it for it in self._input.streams.video if not it.disposition & stills]
        if not streams:
            raise self.source.error("there is no video stream")
        chosen = max(streams, key=lambda it: bool(it.disposition & av.stream.Disposition.default))
        if chosen.codec_context is None:
            raise self.source.error("there is no decoder for the video's codec")
        for stream in self._input.streams:
            if stream is not chosen:
                stream.discard = av.stream.Discard.all
        return chosen

    def packets(self) -> Iterator[Packet]:
        """From the current position, without the empty ones that would drain a decoder."""
        try:
            yield from (packet for packet in self._input.demux(self.stream) if packet.size)
        except av.FFmpegError as error:
            raise self.source.error(f"cannot read the container: {error.strerror}") from error

    def is_incomplete(self, packet: Packet) -> bool:
        # A transport stream also flags the whole packets at the joint of two recordings.
        return packet.is_corrupt and self._input.format.name != "mpegts"

    def seek(self, timestamp: int) -> None:
        """Goes somewhere near. The caller must look where it landed."""
        with contextlib.suppress(av.FFmpegError):
            self._input.seek(timestamp, stream=self.stream, backward=True)


class _Reader:
    """Hides the file's name, from which FFmpeg would guess formats and patterns, and answers an
    impossible seek with FFmpeg's error code instead of an exception."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.read, self.tell = file.read, file.tell

    def seek(self, offset: int, whence: int) -> int:
        try:
            return int(self._file.seek(offset, whence))
        except (OSError, ValueError, OverflowError):
            return -1


def _why_unreadable(file: Any, error: Exception) -> str:
    file.seek(4)
    if file.read(4) == b"ftyp":
        return "the MP4 index (moov box) is missing or damaged; the file may have been cut short"
    return f"not a video in a known format ({getattr(error, 'strerror', error)})"
