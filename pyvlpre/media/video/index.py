"""Which frames a video has, and where they lie.

Note [Frame numbers]
Frame i is the i-th frame of a decode from the start. Usually the packets' timestamps tell which
packet that is, and reading them costs next to nothing. That is a prediction: it is made only where
every packet's own header says that it holds one frame and agrees about the order, and decoding
checks it as it goes. Other streams, and those that fail a check, are decoded from the start, once
to count the frames and again to fetch them.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import DamageError
from pyvlpre.media.boxes import part_of
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.source import Source
from pyvlpre.media.video import known
from pyvlpre.media.video.colours import Colours
from pyvlpre.media.video.container import Container
from pyvlpre.media.video.frames import FrameFormat, Framing, shown_geometry, stock_geometry
from pyvlpre.media.video.packets import (
    DEEPEST_REORDERING,
    Integers,
    PacketMap,
    Prediction,
    frame_without_messages,
    predict,
)
from pyvlpre.media.video.pyav import av
from pyvlpre.media.video.sequential import Salvage, sequential_frames
from pyvlpre.media.video.stock import StockReader
from pyvlpre.media.video.table import predict_from_table
from pyvlpre.media.video.ten_bits import TenBitColours, colours_of
from pyvlpre.media.video.tracks import track_of
from pyvlpre.runtime import limits
from pyvlpre.runtime.prefetch import off_the_main_thread
from pyvlpre.runtime.workers import threads_per_task

T = TypeVar("T")

JUMP = 10  # seconds beyond the usual step, from which on FFmpeg's own tools close a gap


@dataclass(frozen=True)
class Request:
    source: Source
    as_shown: bool = True  # otherwise as the drop-ins' stock decoders give it
    salvage: bool = False  # damage makes frames unreadable, instead of the whole video
    only_known: bool = False  # any other is `Unsupported`; see Note [Known videos]
    may_scan: bool = True  # otherwise it is `Unsupported` unless its timestamps can be believed
    converts: bool = True  # colours to sRGB, if it is as shown
    trusts_table: bool = True  # of a file that is read in place


@dataclass(frozen=True)
class StockDecoder:
    """The decoder that a drop-in replaces. It gives the frames whenever ours may not."""

    reader: StockReader
    report: Callable[[str], None]  # is told why it does
    obstacle: str = ""  # which is known before any frame is decoded


@dataclass(frozen=True)
class VideoIndex:
    request: Request
    codec: str  # empty for a list of frames
    first: FrameFormat
    geometry: Framing
    times: NDArray[np.float64]  # in seconds from the first frame, never decreasing
    duration: float
    stated_fps: float | None  # the header's
    keyframes: Integers  # frame numbers, starting with 0
    packets: PacketMap | None = None  # None where frames must be counted from the start
    readable: Integers | None = None  # frame numbers, where damage was passed over
    threads: int = 1  # that counted the frames. More might conceal a small fault in another way
    is_animation: bool = False  # an animated image, which Pillow decodes
    pictures: Mapping[int, Picture] = field(default_factory=dict)  # frames that need no seeking
    stock: StockDecoder | None = None
    container: str = ""  # FFmpeg's name for it
    is_hdr: bool = False
    has_audio: bool = False
    has_alpha_beside: bool = False  # its frames, which takes another decoder
    had_jumps: bool = False  # of its clock, which have been closed
    ten_bits: TenBitColours | None = None  # for a hardware decoder, whose frames hide their siting

    @property
    def decoder(self) -> str:
        """The name of the one that reads it on the CPU."""
        if self.stock and self.stock.obstacle:
            return self.stock.reader.name
        if self.is_animation or not self.codec:
            return "pillow"
        return "pyav" if self.packets else "pyav-sequential"

    @property
    def converts_colours(self) -> bool:
        colours = self.geometry.colours
        return bool(colours and (colours.lacks_base_layer or colours.conversion()))

    def work_for_the_cpu(self, converts_colours: bool = False) -> str | None:
        """What its frames need that is not done to those of a decoder on the GPU."""
        if self.geometry.upright_size != self.first.size:
            return "it needs square pixels"
        if self.geometry.crop or self.has_alpha_beside:
            return "it neither crops nor reads transparency"
        if self.converts_colours and not converts_colours:
            return "it does not convert colours to sRGB, which color='stored' does without"
        return None

    def gone(self, frame: int) -> Exception:
        return self.source.error(f"frame {frame} has gone: the file changed while it was read")

    @property
    def source(self) -> Source:
        return self.request.source

    @property
    def num_frames(self) -> int:
        return len(self.times)

    @property
    def fps(self) -> float:
        """The mean rate. The header's is more precise than rounded timestamps, where it fits."""
        stated = self.stated_fps
        if stated and abs(stated * self.duration - self.num_frames) < 0.5:
            return stated
        return self.num_frames / self.duration


@dataclass(frozen=True)
class Frames:
    """Some of a video's frames, in the order in which they are wanted."""

    video: VideoIndex
    numbers: list[int]

    def __len__(self) -> int:
        return len(self.numbers)


def _shielded(read: Callable[[Request], T]) -> Callable[[Request], T]:
    """PyAV takes a Ctrl-C within a reader that is written in Python for the file's end."""

    @functools.wraps(read)
    def shielded(request: Request) -> T:
        work = functools.partial(read, request)
        return off_the_main_thread(work) if request.source.shared else work()

    return shielded


@_shielded
def predict_index(request: Request) -> VideoIndex | None:
    """From timestamps, if they can be believed. See Note [Frame numbers]."""
    by_table = request.source.shared and request.trusts_table and not request.salvage
    return (by_table and _predicted(request, predict_from_table)) or _predicted(request, predict)


def _predicted(
    request: Request, find: Callable[[Container], Prediction | None]
) -> VideoIndex | None:
    with contextlib.closing(Container(request.source, quick=True)) as container:
        if request.only_known:
            known.check_file(container)
        if not (prediction := find(container)):
            return None
        packets, first, last_duration = prediction
        ticks = packets.ids[packets.frame_packets, 0]
        keyframes = packets.packet_frames[packets.keyframes]
        index = _index(request, container, first, first, ticks, last_duration, keyframes)
        return replace(index, packets=packets)


@_shielded
def scan_index(request: Request) -> VideoIndex:
    """By decoding everything. See Note [Noticing damage]."""
    for threads in dict.fromkeys((threads_per_task(), 1)):
        try:
            with contextlib.closing(Container(request.source, quick=False)) as container:
                index = index_of_frames(request, container, sequential_frames(container, threads))
                return replace(index, threads=threads)
        except DamageError as error:
            if threads > 1 or request.salvage:
                continue
            if request.as_shown:
                raise
            if request.only_known or not (index_to_the_cut := _stopped_recording(request)):
                raise error.without_advice() from error.__cause__
            return index_to_the_cut
    index, whole, _ = _salvaged(request)
    if not whole:
        raise request.source.error("the video is damaged, and none of its frames is whole")
    return replace(index, readable=np.array(whole, np.int64))


def _salvaged(request: Request) -> tuple[VideoIndex, list[int], bool]:
    """With the whole frames, and whether only the file's end is damaged."""
    with contextlib.closing(Container(request.source, quick=False)) as container:
        salvage = Salvage(container)
        index = index_of_frames(request, container, salvage.frames())
        return index, salvage.whole_frames(), salvage.is_only_cut()


def _stopped_recording(request: Request) -> VideoIndex | None:
    """Other decoders read such a file as a shorter video, and so do the drop-ins."""
    index, whole, is_only_cut = _salvaged(request)
    count = next((n for n, frame in enumerate(whole) if n != frame), len(whole))
    if not (count and is_only_cut):
        return None
    return replace(
        index,
        times=index.times[:count],
        duration=float(np.append(index.times, index.duration)[count]),
        keyframes=index.keyframes[index.keyframes < count],
        readable=np.arange(count),
    )


def index_of_frames(
    request: Request, container: Container, frames: Iterator[av.VideoFrame]
) -> VideoIndex:
    first = last = next(frames, None)
    if first is None or last is None:
        raise request.source.error("the video has no frames that can be decoded")
    if request.only_known:  # before the rest is decoded in vain
        known.check_frame(first, FrameFormat.of(first))
    stamps, keyframes = [first.pts], []
    for last in frames:
        limits.check_size((last.width, last.height), request.source.name, "the frame size")
        if last.key_frame:
            keyframes.append(len(stamps))
        stamps.append(last.pts)
    given = None if None in stamps else np.array(stamps, np.int64)
    ticks = _in_showing_order(given, len(stamps), container)
    return _index(
        request, container, first, last, ticks, last.duration, np.array(keyframes, np.int64)
    )


def _nominal_ticks(container: Container) -> float:
    stream = container.stream
    return float(1 / ((stream.guessed_rate or stream.average_rate or 25) * container.tick))


def _in_showing_order(
    stamps: Integers | None, count: int, container: Container
) -> NDArray[np.float64]:
    """Times that never decrease, from stamps that may be missing, shuffled or restarted."""
    nominal = _nominal_ticks(container)
    if stamps is None or stamps.min() == stamps.max():
        return np.arange(count, dtype=np.float64) * nominal
    order = np.argsort(stamps, kind="stable")
    if np.abs(order - np.arange(count)).max() <= DEEPEST_REORDERING:
        stamps = stamps[order]  # decoding times stood in for showing times
    steps = np.diff(stamps.astype(np.float64))
    return np.concatenate([[0.0], np.where(steps < 0, nominal, steps).cumsum()])


def _index(
    request: Request,
    container: Container,
    first: av.VideoFrame,
    latest: av.VideoFrame,  # that the container's decoder has given
    ticks: Integers | NDArray[np.float64],
    last_duration: int,
    keyframes: Integers,
) -> VideoIndex:
    stream, tick = container.stream, container.tick
    elapsed = stated = ticks.astype(np.float64) - float(ticks[0])
    if request.as_shown and container.clock_may_jump:
        elapsed = _without_jumps(stated, container)
    if last_duration <= 0:
        mean = elapsed[-1] / (len(ticks) - 1) if elapsed[-1] else _nominal_ticks(container)
        last_duration = max(1, round(mean))
    geometry, is_hdr = _geometry(request, container, first, container.hidden_columns(latest))
    limits.check_size(geometry.upright_size, request.source.name, "the frame size")
    return VideoIndex(
        request=request,
        codec=container.codec,
        first=FrameFormat.of(first),
        geometry=geometry,
        times=elapsed * tick.numerator / tick.denominator,
        duration=float((elapsed[-1] + last_duration) * tick.numerator / tick.denominator),
        stated_fps=float(stream.average_rate) if stream.average_rate else None,
        keyframes=np.append(0, keyframes[keyframes > 0]),
        container=container.format,
        is_hdr=is_hdr,
        has_audio=container.has_audio,
        has_alpha_beside=request.as_shown and container.has_alpha_beside,
        had_jumps=elapsed is not stated,
        ten_bits=colours_of(first),
    )


def _without_jumps(ticks: NDArray[np.float64], container: Container) -> NDArray[np.float64]:
    """Where recordings have been joined, the next frame follows after the usual step. A gap through
    which the sound goes on is a still picture."""
    steps = np.diff(ticks)
    if len(steps) < 2:
        return ticks
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    is_jump = steps > usual + float(JUMP / container.tick)
    if is_jump.any():
        others = np.sort(container.times_of_other_streams()) / float(container.tick)
        first, last = (np.searchsorted(others, ticks[:-1] + steps * it) for it in (0.4, 0.6))
        is_jump &= first == last
    return np.append(0, np.where(is_jump, usual, steps).cumsum()) if is_jump.any() else ticks


def _geometry(
    request: Request, container: Container, first: av.VideoFrame, hidden: int
) -> tuple[Framing, bool]:
    """Also whether it is HDR."""
    if not request.as_shown:
        tagged = first
        if first.side_data.get("DISPLAYMATRIX") is not None:
            tagged = frame_without_messages(request.source) or first  # other decoders ignore an SEI
        if request.only_known:
            known.check_frame(first, FrameFormat.of(first))
            known.check_layout(container, tagged, hidden)
        return stock_geometry(tagged), False
    stream, track = container.stream, track_of(container, (first.width - hidden, first.height))
    left, top, width, height = track.crop or (0, 0, first.width - hidden, first.height)
    crop = part_of((first.width, first.height), (left + hidden, top, width, height))
    colours = Colours.of(first, Colours(*(track.colours or container.stated_colours)), track.dolby)
    pixel_aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
    geometry = shown_geometry(first, pixel_aspect, crop, colours if request.converts else None)
    return geometry, colours.signal().is_hdr or colours.lacks_base_layer


def first_frames_index(request: Request) -> VideoIndex:
    """As if the video ended there. It tells at once how a video of any length is shown."""
    with contextlib.closing(Container(request.source, quick=False)) as container:
        return index_of_frames(
            request, container, itertools.islice(sequential_frames(container, 1), 1)
        )
