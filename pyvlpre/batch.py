"""The results of calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from pyvlpre.errors import MediaError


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

    __eq__ = object.__eq__  # equal counts do not make equal batches
    __hash__ = object.__hash__

    def split(self, features: torch.Tensor) -> list[torch.Tensor]:
        """Regroups an encoder's output by image or frame.

        It has a row for each tile, with or without Phi's filler tiles. For Qwen-VL it has a row for
        each token, and the two frames of a pair get the same rows.
        """
        tiled = self.pixel_values.ndim > 2
        if tiled and len(features) == sum(self.num_tiles):
            return list(torch.split(features, self.num_tiles))
        expected = self.pixel_values.shape[:-3].numel() if tiled else self.num_tokens
        if len(features) != expected:
            unit = "tiles" if tiled else "tokens"
            raise ValueError(
                f"features has {len(features)} rows, but the batch has {expected} {unit}"
            )
        return [features[start:end] for start, end in self._rows]
