"""A video processor's call."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pyvlpre.backends import backend_for
from pyvlpre.errors import Unsupported
from pyvlpre.integrations.transformers import _options
from pyvlpre.integrations.transformers._classes import VideoClass
from pyvlpre.media.image.pictures import open_images
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.reading import open_video
from pyvlpre.pipeline.recipe import Media, Recipe
from pyvlpre.pipeline.running import run
from pyvlpre.pipeline.sampling import Sampling, as_indices


def _metadata(index: VideoIndex, sample: Callable[..., Any] | None) -> Any:
    from transformers.video_utils import VideoMetadata

    count, (width, height) = index.num_frames, index.geometry.size
    metadata = VideoMetadata(
        total_num_frames=count,
        fps=count / index.duration,
        duration=index.duration,
        width=width,
        height=height,
        video_backend="pyav",
    )
    metadata.frames_indices = sample(metadata=metadata) if sample else np.arange(count)
    return metadata


def preprocess(
    processor: Any, adapter: VideoClass, device: str | None, /, videos: Any, **options: Any
) -> Any:
    from transformers.video_utils import make_batched_videos

    settings = adapter.merged(processor, options)
    family, wanted = adapter.family(processor, settings), settings.get("return_tensors")
    sampled = settings.get("do_sample_frames")
    sample = functools.partial(processor.sample_frames, **settings) if sampled else None
    batched = make_batched_videos(videos)
    target = _options.target_device(settings, device, batched[0])
    backend, described = backend_for("cpu" if wanted == "np" else target), list[Any]()

    def pick(index: VideoIndex) -> list[int]:
        described.append(_metadata(index, sample))
        return as_indices(described[-1].frames_indices)

    def inputs_of(media: Media) -> dict[str, torch.Tensor]:
        planned = Recipe(family, sampling=Sampling(pick=pick)).plan(media)
        if len(planned.plan.placements) < adapter.fewest_frames(family):
            raise Unsupported("there are too few frames")
        return run(planned, backend).model_inputs(on_host=("video_grid_thw",))

    def opened(frames: Any) -> Media:
        if getattr(frames, "ndim", 0) != 4 or not len(frames):
            raise Unsupported("a video must be an array with four axes, and have frames")
        return open_images(frames, _options.layout_of(frames.shape[1:], frames.dtype, settings))

    if all(isinstance(it, str) and os.path.isfile(it) for it in batched):  # noqa: PTH113
        both = [(inputs_of(open_video(it, as_shown=False)), described[-1]) for it in batched]
        inputs, metadata = zip(*both, strict=True)
    else:
        decoded, metadata = processor._decode_and_sample_videos(
            videos, settings.get("video_metadata"), sampled, sample
        )
        inputs = tuple(inputs_of(opened(it)) for it in decoded)
    result = _options.batch_feature(processor, adapter.joined(inputs, wanted), wanted)
    if settings.get("return_metadata"):
        result["video_metadata"] = metadata
    return result
