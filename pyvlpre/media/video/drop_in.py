"""A video as a drop-in opens it. See Note [Known videos]."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from pyvlpre.errors import LimitError, MediaError, Unsupported, warn_of_fallback
from pyvlpre.media.pixels import UPRIGHT
from pyvlpre.media.source import Source
from pyvlpre.media.video.container import Container
from pyvlpre.media.video.frames import FrameFormat, Framing
from pyvlpre.media.video.index import Request, StockDecoder, VideoIndex
from pyvlpre.media.video.reading import index_for
from pyvlpre.media.video.stock import Header, StockReader, Torchcodec
from pyvlpre.runtime import limits, logger


def open_as_stock(
    source: Source, readers: Iterable[StockReader], report: Callable[[str], None] | None = None
) -> VideoIndex:
    """`readers` are those that the stock code would try, in order. If none is installed or can open
    the file, there is no stock result to keep, and our decoder serves whatever the video is.

    `report` is told each video that is left to one of them. By default that is a warning.
    """
    for reader in readers:
        if reader.is_installed() and (index := _beside(reader, report or _warn)):
            return index
    return index_for(Request(source, as_shown=False))


def known_index(source: Source, strictly: bool = False) -> VideoIndex:
    """`strictly` is for the switch, which may change nothing but the time. It refuses a video that
    we would decode twice, and a transport stream, on which the stock decoders often fail."""
    index = index_for(Request(source, as_shown=False, only_known=True, may_scan=not strictly))
    if strictly and index.container == "mpegts":
        raise Unsupported("it is a transport stream")
    return index


def index_beside(
    reader: StockReader, leave: Callable[[str], None], strictly: bool = False
) -> VideoIndex:
    """Of a known video. `leave` is told why, if the reader must give its frames after all."""
    with ThreadPoolExecutor(1) as beside:
        if strictly and isinstance(reader, Torchcodec) and _is_mp4(reader.source):
            with contextlib.suppress(RuntimeError):  # the interpreter is ending
                beside.submit(getattr, reader, "header")  # an error will come again below
        index = known_index(reader.source, strictly)
    reader.expect(index.num_frames, index.stated_fps)
    check_header(index, reader.header)
    return replace(index, stock=StockDecoder(reader, leave))


def _is_mp4(source: Source) -> bool:
    """And so no playlist, whose entries a stock decoder would fetch."""
    with source.open() as file:
        return file.read(8)[4:] == b"ftyp"


def index_for_the_switch(reader: StockReader, report: Callable[[str], None]) -> VideoIndex | None:
    """None if the stock code must read the video itself. `report` is told why."""

    def leave(cause: str) -> None:
        report(f"it left the decoding to {reader.name}, since {cause}")

    try:
        return index_beside(reader, leave, strictly=True) if reader.is_installed() else None
    except (Unsupported, MediaError) as error:
        leave("pyvlpre cannot read the file" if isinstance(error, MediaError) else str(error))
        return None


def check_header(index: VideoIndex, header: Header) -> None:
    if header.num_frames != index.num_frames or header.size not in (None, index.geometry.size):
        raise Unsupported("its header does not describe its frames")
    if not header.turns and index.geometry.orientation != UPRIGHT:
        raise Unsupported("it is to be turned")


def _warn(what: str) -> None:
    logger.debug("left %s", what)
    warn_of_fallback(f"left {what}")


def _beside(reader: StockReader, report: Callable[[str], None]) -> VideoIndex | None:
    """None if the reader cannot open the file."""
    source = reader.source

    def leave(cause: str) -> None:
        report(f"the decoding of {source.name} to {reader.name}, since {cause}")

    try:
        return index_beside(reader, leave)
    except LimitError:
        raise
    except Unsupported as error:
        obstacle = str(error)
    except MediaError as error:
        if not _is_a_video_file(source):
            return None
        obstacle = str(error).removeprefix(f"{source.name}: ")
    try:
        index = _by_its_header(StockDecoder(reader, leave, obstacle))
    except LimitError:
        raise
    except MediaError as error:
        logger.debug("%s", error)
        return None
    leave(obstacle)
    return index


def _is_a_video_file(source: Source) -> bool:
    """A stock decoder would fetch a name that is no file here, and all that a playlist names."""
    try:
        Container(source, quick=True).close()
    except MediaError:
        return False
    return True


def _by_its_header(stock: StockDecoder) -> VideoIndex:
    source, header = stock.reader.source, stock.reader.header
    if not (size := header.size):
        _, height, width, _ = stock.reader.frames([0]).shape
        size = width, height
    limits.check_size(size, source.name, "the frame size")
    return VideoIndex(
        Request(source, as_shown=False),
        "",
        FrameFormat(size),
        Framing(size, UPRIGHT),
        times=np.arange(header.num_frames) / header.fps,
        duration=header.duration,
        stated_fps=header.fps,
        keyframes=np.zeros(1, np.int64),
        stock=stock,
    )
