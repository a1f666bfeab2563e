"""The choice of frames from a video file."""

import importlib.util
import math
import os
from typing import NamedTuple

import torch

from pyvlpre.integrations.qwen_vl_utils._options import Element, number
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.runtime import logger

_FPS, _MIN_FRAMES, _MAX_FRAMES = 2.0, 4, 768


class Sample(NamedTuple):
    frames: list[int]
    fps: float  # of the video
    length: float  # in its frames, of the part that was sampled
    rate: float  # of the sampled frames


def sampled(element: Element, index: VideoIndex) -> Sample:
    fps = _fps(index)
    first, last = _ends(element, index.num_frames, fps)
    count = _count(element, length := last - first + 1, fps)
    # A step that lands near a half is decided by torch's own float32 arithmetic.
    steps = torch.linspace(first, last, count, device="cpu")
    return Sample(steps.round().long().tolist(), fps, length, count / length * fps)


def _fps(index: VideoIndex) -> float:
    """decord believes the header, where torchcodec measures. The original prefers torchcodec."""
    if (reader := os.environ.get("FORCE_QWENVL_VIDEO_READER")) is None:
        reader = next(filter(importlib.util.find_spec, ("torchcodec", "decord")), None)
    if reader in ("decord", "torchvision") and index.stated_fps:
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
