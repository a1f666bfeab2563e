"""Videos, from a file or a list of frames, which torchvision's float filter resizes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import MediaError, positive_int
from pyvlpre.integrations.qwen_vl_utils._images import Resizing, resizings
from pyvlpre.integrations.qwen_vl_utils._options import Element, naming, number
from pyvlpre.integrations.qwen_vl_utils._sampling import SampledFrames, readers, sampled
from pyvlpre.integrations.qwen_vl_utils._sizes import MERGE, frame_size
from pyvlpre.integrations.qwen_vl_utils._sources import fetched
from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.decoders import Media
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.pixels import Pixels
from pyvlpre.media.source import as_source
from pyvlpre.media.video.drop_in import open_as_stock
from pyvlpre.media.video.index import Frames, VideoIndex
from pyvlpre.media.video.retry import retrying
from pyvlpre.pipeline.runner import Runner
from pyvlpre.plan import Size
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample_in_floats
from pyvlpre.plan.stages import Finish, Plan, Window
from pyvlpre.plan.work import Placement, Work
from pyvlpre.runtime import limits

_LIST = "the list of frames"


def fetch_video(
    ele: Element,
    image_patch_size: int = 14,
    return_video_sample_fps: bool = False,
    return_video_metadata: bool = False,
) -> Any:
    """The frames of one element of a message, as float32 levels [frames, 3, height, width].

    With the metadata, that becomes (frames, metadata); with the rate, (all of that, rate).
    """
    factor = MERGE * positive_int("image_patch_size", image_patch_size)
    is_list = isinstance(ele["video"], list | tuple)
    frames, sample = (_from_list if is_list else _from_file)(ele, factor)
    is_torchvisions = sample.reader == "torchvision"
    metadata = {
        "fps": sample.fps,
        "frames_indices": torch.tensor(sample.frames) if is_torchvisions else sample.frames,
        "total_num_frames": sample.length,
        **({} if is_list else {"video_backend": sample.reader}),
    }
    video = (frames, metadata) if return_video_metadata else frames
    return (video, sample.rate) if return_video_sample_fps else video


def _from_file(element: Element, factor: int) -> tuple[torch.Tensor, SampledFrames]:
    def read(index: VideoIndex) -> tuple[torch.Tensor, SampledFrames]:
        with naming(name := index.source.name):
            sample = sampled(element, index)
            size = frame_size(element, index.geometry.size, factor, count := len(sample.frames))
        limits.check("frames", count, f"{name}: a sample of {count:,} frames")
        return resized(Frames(index, sample.frames), index.geometry.size, size, name), sample

    source = as_source(fetched([element["video"]])[0], "the video")
    with naming(source.name):
        stock_readers = readers(element, source)
    index = open_as_stock(source, stock_readers)
    return retrying(lambda recount: read(recount(index)))


def _from_list(element: Element, factor: int) -> tuple[torch.Tensor, SampledFrames]:
    """The original first resizes each frame as an image, to multiples of twice the factor."""
    if not (values := element["video"]):
        raise MediaError(f"{_LIST} is empty")
    count = len(values) + len(values) % 2
    limits.check("frames", count, f"a list of {count:,} frames")
    work = resizings(values, [element] * len(values), MERGE * factor)
    _check_sizes(work)
    with naming(_LIST):
        size = frame_size(element, work[0].size, factor, count)
        rate = number(element, "sample_fps", 2.0)
        fps = number(element, "raw_fps", rate)
        sample = SampledFrames(list(range(count)), fps, count / rate * fps, rate)
    pictures = [
        Picture(it.picture.name, it.size, functools.partial(_pixels, it), False) for it in work
    ]
    return resized([*pictures, pictures[-1]][:count], work[0].size, size, _LIST), sample


def resized(
    frames: Media, source: Size, size: Size, name: str, channels_last: bool = False
) -> torch.Tensor:
    """[frames, 3, height, width], however it lies in memory."""
    window = Window(tiles(size, size, channels_last=channels_last))
    stage = resample_in_floats(size, "bicubic", True, window)
    stage = stage._replace(finish=Finish(clamps=True, rounds=True))
    plan, each = Plan(source, (stage,)), 3 * size[0] * size[1]
    placements = [[Placement(plan, (0,), (n * each,))] for n in range(len(frames))]
    shape = (size[1], size[0], 3) if channels_last else (3, size[1], size[0])
    work = Work([(len(frames), *shape)], placements)
    (result,) = Runner(CpuBackend(), name=name).run(work, [torch.float32], [frames])
    return result.permute(0, 3, 1, 2) if channels_last else result


def _check_sizes(work: Sequence[Resizing]) -> None:
    for picture, (width, height), _ in work:
        if (width, height) != (first := work[0].size):
            raise MediaError(
                f"{picture.name}: this frame becomes {width}x{height}, but the first of its list "
                f"{first[0]}x{first[1]}; give resized_height and resized_width"
            )


def _pixels(frame: Resizing) -> Pixels:
    return array_pixels(frame.pixels(), "HWC", frame.picture.name)
