"""Probing, reading and resizing, with no model involved."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from pyvlpre.backends import backend_for
from pyvlpre.errors import one_of, positive_int
from pyvlpre.execution import execute, execute_video
from pyvlpre.media.decoders import check_decoder
from pyvlpre.media.images import ImageLike, Picture, load_all, open_image
from pyvlpre.media.index import VideoIndex
from pyvlpre.media.source import SourceLike, as_source
from pyvlpre.media.video import check_indices, open_index, salvages, with_index
from pyvlpre.plan import FILTERS, LIKES, BatchPlan, Placement, Plan, Size, to_interleaved
from pyvlpre.sampling import as_indices


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    """A video as it is shown: turned upright, with square pixels."""

    width: int
    height: int
    num_frames: int
    fps: float
    duration: float
    codec: str


def probe(source: SourceLike, *, on_damage: str = "raise") -> VideoInfo:
    """Describes a video. Frames are counted, not taken from the header."""
    index = open_index(as_source(source, "the video"), salvage=salvages(on_damage))
    width, height = index.geometry.size
    return VideoInfo(
        width=width,
        height=height,
        num_frames=index.num_frames,
        fps=index.fps,
        duration=index.duration,
        codec=index.codec,
    )


def read_image(source: ImageLike, *, layout: str | None = None) -> torch.Tensor:
    """The image as a viewer shows it: a uint8 tensor [height, width, 3]."""
    picture = open_image(source, layout)
    return _read(picture, _copy(picture.size))


def resize(
    image: ImageLike,
    size: tuple[int, int],
    filter: str = "bicubic",
    like: str = "pillow",
    *,
    layout: str | None = None,
) -> torch.Tensor:
    """Resizes to (width, height), exactly as `like` does: a uint8 tensor [height, width, 3]."""
    try:
        width, height = size
    except (TypeError, ValueError):
        raise TypeError(f"size must be (width, height), not {size!r}") from None
    target = positive_int("the width", width), positive_int("the height", height)
    filter, like = one_of("filter", filter, FILTERS), one_of("like", like, LIKES)
    picture = open_image(image, layout)
    return _read(picture, to_interleaved(picture.size, target, filter, like))


def read_frames(
    source: SourceLike,
    indices: Iterable[int],
    device: str | torch.device = "cpu",
    decoder: str = "auto",
    *,
    on_damage: str = "raise",
) -> torch.Tensor:
    """The given frames, in the given order: a uint8 tensor [frames, height, width, 3].

    With `on_damage="skip"`, damage is an error only if one of these frames is affected.
    """
    wanted = as_indices(indices)
    backend = backend_for(device)
    check_decoder(decoder, backend.device)

    def read(index: VideoIndex) -> torch.Tensor:
        check_indices(index, wanted)
        if index.readable is not None and (lost := set(wanted) - set(index.readable.tolist())):
            raise index.source.error(f"frame {min(lost)} is damaged")
        width, height = index.geometry.size
        plan, shape = _copy((width, height)), (height, width, 3)
        placements = [Placement(plan, (n * math.prod(shape),)) for n in range(len(wanted))]
        batch = BatchPlan(placements, {"frames": (len(wanted), *shape)})
        return execute_video(batch, index, wanted, backend, torch.uint8, decoder)[0][0]

    return with_index(open_index(as_source(source, "the video"), salvage=salvages(on_damage)), read)


def _copy(size: Size) -> Plan:
    return to_interleaved(size, size, "bicubic", "pillow")


def _read(picture: Picture, plan: Plan) -> torch.Tensor:
    width, height = plan.stages[0].size
    batch = BatchPlan([Placement(plan, (0,))], {"image": (height, width, 3)})
    arrivals = load_all([picture])
    return execute(batch, arrivals, backend_for("cpu"), torch.uint8, name=picture.name)[0]
