"""The results of calls."""

import itertools
from collections.abc import Callable, Iterator, KeysView, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from pyvlpre.errors import MediaError
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.pipeline.running import Result
from pyvlpre.plan.geometry import Geometry


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What a batch costs. It follows from headers and the video's index, without any pixels."""

    num_tiles: list[int]
    """One entry for each image or frame. Qwen-VL has no tiles, and counts 1."""
    num_tokens: int
    """How many image tokens the language model will see, in total."""
    num_bytes: int
    """The size of all the tensors in `model_inputs`."""
    frame_indices: list[int] | None = None
    """For video: each frame's number in a decode from the start."""
    timestamps: list[float] | None = None
    """For video: when each frame is shown, in seconds after the video's first frame."""
    tokens_per_item: list[int] = field(default_factory=list, compare=False)
    """For each image or frame. Frames that share their tokens count them at the first."""
    geometry: list[Geometry] | None = field(default=None, compare=False, repr=False)
    """For each image or frame: where its source lies in the picture that the model sees. None if
    the result was stored without it, or if the checkpoint's processor cannot be traced."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch(Estimate):
    """Preprocessed images, or the sampled frames of one video."""

    pixel_values: torch.Tensor = field(repr=False)
    """In the family's layout. For InternVL, [tiles, 3, 448, 448]."""
    model_inputs: dict[str, Any] = field(repr=False)
    """The tensors and counts under the model's own keyword names."""
    backend: str
    """The kernels that ran: "avx512", "avx2", "neon", "scalar" or "cuda"."""
    decoder: str
    """The decoder that ran: "pillow", "pyav", "nvdec" or "dali". The suffix "-sequential" tells
    that a video had to be decoded from its start."""
    errors: dict[int, MediaError] = field(default_factory=dict)
    """With `on_error="report"`: why each image that was left out was, by its position."""
    _rows: Sequence[tuple[int, int]] = field(default=(), repr=False)
    _unit: str = field(default="tile", repr=False)

    __eq__ = object.__eq__  # equal counts do not make equal batches
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        """Works out what batches that were stored or pickled without these two fields lack."""
        if self.tokens_per_item or not self.num_tiles:
            return
        tokens = [self.num_tokens * it // sum(self.num_tiles) for it in self.num_tiles]
        if self.pixel_values.ndim == 2:
            pairs = itertools.pairwise([(0, 0), *self._rows])
            tokens, vars(self)["_unit"] = [it[1] - last[1] for last, it in pairs], "token"
        vars(self)["tokens_per_item"] = list(self.model_inputs.get("num_img_tokens", tokens))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"tokens_per_item": [], **state})
        self.__post_init__()

    def keys(self) -> KeysView[str]:
        """Those of `model_inputs`, so that `model(**batch)` works."""
        return self.model_inputs.keys()

    def __getitem__(self, name: str) -> Any:
        return self.model_inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.model_inputs)

    def to(self, *arguments: Any, **options: Any) -> "Batch":
        """A batch whose tensors have been through `Tensor.to`. Only pixels change their type."""
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
        if dtype and not dtype.is_floating_point:
            raise TypeError(f"a batch can only be cast to a floating-point type, not to {dtype}")

        def moved(it: torch.Tensor) -> torch.Tensor:
            is_pixels = it is self.pixel_values or (it.is_floating_point() and it.ndim > 1)
            return it.to(device, dtype if is_pixels else None, non_blocking)

        return self._mapped(moved)

    def pin_memory(self) -> "Batch":
        """A batch in page-locked memory. A DataLoader with `pin_memory=True` calls this."""
        return self._mapped(lambda it: it.pin_memory() if it.is_cpu else it)

    def _mapped(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        tensors = {id(it): it for it in values_of(self) if isinstance(it, torch.Tensor)}
        changed = {key: change(it) for key, it in tensors.items()}
        inputs = {name: changed.get(id(it), it) for name, it in self.model_inputs.items()}
        size = sum(it.nbytes for it in inputs.values() if isinstance(it, torch.Tensor))
        pixels = changed[id(self.pixel_values)]
        return replace(self, pixel_values=pixels, model_inputs=inputs, num_bytes=size)

    def split(self, features: torch.Tensor) -> list[torch.Tensor]:
        """Regroups an encoder's output by image or frame.

        It has a row for each tile, with or without Phi's filler tiles. For Qwen-VL it has a row for
        each token, and the two frames of a pair get the same rows.
        """
        tiled = self._unit == "tile"
        if tiled and len(features) == sum(self.num_tiles):
            return list(torch.split(features, self.num_tiles))
        expected = self.pixel_values.shape[:-3].numel() if tiled else self.num_tokens
        if len(features) != expected:
            raise ValueError(
                f"features has {len(features)} rows, but the batch has {expected} {self._unit}s"
            )
        return [features[start:end] for start, end in self._rows]


def counts_of(planned: Planned) -> dict[str, Any]:
    """The fields of an `Estimate`."""
    return {
        "num_tiles": list(planned.counts.num_tiles),
        "num_tokens": sum(planned.counts.tokens),
        "num_bytes": planned.nbytes,
        "frame_indices": planned.frames,
        "timestamps": planned.timestamps,
        "tokens_per_item": list(planned.counts.tokens),
        "geometry": planned.geometry,
    }


def contents_of(result: Result) -> dict[str, Any]:
    """The fields of a `Batch`."""
    return counts_of(result.planned) | {
        "pixel_values": result.pixels,
        "model_inputs": result.inputs,
        "backend": result.runner.backend.name,
        "decoder": result.runner.ran,
        "_rows": result.planned.counts.rows,
        "_unit": result.planned.counts.unit,
    }


def values_of(batch: Batch) -> list[Any]:
    return [batch.pixel_values, *batch.model_inputs.values()]
