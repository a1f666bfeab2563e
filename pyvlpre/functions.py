"""Probing, reading and resizing, with no model involved."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from pyvlpre import _cpu
from pyvlpre.backends import backend_for
from pyvlpre.backends.cpu import on_host
from pyvlpre.backends.tensors import empty
from pyvlpre.errors import finite_number, one_of, positive_int
from pyvlpre.families.base import Family
from pyvlpre.media.decoders import check_decoder
from pyvlpre.media.image.pictures import AS_SHOWN, ImageLike, Picture, open_image, own_style
from pyvlpre.media.source import SourceLike
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.reading import open_video
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import run
from pyvlpre.pipeline.sampling import Sampling, as_indices, check_indices
from pyvlpre.plan import Size, programs
from pyvlpre.plan.items import Item
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import FILTERS, LIKES, edges_within, resample
from pyvlpre.plan.stages import Plan, Window
from pyvlpre.runtime import limits
from pyvlpre.runtime.threads import num_threads

_FOR_RESIZING = AS_SHOWN._replace(converts=False, squares=False)  # which `like` would not do


@dataclass(frozen=True)
class Plain(Family):
    """No model: [pictures, height, width, 3], which counts as no tiles and no tokens."""

    def plan(self, size: Size) -> Item:
        return self.plan_video(size, 1, 1)[0]

    def plan_video(self, size: Size, num_frames: int, rate: float) -> list[Item]:
        shapes, each = {"pixels": (num_frames, size[1], size[0], 3)}, 3 * size[0] * size[1]
        starts = range(0, num_frames * each, each)
        return [Item([_plan(size, size)] * num_frames, shapes, (), unit="token", starts=starts)]


def _plan(
    size: Size,
    target: Size,
    filter: str = "bicubic",
    like: str = "pillow",
    antialias: bool = True,
    box: tuple[float, ...] | None = None,
) -> Plan:
    window = Window(tiles(target, target, channels_last=True))
    edges = edges_within(size, box) if box else None
    stage = resample(size, target, filter, like, window, antialias=antialias, edges=edges)
    return Plan(size, (stage,))


@functools.lru_cache(maxsize=64)
def _program(name: str, _: limits.Limits, size: Size, target: Size, *how: Any) -> _cpu.Program:
    limits.check_output(3 * target[0] * target[1], name)
    plan = _plan(size, target, *how)
    for made in plan.pictures():
        limits.check_size(made, name, "a resized picture of")
    return programs.compiled([plan], torch.uint8)[0]


def resized(picture: Picture, target: Size, *how: Any) -> torch.Tensor:
    """One picture needs no counts and no executor, which would add a tenth to a resize.
    `how` are the further arguments of `_plan`."""
    program = _program(picture.name, limits.current(), picture.size, target, *how)
    result = empty((target[1], target[0], 3), torch.uint8)
    work = [(program, on_host(picture.load(), {}), [(0,)])]
    _cpu.run(work, [result], programs.instruction_set(), num_threads())
    return result


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    """A video as it is shown: cropped and turned upright, with square pixels."""

    width: int
    height: int
    num_frames: int
    fps: float
    duration: float
    codec: str
    is_hdr: bool = False
    has_audio: bool = False


def probe(source: SourceLike, *, on_damage: str = "raise") -> VideoInfo:
    """Describes a video. Frames are counted, not taken from the header."""
    index = open_video(source, on_damage)
    width, height = index.geometry.size
    return VideoInfo(
        width=width,
        height=height,
        num_frames=index.num_frames,
        fps=index.fps,
        duration=index.duration,
        codec=index.codec,
        is_hdr=index.is_hdr,
        has_audio=index.has_audio,
    )


def read_image(
    source: ImageLike, *, layout: str | None = None, color: str = "shown"
) -> torch.Tensor:
    """The image as a viewer shows it: a uint8 tensor [height, width, 3].

    With `color="stored"`, its colours are not converted to sRGB.
    """
    picture = open_image(source, layout, own_style(color))
    return resized(picture, picture.size)


def resize(
    image: ImageLike,
    size: tuple[int, int],
    filter: str = "bicubic",
    like: str = "pillow",
    *,
    layout: str | None = None,
    antialias: bool = True,
    box: Iterable[float] | None = None,
) -> torch.Tensor:
    """Resizes to (width, height), exactly as `like` does: a uint8 tensor [height, width, 3].

    `box` is Pillow's: the left, top, right and bottom of the part to resize, not always whole.
    """
    try:
        width, height = size
    except (TypeError, ValueError):
        raise TypeError(f"size must be (width, height), not {size!r}") from None
    target = positive_int("the width", width), positive_int("the height", height)
    filter, like = one_of("filter", filter, FILTERS), one_of("like", like, LIKES)
    edges = None if box is None else _checked_box(box, like)
    picture = open_image(image, layout, _FOR_RESIZING)
    return resized(picture, target, filter, like, bool(antialias), edges)


def _checked_box(box: Iterable[float], like: str) -> tuple[float, ...]:
    try:
        left, top, right, bottom = box
    except (TypeError, ValueError):
        raise TypeError(f"box must be (left, top, right, bottom), not {box!r}") from None
    if like == "torchvision":
        raise ValueError("torchvision's resize takes no box; crop the image first")
    return tuple(finite_number("each edge of the box", it) for it in (left, top, right, bottom))


def read_frames(
    source: SourceLike,
    indices: Iterable[int],
    device: str | torch.device = "cpu",
    decoder: str = "auto",
    *,
    on_damage: str = "raise",
    color: str = "shown",
) -> torch.Tensor:
    """The given frames, in the given order: a uint8 tensor [frames, height, width, 3].

    With `on_damage="skip"`, damage is an error only if one of these frames is affected. With
    `color="stored"`, colours are neither converted to sRGB nor tone-mapped.
    """
    wanted = as_indices(indices)
    backend = backend_for(device)
    check_decoder(decoder, backend.device)

    def pick(index: VideoIndex) -> list[int]:
        check_indices(index, wanted)
        if index.readable is not None and (lost := set(wanted) - set(index.readable.tolist())):
            raise index.source.error(f"frame {min(lost)} is damaged")
        return wanted

    index = open_video(source, on_damage, color)
    if not wanted:
        return backend.empty((0, *index.geometry.size[::-1], 3), torch.uint8)
    recipe = Recipe(Plain(), "uint8", sampling=Sampling(pick=pick))
    return run(recipe.plan(index), Runner(backend, decoder)).pixels
