"""A list or an array of frames, as a video."""

from typing import Any

import numpy as np

from pyvlpre.errors import MediaError
from pyvlpre.media.arrays import is_array
from pyvlpre.media.image.pictures import Style, open_images, unstacked
from pyvlpre.media.pixels import UPRIGHT
from pyvlpre.media.source import Source
from pyvlpre.media.video.frames import FrameFormat, Framing
from pyvlpre.media.video.index import Request, VideoIndex

USUAL_RATE = 2  # which is what Qwen's code and lmdeploy assume for such frames


def is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple) or (is_array(value) and value.ndim == 4)


def index_of(frames: Any, rate: float, layout: str | None, style: Style) -> VideoIndex:
    if not len(frames):
        raise MediaError("the video has no frames")
    pictures = unstacked(open_images(list(frames), layout, style))
    size, count = pictures[0].size, len(pictures)
    if odd := next((it for it in pictures if it.size != size), None):
        sizes = "{}x{}, but the first frame is {}x{}".format(*odd.size, *size)
        raise MediaError(f"{odd.name}: it is {sizes}")
    return VideoIndex(
        Request(Source("the frames", b"")),
        "",
        FrameFormat(size),
        Framing(size, UPRIGHT),
        times=np.arange(count) / rate,
        duration=count / rate,
        stated_fps=rate,
        keyframes=np.arange(count),
        pictures=dict(enumerate(pictures)),
    )
