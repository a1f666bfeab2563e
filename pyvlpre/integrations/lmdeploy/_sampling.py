"""`num_frames` and `fps` as lmdeploy means them: the lower count wins, and -1 sets no bound."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from lmdeploy.vl.media.video_loader import VideoLoader

from pyvlpre.errors import finite_number, positive_int
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.preprocessing import Preprocessing
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.runtime import limits

_USUAL_COUNT = 32


@dataclass(frozen=True)
class AsTheModel(Sampling):
    """The frames are spread as the model's own code spreads them."""

    is_unbounded: bool = False  # in its number of frames

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "AsTheModel":  # type: ignore[override]
        count, fps = options.get("num_frames"), options.get("fps")
        is_unbounded = type(count) is int and count <= 0
        fps = None if fps is None or finite_number("fps", fps) <= 0 else float(fps)
        count = None if count is None or is_unbounded else positive_int("num_frames", count)
        own = dict.fromkeys(("num_frames", "fps", "select"))
        checked = cls(**vars(Sampling.among({**options, **own})))
        return replace(checked, num_frames=count, fps=fps, is_unbounded=is_unbounded)

    def _exact_frames(self, index: VideoIndex, model: Preprocessing) -> list[int]:
        if self.is_unbounded and not (
            self.num_frames or self.fps or self.indices or self.timestamps
        ):
            clip = self.clip(index)
            limits.check("frames", clip.length, f"{index.source.name}: {clip.length} frames")
            return list(range(clip.first, clip.last + 1))
        if self.fps and self.seconds(index) * self.fps > (self.num_frames or np.inf):
            return replace(self, fps=None)._exact_frames(index, model)
        if self.num_frames and not self.fps:
            limits.check("frames", self.num_frames, f"num_frames={self.num_frames}")
        return super()._exact_frames(index, model)


@dataclass(frozen=True)
class AsLmdeploy(AsTheModel):
    """The frames are spread from the first to the last."""

    def _exact_frames(self, index: VideoIndex, model: Preprocessing) -> list[int]:
        if self.indices or self.timestamps:
            return super()._exact_frames(index, model)
        clip, most = (
            self.clip(index),
            self.num_frames or (-1 if self.is_unbounded else _USUAL_COUNT),
        )
        count, _ = VideoLoader.smart_nframes(
            clip.length, most, self.fps or -1, clip.length / clip.fps
        )
        limits.check("frames", count, f"{index.source.name}: {count} frames")
        return np.linspace(clip.first, clip.last, count, dtype=int).tolist()
