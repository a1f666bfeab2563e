"""Our decoder in OpenCV's place. vLLM still chooses the frames, and checks its limits."""

from typing import Any

import numpy as np
from vllm.multimodal.video_decoders import VideoSourceMetadata
from vllm.multimodal.video_decoders.opencv import OpenCVVideoBackendMixin as OpenCV

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import LimitError, MediaError, Unsupported, log_fallback
from pyvlpre.functions import Plain
from pyvlpre.media.source import Source
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import run
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.serving import opencv

_stock_open = OpenCV.open_video_capture
_stock_metadata = OpenCV.get_video_metadata
_stock_read = OpenCV.read_frames


class _Capture:
    """OpenCV's, with room for our index of the same video."""

    index: VideoIndex | None = None

    def __init__(self, data: bytes) -> None:
        self._real = _stock_open(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def replacements() -> list[tuple[Any, str, Any]]:
    return [
        (OpenCV, "open_video_capture", _Capture),
        (OpenCV, "get_video_metadata", _metadata),
        (OpenCV, "read_frames", _read),
    ]


def _leave(error: Exception) -> None:
    if isinstance(error, LimitError):
        raise error
    log_fallback(f"left a video's decoding to vLLM: {error}")


def _metadata(data: bytes, *, cap: Any = None) -> Any:
    """vLLM checks the header's count by decoding from the last keyframe, whose number it takes from
    its time. Unless that falls short, the check would only confirm the index."""
    if isinstance(cap, _Capture):
        try:
            index = opencv.index_of(Source("the video", data), opencv.header_of(cap))
            if index.container == "mpegts":
                raise Unsupported("vLLM's check of its length may change which frames OpenCV gives")
            cap.index = index
        except (MediaError, Unsupported) as error:
            _leave(error)
        else:
            if (index.times[index.keyframes] * index.fps > index.keyframes - 1).all():
                return VideoSourceMetadata(index.num_frames, index.fps, index.duration)
    return _stock_metadata(data, cap=cap)


def _read(cap: Any, frame_idx: list[int], *arguments: Any, **options: Any) -> Any:
    wanted = sorted(set(frame_idx))
    stops_early = options.get("frame_recovery") and wanted != list(frame_idx)  # at the last listed
    if (index := getattr(cap, "index", None)) and wanted and not stops_early:
        recipe = Recipe(Plain(), "uint8", sampling=Sampling(indices=wanted))
        try:
            frames = run(recipe.plan(index), Runner(CpuBackend())).pixels
        except (MediaError, Unsupported) as error:
            _leave(error)
        else:
            return np.asarray(frames), [int(it) for it in wanted]
    return _stock_read(cap, frame_idx, *arguments, **options)
