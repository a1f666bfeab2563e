"""A family for any model that transformers knows: its own processor, accelerated, does the work."""

import contextlib
import copy
import functools
import itertools
import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from pyvlpre.backends.base import Backend
from pyvlpre.errors import MediaError, Unsupported
from pyvlpre.families.base import Clip, UnfitSize, plan_image
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.recipe import Delegated, Planned
from pyvlpre.pipeline.running import Result
from pyvlpre.pipeline.sampling import as_indices
from pyvlpre.pipeline.traced import Frames, Journal, Recording
from pyvlpre.plan import Size
from pyvlpre.plan.items import BatchPlan, Item, Mask, collate
from pyvlpre.plan.stages import Plan
from pyvlpre.processors import calls, detail
from pyvlpre.processors.accelerating import accelerate, without_decoding
from pyvlpre.processors.stand_ins import Opened, Sampled, black

Outputs = tuple[dict[str, Any], int]  # the model's inputs that are not text, and the tokens

_LEVELS = {"rescale_factor": 1.0, "do_normalize": False}  # some classes need floats on the way
_OF_TEXT = ("input_ids", "attention_mask", "cross_attention_mask", "labels", "video_metadata")


class NoLevels(Unsupported):
    """The processor does not work without normalising."""


@dataclass(eq=False)
class Model:
    whole: Any  # None unless it puts tokens for the pixels in a prompt
    images: Any
    videos: Any
    ids: frozenset[int]  # of those tokens

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickle.dumps(vars(self)),)

    def outputs(self, images: Sequence[Any] = (), video: Any = None, **options: Any) -> Outputs:
        options["return_tensors"] = "pt"
        if video is not None:
            options |= {"videos": [video], "do_sample_frames": False}
        else:
            options["images"] = [list(images)] if self.whole else list(images)  # of one prompt
        if self.whole:
            prompt = self._prompt("image" if video is None else "video", len(images) or 1)
            data = dict(self.whole(text=[prompt], **options))
            tokens = sum(it in self.ids for it in data["input_ids"][0].tolist())
        else:
            result = (part := self.images if video is None else self.videos)(**options)
            data = {"pixel_values": result} if isinstance(result, torch.Tensor) else dict(result)
            patches = 0 if (grid := _grid(data)) is None else int(grid.prod(-1).sum())
            tokens = patches // getattr(part, "merge_size", 1) ** 2
        kept = [it for it in data if it not in _OF_TEXT and not it.endswith("token_type_ids")]
        return {it: data[it] for it in kept if data[it] is not None}, tokens

    def _prompt(self, kind: str, count: int) -> str:
        if not self.whole.chat_template:
            token = getattr(self.whole, "boi_token", None) or getattr(self.whole, f"{kind}_token")
            return str(token) * count
        content = [*[{"type": kind}] * count, {"type": "text", "text": "."}]
        return self.whole.apply_chat_template([{"role": "user", "content": content}])


def _unpickled(state: bytes) -> Model:
    from transformers.dynamic_module_utils import init_hf_modules

    if b"transformers_modules." in state:  # remote code, which a new process has yet to find
        init_hf_modules()
    return Model(**pickle.loads(state))


@dataclass(frozen=True)
class Hosted(Delegated):
    model: Model = field(compare=False, repr=False)
    digest: str  # of all that determines the model's processor
    like: str
    is_video: bool = False  # its video processor is used
    limit: int | None = None  # instead of the processor's own detail

    @property
    def part(self) -> Any:
        return self.model.videos if self.is_video else self.model.images

    @property
    def detail(self) -> int:
        return self.limit or detail.of(self.part)

    @property
    def max_tiles(self) -> int | None:
        return self.detail if detail.has_tiles(self.part) else None

    def matching(self, like: str | None) -> "Hosted":
        return self  # its class was chosen when it was loaded

    def with_detail(self, detail: int) -> "Hosted":
        return replace(self, limit=detail)

    def with_max_tiles(self, max_tiles: int) -> "Hosted":
        if not detail.has_tiles(self.part):
            raise Unsupported(f"{type(self.part).__name__} has no setting for the most tiles")
        return self.with_detail(max_tiles)

    def for_video(self) -> "Hosted":
        if self.model.videos is None:
            return self.with_detail(1) if detail.has_tiles(self.part) else self
        if self.like == "pillow":
            raise Unsupported("transformers' video classes cannot compute like Pillow")
        return replace(self, is_video=True)

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        rule = [getattr(self.part, it, None) for it in ("do_sample_frames", "fps", "num_frames")]
        if not self.is_video or not (num_frames or any(rule)):
            return super().sample(clip, num_frames)
        names = self.part.valid_kwargs.__annotations__
        options = {it: value for it in names if (value := getattr(self.part, it, None)) is not None}
        options |= {"num_frames": num_frames, "fps": None} if num_frames else {}
        with contextlib.suppress(ValueError, TypeError):  # not every rule can give a number
            metadata = _metadata(None, clip.length, clip.fps)
            chosen = as_indices(self.part.sample_frames(metadata=metadata, **options))
            if chosen and len(chosen) == (num_frames or len(chosen)):
                return [min(clip.first + it, clip.last) for it in chosen]
        return clip.evenly(num_frames or min(clip.length, 8), centred=False)

    def plan(self, size: Size) -> Item:
        data, tokens = _counted(self, (size,), None)
        return _item(size, _tiles(data), tokens, None)

    def plan_video(self, size: Size, num_frames: int, rate: float) -> list[Item]:
        if not self.is_video:
            return [plan_image(self, size)] * num_frames
        data, tokens = _counted(self, (size,) * num_frames, rate)
        steps = num_frames if (grid := _grid(data)) is None else int(grid[:, 0].sum())
        each = math.ceil(num_frames / steps)  # frames that share their tokens
        shares = _shared(tokens, [not n % each for n in range(num_frames)])
        return [_item(size, _tiles(data) // num_frames, it, rate) for it in shares]

    def collate(self, items: Sequence[Item]) -> BatchPlan:
        sizes = tuple(it.plans[0].size for it in items)
        return _described(items, *_counted(self, sizes, items[0].inputs["rate"][0]))

    def run(self, planned: Planned, backend: Backend, decoder: str) -> Result:
        media: Any = planned.media
        items, dtype, journal = planned.plan.items, planned.recipe.dtype, Journal(decoder)
        if isinstance(media, VideoIndex):
            media = Frames(media, planned.frames or [])
            media = media if self.is_video else Recording(journal=journal).pictures(media)
        manner = calls.Manner(device=str(backend.device), dtype=dtype, journal=journal)
        with calls.setting(calls.manner, manner):
            size, rate = items[0].plans[0].size, items[0].inputs["rate"][0]
            data, tokens = _call(self, media, (size,) * len(items), rate, dtype == torch.uint8)
        for name, value in data.items():
            if isinstance(value, torch.Tensor):
                value = _cast(value, dtype) if _is_pixels(name, data) else value
                data[name] = value.to(backend.device)
        planned = planned._replace(plan=_described(items, data, tokens))
        return Result(planned, [data[_main(data)]], backend, journal.ran, data, journal)

    def stock_pixels(self, plan: BatchPlan, images: Sequence[Any]) -> torch.Tensor:
        """What the processor gives without pyvlpre."""
        model = _variant(self, is_bytes=False, is_fast=False)
        if self.is_video:
            metadata = _metadata(images[0].size, len(images), plan.items[0].inputs["rate"][0])
            data, _ = model.outputs(video=np.stack(images), video_metadata=[metadata])
        else:
            data, _ = model.outputs(images)
        return data[_main(data)]


@functools.lru_cache(maxsize=64)
def _variant(family: Hosted, is_bytes: bool, is_fast: bool = True) -> Model:
    """With copies of the processors, which take the call's settings as their own."""
    model, name = replace(family.model), "videos" if family.is_video else "images"
    part = detail.limited(family.part, family.limit)
    vars(part).update(_LEVELS if is_bytes else {})
    setattr(model, name, part := accelerate(part) if is_fast else part)
    if model.whole:
        model.whole = copy.copy(model.whole)
        vars(model.whole)[f"{name[:-1]}_processor"] = part
    return model


def _call(
    family: Hosted, media: Any, sizes: Sequence[Size], rate: float | None, is_bytes: bool = False
) -> Outputs:
    model = _variant(family, is_bytes)
    try:
        if rate is None:
            opened = {it: Opened(it) for it in media}  # two threads must not load one picture
            return model.outputs([opened[it] for it in media])
        return model.outputs(video=Sampled.of(media, _metadata(sizes[0], len(sizes), rate)))
    except NotImplementedError as error:
        if is_bytes:
            raise NoLevels(f"{type(family.part).__name__} cannot give uint8: {error}") from error
        raise


@functools.lru_cache(maxsize=64)
def _counted(family: Hosted, sizes: tuple[Size, ...], rate: float | None) -> Outputs:
    """Its large tensors have no values."""
    try:
        data, tokens = without_decoding(lambda: _call(family, [*map(black, sizes)], sizes, rate))
    except MediaError:
        raise
    except (ValueError, RuntimeError) as error:
        if len(set(sizes)) == 1:
            raise UnfitSize(sizes[0], str(error)) from error
        raise Unsupported(
            f"these images cannot share a batch; batch them apart: {error}"
        ) from error
    is_large = {name: isinstance(it, torch.Tensor) and it.ndim > 1 for name, it in data.items()}
    return {
        name: it.to("meta") if is_large[name] and "grid" not in name else it
        for name, it in data.items()
    }, tokens


def _cast(pixels: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    is_narrowed = dtype == torch.uint8 and pixels.is_floating_point()
    return (pixels.round().clamp(0, 255) if is_narrowed else pixels).to(dtype)


def _metadata(size: Size | None, count: int, rate: float) -> Any:
    """Of a video that is just these frames."""
    from transformers.video_utils import VideoMetadata

    width, height = size or (None, None)
    indices = list(range(count)) if size else None
    return VideoMetadata(count, rate, width, height, count / rate, frames_indices=indices)


def _item(size: Size, tiles: int, tokens: int, rate: float | None) -> Item:
    shapes = {"tiles": (max(tiles, 1),)}
    unit: Any = "tile" if tiles else "token"
    return Item([Plan(size, ())], shapes, [tokens], inputs={"rate": [rate]}, unit=unit)


def _described(items: Sequence[Item], data: dict[str, Any], tokens: int) -> BatchPlan:
    """A processor may treat an image in another way if there are several."""
    shares = _shared(tokens, [it.tokens[0] for it in items])
    rows = [it.rows for it in items]
    rows = _shared(_tiles(data), [1] * len(rows)) if 0 < _tiles(data) < sum(rows) else rows
    unit = items[0].unit if tokens else "tile"
    items = [
        it._replace(tokens=[share], shapes={"tiles": (count,)}, unit=unit)
        for it, share, count in zip(items, shares, rows, strict=True)
    ]
    tensors = {it: data[it] for it in (_main(data), *data) if isinstance(data[it], torch.Tensor)}
    shapes = {name: tuple(it.shape) for name, it in tensors.items() if _is_pixels(name, data)}
    others = {
        name: Mask(tuple(it.shape), f"V{it.element_size()}", it.numpy)
        for name, it in tensors.items()
        if name not in shapes
    }
    return replace(collate(items), shapes=shapes, inputs=others)


def _shared(total: int, weights: Sequence[int]) -> list[int]:
    ends = list(itertools.accumulate(weights if any(weights) else [1] * len(weights), initial=0))
    return [total * b // ends[-1] - total * a // ends[-1] for a, b in itertools.pairwise(ends)]


def _main(data: dict[str, Any]) -> str:
    sizes = {name: it.numel() for name, it in data.items() if isinstance(it, torch.Tensor)}
    named = [it for it in data if "pixel_values" in it] or sorted(sizes, key=sizes.__getitem__)[-1:]
    if not named or named[0] not in sizes:
        raise Unsupported("the processor gives its pixels as a list; use pyvlpre.accelerate")
    return named[0]


def _is_pixels(name: str, data: dict[str, Any]) -> bool:
    return "pixel_values" in name or name == _main(data)


def _tiles(data: dict[str, Any]) -> int:
    """0 if the pixels come as patches."""
    shape = data[_main(data)].shape
    return math.prod(shape[:-3]) * (len(shape) > 3 and shape[-3] == 3 and _grid(data) is None)


def _grid(data: dict[str, Any]) -> Any:
    return next((it for name, it in data.items() if name.endswith("grid_thw")), None)
