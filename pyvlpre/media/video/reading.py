"""Videos: the index first, then the wanted frames, in parallel."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from pyvlpre.errors import DamageError, Unsupported, one_of
from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.colour import converts
from pyvlpre.media.image.loading import load_all
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.media.source import Source, as_source
from pyvlpre.media.video import animation, known
from pyvlpre.media.video.container import Container
from pyvlpre.media.video.frames import frame_pixels
from pyvlpre.media.video.index import Request, StockDecoder, VideoIndex, predict_index, scan_index
from pyvlpre.media.video.pyav import av
from pyvlpre.media.video.runs import runs_for
from pyvlpre.media.video.seeking import Misprediction, RunDecoder
from pyvlpre.media.video.sequential import Salvage, sequential_frames
from pyvlpre.runtime import limits
from pyvlpre.runtime.workers import Task, arrivals, idle_threads, threads_per_task

T = TypeVar("T")
Numbered: TypeAlias = "tuple[int, av.VideoFrame]"

_TICK_NS = 20_000_000  # of the clock that stamps files


class Hardware(Protocol):
    def settings(self) -> Any: ...
    def decoder(self, container: Container) -> contextlib.AbstractContextManager[Any]: ...
    def pixels(self, frame: av.VideoFrame) -> Pixels: ...


def salvages(on_damage: str) -> bool:
    return one_of("on_damage", on_damage, ("raise", "skip")) == "skip"


def open_video(source: Any, on_damage: str = "raise", color: str = "shown") -> VideoIndex:
    opened = as_source(source, "the video", in_place=True)
    return index_for(Request(opened, salvage=salvages(on_damage), converts=converts(color)))


def index_for(request: Request) -> VideoIndex:
    if version := _version(request.source):
        return _recent_index(request, version, limits.current())
    return _index(request)


def _version(source: Source) -> Hashable:
    """Changes whenever the file does. None for bytes, and for a file that was written so recently
    that its times might not show another write."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(source.content, str):
            it = os.stat(source.content)  # noqa: PTH116
            if time.time_ns() - it.st_ctime_ns > _TICK_NS:
                return it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns
    return None


@functools.lru_cache(maxsize=16)
def _recent_index(request: Request, *_: Hashable) -> VideoIndex:
    return _index(request)


def forget_indexes() -> None:
    """For timing a call as if its file were new."""
    _recent_index.cache_clear()


def _index(request: Request) -> VideoIndex:
    try:
        if not request.only_known and (animated := animation.index_of(request)):
            return animated
    except DamageError as error:
        raise (error if request.as_shown else error.without_advice()) from error.__cause__
    predicted = predict_index(request)
    if predicted and not request.salvage:
        return predicted
    if not request.may_scan:
        raise Unsupported("its frames can be counted only by decoding them")
    # A frame that is lost moves the numbers of all later ones, and only decoding can tell.
    scanned = scan_index(request)
    is_sound = predicted and scanned.readable is None and scanned.num_frames == predicted.num_frames
    return predicted if predicted and is_sound else scanned


def load_frames(
    index: VideoIndex, wanted: Sequence[int], nvdec: Hardware | None = None, most: int | None = None
) -> Arrivals:
    """Yields (frame number, pixels) in groups, as they become ready. `wanted` ascends."""
    check_colours(index)
    if not index.stock:
        return _our_frames(index, wanted, nvdec, most)
    return _ours_or_stock(index, index.stock, wanted, most)


def check_colours(index: VideoIndex) -> None:
    if (colours := index.geometry.colours) and colours.lacks_base_layer:
        raise index.source.error(
            "this Dolby Vision video has no HLG, HDR10 or SDR base layer, so its colours cannot be "
            "shown; convert it, or pass color='stored' for its raw values"
        )


def _ours_or_stock(
    index: VideoIndex, stock: StockDecoder, wanted: Sequence[int], most: int | None
) -> Arrivals:
    """If ours give up on the way, all the frames come again."""
    if not stock.obstacle:
        try:
            return (yield from _our_frames(index, wanted, None, most))
        except (Misprediction, DamageError):
            stock.report("it is damaged, or its timestamps proved wrong")
        except Unsupported as error:
            stock.report(str(error))
    for number, frame in zip(wanted, stock.reader.frames(wanted), strict=True):
        if (pixels := array_pixels(frame, "HWC", index.source.name)).size != index.geometry.size:
            raise index.source.error(f"{stock.reader.name} gave frame {number} another size")
        yield [(number, pixels)]


def _our_frames(
    index: VideoIndex, wanted: Sequence[int], nvdec: Hardware | None, most: int | None
) -> Arrivals:
    if not nvdec and (ready := [it for it in wanted if it in index.pictures]):
        with contextlib.closing(load_all([index.pictures[it] for it in ready])) as groups:
            yield from ([(ready[n], pixels) for n, pixels in group] for group in groups)
        if not (wanted := [it for it in wanted if it not in index.pictures]):
            return
    if index.is_animation:
        yield from arrivals([functools.partial(animation.load_frames, index, wanted)])
        return
    convert = functools.partial(pixels_of, index, nvdec=nvdec)
    yield from decode_frames(index, wanted, convert, nvdec, most)


def pixels_of(
    index: VideoIndex, number: int, frame: av.VideoFrame, nvdec: Hardware | None = None
) -> Pixels:
    limits.check_size((frame.width, frame.height), index.source.name, "the frame size")
    if index.request.only_known:
        known.check_frame(frame, index.first)
    try:
        return nvdec.pixels(frame) if nvdec else frame_pixels(frame, index.geometry)
    except av.FFmpegError as error:
        cause = f"frame {number} cannot be converted to RGB: {error.strerror}"
        raise index.source.error(cause) from error


def decode_frames(
    index: VideoIndex,
    wanted: Sequence[int],
    convert: Callable[[int, av.VideoFrame], T],
    nvdec: Hardware | None = None,
    most: int | None = None,
) -> Iterator[list[tuple[int, T]]]:
    """Each frame is converted on the thread that has decoded it."""

    def load(decode: Task[Numbered]) -> Iterator[tuple[int, T]]:
        return ((number, convert(number, frame)) for number, frame in decode())

    with contextlib.ExitStack() as stack:
        decodes: list[Task[Numbered]]
        if index.packets:
            decoder = RunDecoder(index.source, index.packets, index.has_alpha_beside)
            stack.callback(decoder.close)
            decodes = [
                functools.partial(decoder.decode_in_hardware, nvdec.decoder, run)
                if nvdec
                else functools.partial(decoder.decode, run)
                for run in runs_for(index.packets, wanted, most or idle_threads())
            ]
        else:
            decodes = [functools.partial(count_forward, index, wanted, nvdec)]
        tasks = [functools.partial(load, decode) for decode in decodes]
        yield from arrivals(tasks, most=most)


def count_forward(
    index: VideoIndex, wanted: Sequence[int], nvdec: Hardware | None = None
) -> Generator[Numbered, None, None]:
    source, remaining = index.source, set(wanted)
    if not remaining:
        return
    hwaccel = nvdec and nvdec.settings()
    container = Container(source, quick=False, hwaccel=hwaccel, alpha=index.has_alpha_beside)
    with contextlib.closing(container):
        if index.readable is None:
            threads = min(index.threads, threads_per_task())
            frames = sequential_frames(container, threads, strict=False)
        else:
            frames = Salvage(container).frames()
        for number, frame in enumerate(frames):
            if number in remaining:
                remaining.remove(number)
                yield number, frame
            if not remaining:
                return
    raise index.gone(min(remaining))
