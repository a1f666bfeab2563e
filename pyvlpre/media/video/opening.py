"""Opening a file with FFmpeg, finding its film, and saying why it has none."""

from __future__ import annotations

import collections
import contextlib
import itertools
import re
import types
from collections.abc import Iterator
from typing import Any, BinaryIO

from pyvlpre.errors import MediaError
from pyvlpre.media.feed import Feed
from pyvlpre.media.source import Source
from pyvlpre.media.video.pyav import av, opening_options
from pyvlpre.runtime import cancellation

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
_NO_PROTOCOLS = {"protocol_whitelist": "none", "fflags": "-genpts"}
_SEARCHING = ("h264", "hevc", "m4v", "mjpeg", "mpeg", "mpegts", "mpegvideo")
_JPEG_START = b"\xff\xd8\xff"
_PACKETS_TO_JUDGE = 500


class HardwareError(MediaError):
    def __init__(self, name: str, cause: object) -> None:
        super().__init__(name, str(cause))

    def __str__(self) -> str:
        return "{}: the hardware decoder failed: {}".format(*self.args)


def read_errors() -> tuple[type[Exception], ...]:
    """FFmpeg's, PyAV's, and those of the file when a damaged offset is sought."""
    return av.FFmpegError, OSError, ValueError, OverflowError, RuntimeError, IndexError


def open_input(file: BinaryIO, source: Source, quick: bool, hwaccel: Any = None) -> Any:
    """FFmpeg is handed an open file and no protocols, so it can open nothing else."""
    file.seek(0)
    head = file.read(1024)
    file.seek(0)
    # Without its name, from which FFmpeg would guess formats and patterns. The methods must not be
    # written in Python: PyAV would swallow a Ctrl-C that arrives inside them.
    reader = types.SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    try:
        opened = av.open(reader, "r", hwaccel=hwaccel, **opening_options(_NO_PROTOCOLS, quick))
    except read_errors() as error:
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


def open_feed(feed: Feed) -> Any:
    """As soon as its streams are known. FFmpeg would first study several seconds of them."""
    options = {**_NO_PROTOCOLS, "analyzeduration": "1", "fpsprobesize": "0"}
    try:
        return av.open(types.SimpleNamespace(read=feed.read), "r", **opening_options(options, True))
    except read_errors() as error:
        feed.check()
        head = bytes(feed.start().stored[:1024])  # type: ignore[arg-type]
        cause = _what_holds(head) or _why_unreadable(head, error) if head else "there is no data"
        raise feed.start().error(cause) from error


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


def all_packets(source: Source) -> Iterator[Any]:
    """Of every stream, from the start up to any error."""
    with (
        source.open() as file,
        open_input(file, source, quick=True) as opened,
        contextlib.suppress(*read_errors()),
        contextlib.closing(opened.demux()) as packets,
    ):
        for packet in packets:
            cancellation.check()
            yield packet


def films_in(opened: Any, source: Source) -> list[av.VideoStream]:
    """Cover art is no video stream."""
    stills = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
    if not (streams := [it for it in opened.streams.video if not it.disposition & stills]):
        raise source.error("there is no video stream")
    if {"avif", "heic", "mif1"} & {opened.metadata.get("major_brand")}:
        raise source.error("this is a still image, not a video")  # its streams are tiles
    return streams


def film_among(streams: list[av.VideoStream], source: Source) -> av.VideoStream:
    """FFmpeg's best, as in players and other decoders, unless that is a single picture. It is
    judged by what FFmpeg has read so far, so the file is opened in the same way each time."""
    with source.open() as file, open_input(file, source, quick=False) as again:
        best, counts = again.streams.best("video"), collections.Counter[int]()
        favourite = best.index if best else None
        with contextlib.suppress(*read_errors()), contextlib.closing(again.demux()) as packets:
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
