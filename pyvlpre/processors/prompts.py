"""Putting images or videos to a checkpoint's processor, and reading what it answers."""

import copy
import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from pyvlpre.backends.tensors import joined
from pyvlpre.errors import Unsupported
from pyvlpre.plan import Size
from pyvlpre.plan.counts import Counts, ranges
from pyvlpre.plan.geometry import Geometry

_OF_TEXT = ("input_ids", "attention_mask", "cross_attention_mask", "labels", "video_metadata")


class Answer(NamedTuple):
    inputs: dict[str, Any]  # the model's, but for text
    tokens: int
    resized: Size | None = None
    geometry: Sequence[Geometry] | None = None

    @staticmethod
    def joined(answers: Sequence["Answer"]) -> "Answer":
        inputs = {}
        for name in dict.fromkeys(name for it in answers for name in it.inputs):
            values = [it.inputs[name] for it in answers if name in it.inputs]
            if not isinstance(values[0], torch.Tensor):
                inputs[name] = sum(values[1:], values[0])
            elif not values[0].ndim:  # a count for the whole call, as Aria's of its crops
                inputs[name] = max(values)
            elif len({it.shape[1:] for it in values}) == 1:
                inputs[name] = joined(values)
            else:
                raise Unsupported(f"these files cannot share a batch: their {name} differ in shape")
        return Answer(inputs, sum(it.tokens for it in answers))

    @property
    def _tensors(self) -> dict[str, torch.Tensor]:
        return {name: it for name, it in self.inputs.items() if isinstance(it, torch.Tensor)}

    @property
    def main(self) -> str:
        tensors, named = self._tensors, [it for it in self.inputs if "pixel_values" in it]
        name = named[0] if named else max(tensors, key=lambda it: tensors[it].numel(), default="")
        if name not in tensors:
            raise Unsupported("the processor gives its pixels as a list; use pyvlpre.accelerate")
        return name

    @property
    def pixels(self) -> torch.Tensor:
        return self.inputs[self.main]

    def _is_pixels(self, name: str) -> bool:
        return "pixel_values" in name or name == self.main

    @property
    def grid(self) -> Any:
        return next((it for name, it in self.inputs.items() if name.endswith("grid_thw")), None)

    @property
    def tiles(self) -> int:
        """0 if the pixels come as patches."""
        shape = self.pixels.shape
        return math.prod(shape[:-3]) * (len(shape) > 3 and shape[-3] == 3 and self.grid is None)

    def counts(self, sizes: Sequence[Size], tiles: Sequence[int], tokens: Sequence[int]) -> Counts:
        is_tiled, shape = bool(self.tiles or not self.tokens), self.pixels.shape
        is_padded = len(shape) == 5 and shape[0] == len(sizes) and self.tiles > sum(tiles)
        firsts = range(0, self.tiles, shape[1]) if is_padded else ()
        tensors = self._tensors.items()
        return Counts(
            sizes=sizes,
            num_tiles=tiles if is_tiled else [1] * len(sizes),
            tokens=tokens,
            rows=ranges(tiles, firsts) if is_tiled else ranges(tokens),
            grids=[None] * len(sizes),
            unit="tile" if is_tiled else "token",
            resized=self.resized,
            values=sum(it.numel() for name, it in tensors if self._is_pixels(name)),
            other_bytes=sum(it.nbytes for name, it in tensors if not self._is_pixels(name)),
            geometry=self.geometry if is_tiled else _in_tokens(self.geometry, tokens),
        )

    def to(self, device: torch.device, dtype: torch.dtype) -> "Answer":
        inputs = dict(self.inputs)
        for name, it in self._tensors.items():
            if self._is_pixels(name) and dtype == torch.uint8 and it.is_floating_point():
                it = it.round().clamp(0, 255)
            inputs[name] = it.to(device, dtype if self._is_pixels(name) else None)
        return self._replace(inputs=inputs)

    def without_values(self, resized: Size | None, geometry: Sequence[Geometry] | None) -> "Answer":
        large = {n: it for n, it in self._tensors.items() if it.ndim > 1 and "grid" not in n}
        return Answer(
            self.inputs | {n: it.to("meta") for n, it in large.items()},
            self.tokens,
            resized,
            geometry,
        )


def _in_tokens(geometry: Sequence[Geometry] | None, tokens: Sequence[int]) -> list[Geometry] | None:
    """With a grid of square tokens, where those cover the picture."""
    if not geometry:
        return None
    result, count = [], 0
    for it, own in zip(geometry, tokens, strict=True):
        (width, height), count = it.size, own or count
        side = math.isqrt(width * height // max(1, count)) or 1
        fits = width % side == height % side == 0 and count * side * side == width * height
        result.append(replace(it, grid=(width // side, height // side)) if fits else it)
    return result


@dataclass(eq=False)
class Prompter:
    whole: Any  # None unless it puts tokens for the pixels in a prompt
    images: Any
    videos: Any
    ids: frozenset[int]  # of those tokens

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickle.dumps(vars(self)),)

    def ask(self, part: Any, samples: Sequence[Any], **options: Any) -> Answer:
        """Each sample is one prompt's: a list of images, or a video. `part` takes them."""
        kind = "image" if isinstance(samples[0], list) else "video"
        options["return_tensors"] = "pt"
        if kind == "video":
            options |= {"videos": list(samples), "do_sample_frames": False}
        else:
            options["images"] = list(samples) if self.whole else [x for it in samples for x in it]
        if self.whole:
            vars(whole := copy.copy(self.whole))[f"{kind}_processor"] = part
            text = [self._prompt(kind, len(it) if kind == "image" else 1) for it in samples]
            data = dict(whole(text=text, **options, **{"padding": True} if text[1:] else {}))
            tokens = sum(it in self.ids for it in data["input_ids"].flatten().tolist())
        else:
            result = part(**options)
            data = {"pixel_values": result} if isinstance(result, torch.Tensor) else dict(result)
            patches = 0 if (grid := Answer(data, 0).grid) is None else int(grid.prod(-1).sum())
            tokens = patches // getattr(part, "merge_size", 1) ** 2
        kept = [it for it in data if it not in _OF_TEXT and not it.endswith("token_type_ids")]
        return Answer({it: data[it] for it in kept if data[it] is not None}, tokens)

    def _prompt(self, kind: str, count: int) -> str:
        if not self.whole.chat_template:
            token = getattr(self.whole, "boi_token", None) or getattr(self.whole, f"{kind}_token")
            return str(token) * count
        content = [*[{"type": kind}] * count, {"type": "text", "text": "."}]
        return self.whole.apply_chat_template([{"role": "user", "content": content}])


def _unpickled(state: bytes) -> Prompter:
    from transformers.dynamic_module_utils import init_hf_modules

    if b"transformers_modules." in state:  # remote code, which a new process has yet to find
        init_hf_modules()
    return Prompter(**pickle.loads(state))
