"""The choice of frames from a video file."""

import importlib.util
import math
import os
from typing import NamedTuple

import torch

from pyvlpre.errors import environment_int
from pyvlpre.integrations.qwen_vl_utils._options import Element, number
from pyvlpre.media.source import Source
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.stock import Decord, StockReader, Torchcodec, Torchvision
from pyvlpre.runtime import logger

_FPS, _MIN_FRAMES, _MAX_FRAMES = 2.0, 4, 768


class SampledFrames(NamedTuple):
    frames: list[int]
    fps: float  # of the video
    length: float  # in its frames, of the part that was sampled
    rate: float  # of the sampled frames
    reader: str = ""  # of a file


def named_readers(source: Source) -> dict[str, StockReader]:
    threads = environment_int("TORCHCODEC_NUM_THREADS", least=0)
    return {
        "torchcodec": Torchcodec(source, 8 if threads is None else threads),
        "decord": Decord(source),
    }


def readers(element: Element, source: Source) -> list[StockReader]:
    """The original's first choice, and the one that it tries if that fails."""
    by_name = named_readers(source)
    last = Torchvision(source, number(element, "video_start", 0.0), number(element, "video_end"))
    return [by_name[name], last] if (name := _chosen_reader()) in by_name else [last]


def _chosen_reader() -> str:
    found = next(filter(importlib.util.find_spec, ("torchcodec", "decord")), "torchvision")
    return os.environ.get("FORCE_QWENVL_VIDEO_READER", found)


def sampled(element: Element, index: VideoIndex) -> SampledFrames:
    fps = _fps(index)
    is_cut = index.stock and isinstance(index.stock.reader, Torchvision)  # by that reader
    first, last = _ends({} if is_cut else element, index.num_frames, fps)
    count = _count(element, length := last - first + 1, fps)
    # A step that lands near a half is decided by torch's own float32 arithmetic.
    steps = torch.linspace(first, last, count, device="cpu")
    reader = index.stock.reader.name if index.stock else "pyav"
    return SampledFrames(steps.round().long().tolist(), fps, length, count / length * fps, reader)


def _fps(index: VideoIndex) -> float:
    """decord and torchvision believe the header, where torchcodec measures."""
    if index.stock:
        return index.stock.reader.header.fps
    if _chosen_reader() != "torchcodec" and index.stated_fps:
        return index.stated_fps
    return index.num_frames / index.duration


def _ends(element: Element, num_frames: int, fps: float) -> tuple[int, int]:
    start, end = number(element, "video_start"), number(element, "video_end")
    first, last, duration = 0, num_frames - 1, num_frames / fps
    if start is not None:
        first = math.ceil(min(max(start, 0), duration) * fps)
    if end is not None:
        last = min(last, math.floor(min(max(end, 0), duration) * fps))
    if first >= last and (start, end) != (None, None):
        raise ValueError(
            f"video_start={start} and video_end={end} leave fewer than two frames of the video, "
            f"which lasts {duration:.2f} seconds"
        )
    return first, last


def _count(element: Element, length: int, fps: float) -> int:
    """Frames go in pairs."""
    if (asked := number(element, "nframes")) is not None:
        if number(element, "fps") is not None:
            raise ValueError("give fps or nframes, not both")
        count = 2 * round(asked / 2)
    else:
        least = 2 * math.ceil(number(element, "min_frames", _MIN_FRAMES) / 2)
        most = number(element, "max_frames", _MAX_FRAMES)
        if (wanted := length / fps * number(element, "fps", _FPS)) > length:
            logger.warning("fps asks for %s frames, but there are only %s", wanted, length)
        count = 2 * math.floor(min(max(wanted, least), most, length) / 2)
    if not 2 <= count <= length:
        raise ValueError(f"cannot take {count} of {length} frames; at least two are needed")
    return count
