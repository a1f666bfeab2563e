"""Video files that a processor is given by name."""

import os
from typing import Any
from urllib.parse import urlparse

import numpy as np
import torch

from pyvlpre.media.decoders import Media
from pyvlpre.media.download import download, is_url
from pyvlpre.media.source import Source, as_source
from pyvlpre.media.video.drop_in import index_for_the_switch, open_as_stock
from pyvlpre.media.video.index import Frames, VideoIndex
from pyvlpre.media.video.stock import Header, Torchcodec, Torchvision
from pyvlpre.pipeline.sampling import as_indices, check_indices
from pyvlpre.processors.call import Call, current
from pyvlpre.processors.fetching import Method
from pyvlpre.processors.stand_ins import Sampled
from pyvlpre.tracing.lazy import Lazy


def _is_url(name: Any) -> bool:
    """transformers has another downloader for YouTube's pages."""
    return is_url(name) and urlparse(name).netloc not in ("www.youtube.com", "youtube.com")


def source_named(name: Any) -> Source:
    return download(name) if _is_url(name) else as_source(name, "the video")


def fetch_videos(stock: Method, videos: Any, sample_indices_fn: Any = None, **options: Any) -> Any:
    """Our decoder stands in for the stock one. For a list, the stock method calls this on each."""
    call = current.get()
    if call and isinstance(videos, Sampled):
        return _clip(call, videos.frames), videos.metadata
    is_switched = stock.args[0]._pyvlpre_settings.is_switched
    is_file = isinstance(videos, str) and os.path.isfile(videos)  # noqa: PTH113
    if not call or not (is_file or (_is_url(videos) and not is_switched)):
        return stock(videos, sample_indices_fn=sample_indices_fn, **options)
    source, refusals = source_named(videos), call.refusals
    reader = (Torchcodec if Torchcodec.is_installed() else Torchvision)(source)
    index: VideoIndex | None
    if is_switched:
        index = index_for_the_switch(reader, refusals.append)
    else:
        index = open_as_stock(source, [reader], lambda what: refusals.append(f"it left {what}"))
    if not index:
        return stock(videos, sample_indices_fn=sample_indices_fn, **options)
    index = call.recount(index)
    metadata = _metadata(index)
    every = np.arange(index.num_frames)
    chosen = sample_indices_fn(metadata=metadata) if sample_indices_fn else every
    metadata.frames_indices, numbers = chosen, check_indices(index, as_indices(chosen))
    return _clip(call, Frames(index, numbers)), metadata


def _metadata(index: VideoIndex) -> Any:
    from transformers.video_utils import VideoMetadata

    header = Header(index.num_frames, index.num_frames / index.duration, index.duration)
    header = index.stock.reader.header if index.stock else header
    width, height = index.geometry.size
    return VideoMetadata(
        total_num_frames=header.num_frames,
        fps=header.fps,
        duration=header.duration,
        width=width,
        height=height,
        video_backend=index.stock.reader.name if index.stock else "pyav",
    )


def _clip(call: Call, frames: Media) -> Lazy:
    root = call.recording.add(frames)
    meta = torch.empty(root.frames, 3, *root.size[::-1], dtype=torch.uint8, device="meta")
    return call.lazy(root, meta, "TCHW")
