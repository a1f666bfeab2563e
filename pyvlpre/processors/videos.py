"""Video files that a processor is given by name."""

import os
from typing import Any

import numpy as np
import torch

from pyvlpre.media.video.index import scan_index
from pyvlpre.media.video.reading import open_video
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.pipeline.sampling import as_indices, check_indices
from pyvlpre.pipeline.traced import Frames, Media
from pyvlpre.processors.calls import Call, current
from pyvlpre.processors.fetching import Stock
from pyvlpre.processors.stand_ins import Sampled
from pyvlpre.tracing.lazy import Lazy


def fetch_videos(stock: Stock, videos: Any, sample_indices_fn: Any = None, **options: Any) -> Any:
    """Our decoder stands in for torchcodec. For a list, the stock method calls this on each."""
    from transformers.video_utils import VideoMetadata

    call = current.get()
    if call and isinstance(videos, Sampled):
        if call.scans:
            raise Misprediction  # whoever sampled it must do so again
        return _clip(call, videos.frames), videos.metadata
    if not call or not isinstance(videos, str) or not os.path.isfile(videos):  # noqa: PTH113
        return stock(videos, sample_indices_fn=sample_indices_fn, **options)
    index = open_video(videos, as_shown=False)
    index = scan_index(index.request) if call.scans and index.packets else index
    count, (width, height) = index.num_frames, index.geometry.size
    metadata = VideoMetadata(
        total_num_frames=count,
        fps=count / index.duration,
        duration=index.duration,
        width=width,
        height=height,
        video_backend="pyav",
    )
    chosen = sample_indices_fn(metadata=metadata) if sample_indices_fn else np.arange(count)
    metadata.frames_indices, numbers = chosen, check_indices(index, as_indices(chosen))
    return _clip(call, Frames(index, numbers)), metadata


def _clip(call: Call, frames: Media) -> Lazy:
    root = call.add(frames)
    meta = torch.empty(root.frames, 3, *root.size[::-1], dtype=torch.uint8, device="meta")
    return call.lazy(root, meta, "TCHW")
