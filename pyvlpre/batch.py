"""The result of a call."""

from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch:
    """Preprocessed images, or the sampled frames of one video."""

    pixel_values: torch.Tensor = field(repr=False)
    """In the family's layout. For InternVL, [tiles, 3, 448, 448]."""
    num_tiles: list[int]
    """One entry for each image or frame."""
    num_tokens: int
    """How many image tokens the language model will see, in total."""
    model_inputs: dict[str, Any] = field(repr=False)
    """The tensors and counts under the model's own keyword names."""
    backend: str
    """The kernels that ran: "avx2", "scalar" or "cuda"."""
    decoder: str
    """The decoder that ran: "pillow", "pyav", "nvdec" or "dali". The suffix "-sequential" tells
    that a video had to be decoded from its start."""
    frame_indices: list[int] | None = None
    """For video: each frame's number in a decode from the start."""
    timestamps: list[float] | None = None
    """For video: when each frame is shown, in seconds after the video's first frame."""

    def split(self, features: torch.Tensor) -> list[torch.Tensor]:
        """Regroups an encoder's output, one row for each tile, by image or frame."""
        if len(features) != sum(self.num_tiles):
            raise ValueError(
                f"features has {len(features)} rows, but the batch has {sum(self.num_tiles)} tiles"
            )
        return list(torch.split(features, self.num_tiles))
