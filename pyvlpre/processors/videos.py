"""Video files that a processor is given by name."""

import os
from typing import Any
from urllib.parse import urlparse

import numpy as np
import torch

from pyvlpre.media.source import Source
from pyvlpre.media.video.index import VideoIndex, scan_index
from pyvlpre.media.video.reading import open_video
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.pipeline.sampling import as_indices, check_indices
from pyvlpre.pipeline.traced import Frames, Media
from pyvlpre.processors.calls import Call, current
from pyvlpre.processors.fetching import Stock
from pyvlpre.processors.stand_ins import Sampled
from pyvlpre.tracing.lazy import Lazy


def _is_url(name: Any) -> bool:
    """transformers has another downloader for YouTube's pages."""
    is_http = isinstance(name, str) and name.startswith(("http://", "https://"))
    return is_http and urlparse(name).netloc not in ("www.youtube.com", "youtube.com")


def open_named(name: Any) -> VideoIndex:
    return open_video(_downloaded(name) if _is_url(name) else name, as_shown=False)


def _downloaded(url: str) -> Source:
    """With the client that this version of transformers uses, and so with its proxy settings."""
    from transformers import video_utils

    if client := getattr(video_utils, "httpx", None):
        response = client.get(url, follow_redirects=True)
    else:
        response = video_utils.requests.get(url)
    source = Source(url.partition("?")[0], response.content)  # a query may hold a key
    if response.status_code >= 400:
        raise source.error(f"the server answered with status {response.status_code}")
    return source


def fetch_videos(stock: Stock, videos: Any, sample_indices_fn: Any = None, **options: Any) -> Any:
    """Our decoder stands in for torchcodec. For a list, the stock method calls this on each."""
    from transformers.video_utils import VideoMetadata

    call = current.get()
    if call and isinstance(videos, Sampled):
        if call.scans:
            raise Misprediction  # whoever sampled it must do so again
        return _clip(call, videos.frames), videos.metadata
    is_named = isinstance(videos, str) and (_is_url(videos) or os.path.isfile(videos))  # noqa: PTH113
    if not call or not is_named:
        return stock(videos, sample_indices_fn=sample_indices_fn, **options)
    index = open_named(videos)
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
