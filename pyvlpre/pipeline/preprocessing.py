"""A model's preprocessing, which a family and a traced processor both are: count, then run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pyvlpre.plan import Size
from pyvlpre.plan.clips import Clip
from pyvlpre.plan.counts import Counts

if TYPE_CHECKING:
    import torch

    from pyvlpre.media.decoders import Media
    from pyvlpre.pipeline.runner import Outputs, Runner


class Preprocessing:
    """A frozen dataclass of settings. Methods that change one return a copy."""

    like: str
    takes_any_like = True  # otherwise it computes only as the class that was loaded does

    def count(self, sizes: tuple[Size, ...], rate: float | None = None) -> Counts:
        """Of some images; or of a video's frames, of which `rate` were taken for each second."""
        raise NotImplementedError

    def run(
        self, parts: Sequence[Counted], runner: Runner, dtype: torch.dtype, out: torch.Tensor | None
    ) -> Outputs:
        """Makes one batch. Each part is a sample, which these settings or changed ones counted."""
        raise NotImplementedError

    def matching(self, like: str | None) -> Preprocessing:
        """With that library's arithmetic."""
        return self

    @property
    def detail(self) -> int:
        """The setting that trades detail for tokens: 1 is the least. Usually the most tiles."""
        return 1

    def with_detail(self, detail: int) -> Preprocessing:
        return self

    def with_max_tiles(self, max_tiles: int) -> Preprocessing:
        return self.with_detail(max_tiles)

    def with_pixels(self, least: int | None, most: int | None) -> Preprocessing:
        """With these bounds on the area of each image or frame."""
        raise ValueError("min_pixels and max_pixels are only for Qwen-VL's presets; use max_tokens")

    def for_video(self) -> Preprocessing:
        """The settings with which frames are sampled and counted."""
        return self.with_detail(1)

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        return clip.evenly(num_frames or 8, centred=True)


class Counted(NamedTuple):
    model: Preprocessing
    counts: Counts
    media: Media
    rate: float | None
