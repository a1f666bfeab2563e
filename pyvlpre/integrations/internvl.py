"""The two loaders of InternVL's model card, with its signatures and its results.

Like the card's, they ignore EXIF orientation and drop transparency.
"""

from collections.abc import Sequence

import torch

from pyvlpre import limits
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import positive_int
from pyvlpre.execution import execute, execute_video
from pyvlpre.families.base import Clip
from pyvlpre.families.internvl import InternVL
from pyvlpre.media.images import AS_STORED, ImageLike, load_all, open_image
from pyvlpre.media.index import VideoIndex
from pyvlpre.media.source import SourceLike, as_source
from pyvlpre.media.video import check_indices, open_index, with_index

__all__ = ["load_image", "load_video"]


def _model(input_size: int, max_num: int) -> InternVL:
    side = positive_int("input_size", input_size)
    limits.check("tiles", positive_int("max_num", max_num), f"max_num={max_num}")
    return InternVL(tile=(side, side), max_tiles=int(max_num))


def load_image(image_file: ImageLike, input_size: int = 448, max_num: int = 12) -> torch.Tensor:
    """Returns the tiles, [tiles, 3, input_size, input_size]."""
    model = _model(input_size, max_num)
    picture = open_image(image_file, style=AS_STORED)
    plan = model.plan_images([picture.size])
    return execute(plan, load_all([picture]), CpuBackend(), torch.float32)[0]


def load_video(
    video_path: SourceLike,
    bound: Sequence[float] | None = None,
    input_size: int = 448,
    max_num: int = 1,
    num_segments: int = 32,
) -> tuple[torch.Tensor, list[int]]:
    """Returns the tiles and their number for each frame. `bound` is (start, end) in seconds."""
    model = _model(input_size, max_num)
    count = positive_int("num_segments", num_segments)
    limits.check("frames", count, f"num_segments={count}")
    start, end = (bound[0], bound[1]) if bound else (-100000, 100000)

    def read(index: VideoIndex) -> tuple[torch.Tensor, list[int]]:
        fps = index.stated_fps or index.fps
        first, last = max(0, round(start * fps)), min(round(end * fps), index.num_frames - 1)
        frames = model.sample(Clip(first, last, fps), count)
        check_indices(index, frames)
        plan = model.plan_images([index.geometry.size] * count)
        tensors, _ = execute_video(plan, index, frames, CpuBackend(), torch.float32)
        return tensors[0], list(plan.num_tiles)

    return with_index(open_index(as_source(video_path, "the video"), as_shown=False), read)
