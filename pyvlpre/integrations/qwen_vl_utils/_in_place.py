"""Our parts for one call of the original `fetch_video`, when the switch is on."""

import io
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torchvision.transforms import InterpolationMode

from pyvlpre.errors import Unsupported, warn_of_fallback
from pyvlpre.integrations.qwen_vl_utils._sampling import named_readers
from pyvlpre.integrations.qwen_vl_utils._videos import resized
from pyvlpre.media.decoders import Media
from pyvlpre.media.image.pictures import open_images
from pyvlpre.media.source import Source, path_source
from pyvlpre.media.video.drop_in import index_for_the_switch
from pyvlpre.media.video.index import Frames
from pyvlpre.plan.agreement import is_as_torch

_AS_KNOWN = {"interpolation": InterpolationMode.BICUBIC, "antialias": True}


class Fetch:
    """Between the reader and the resize, the frames are a tensor without values. If anything else
    is done with that, the call is `Unsupported`."""

    def __init__(self) -> None:
        self._pending: tuple[torch.Tensor, Frames] | None = None

    def read(self, original: ModuleType, reader: str, element: dict[str, Any]) -> Any:
        """What that reader of the original's returns, or None if it must run itself."""
        if not (source := _source(element["video"])):
            warn_of_fallback("it is not a local file")
            return None
        stock = named_readers(source)[reader]
        if not (index := index_for_the_switch(stock, warn_of_fallback)):
            return None
        fps, (width, height) = stock.header.fps, index.geometry.size
        first, last, length = original.calculate_video_frame_range(element, index.num_frames, fps)
        count = original.smart_nframes(element, total_frames=length, video_fps=fps)
        numbers = torch.linspace(first, last, count).round().long().tolist()
        with torch.inference_mode(False):  # or a change to it would not be counted
            video = torch.empty(count, height, width, 3, dtype=torch.uint8, device="meta")
            self._pending = video.permute(0, 3, 1, 2), Frames(index, list(numbers))
        about = {"fps": fps, "frames_indices": numbers, "total_num_frames": length}
        return self._pending[0], about | {"video_backend": reader}, count / length * fps

    def resize(self, stock: Callable[..., Any], video: Any, size: Any, **options: Any) -> Any:
        frames, pending, self._pending = None, self._pending, None
        if pending and (video is not pending[0] or video._version):
            raise Unsupported("the program's reader changes the frames")
        if pending:
            frames = pending[1]
        _, channels, height, width = video.shape
        is_plain = (video.dtype, channels) == (torch.uint8, 3) and (frames or video.is_cpu)
        if not (is_plain and options == _AS_KNOWN):
            raise Unsupported("its frames or its resize are unusual")
        is_last = video.is_contiguous(memory_format=torch.channels_last)
        media: Media = frames or open_images(video, "CHW")
        if not is_as_torch((width, height), (size[1], size[0]), "bicubic", True, is_last):
            warn_of_fallback("it left the resize to torch, whose build rounds in another way")
            whole = resized(media, (width, height), (width, height), "the video", is_last)
            return stock(whole.byte(), size, **options)
        return resized(media, (width, height), (size[1], size[0]), "the video", is_last)

    def check_finished(self) -> None:
        if self._pending:
            raise Unsupported("the program's own code resizes the frames")


def _source(video: Any) -> Source | None:
    """ms-swift, for one, reads the file before it calls the reader."""
    if type(video) is io.BytesIO and not video.tell():
        return Source("the video", video.getvalue())
    if isinstance(video, str) and os.path.isfile(path := video.removeprefix("file://")):  # noqa: PTH113
        return path_source(path)
    return None
