"""The two loaders of InternVL's model card, with its signatures and its results.

Like the card's, they ignore EXIF orientation and drop transparency.
"""

from collections.abc import Sequence

import torch

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import positive_int
from pyvlpre.families.internvl import InternVL
from pyvlpre.integrations._default_dtype import as_torchvision, element_for_torchvision
from pyvlpre.media.image.pictures import AS_STORED, ImageLike, open_image
from pyvlpre.media.source import SourceLike, as_source
from pyvlpre.media.video.drop_in import open_as_stock
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.stock import Decord
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import run
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.plan.clips import Clip
from pyvlpre.runtime import limits

__all__ = ["load_image", "load_video"]


def _model(input_size: int, max_num: int) -> InternVL:
    side = positive_int("input_size", input_size)
    limits.check("tiles", positive_int("max_num", max_num), f"max_num={max_num}")
    return InternVL(tile=(side, side), max_tiles=int(max_num))


def load_image(image_file: ImageLike, input_size: int = 448, max_num: int = 12) -> torch.Tensor:
    """Returns the tiles, [tiles, 3, input_size, input_size]."""
    recipe = Recipe(_model(input_size, max_num), element_for_torchvision())
    planned = recipe.plan([open_image(image_file, style=AS_STORED)])
    return as_torchvision(run(planned, Runner(CpuBackend())).pixels)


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

    def pick(index: VideoIndex) -> list[int]:
        fps = index.stock.reader.header.fps if index.stock else index.stated_fps or index.fps
        first, last = max(0, round(start * fps)), min(round(end * fps), index.num_frames - 1)
        return model.sample(Clip(first, last, fps), count)

    recipe = Recipe(model, element_for_torchvision(), sampling=Sampling(pick=pick))
    source = as_source(video_path, "the video")
    result = run(
        recipe.plan(open_as_stock(source, [Decord(source, threads=1)])), Runner(CpuBackend())
    )
    return as_torchvision(result.pixels), list(result.planned.counts.num_tiles)
