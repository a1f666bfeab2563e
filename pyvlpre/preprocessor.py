"""The public object: media, a family and a back end, joined."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from pyvlpre.backends import backend_for
from pyvlpre.backends.base import DTYPES
from pyvlpre.batch import Batch
from pyvlpre.checkpoints import load_family
from pyvlpre.errors import one_of, positive_int
from pyvlpre.execution import Arrivals, execute
from pyvlpre.families import PRESETS
from pyvlpre.families.base import Family
from pyvlpre.lookahead import Prepared, map_ahead
from pyvlpre.media.images import ImageLike, load_all, open_images
from pyvlpre.media.index import VideoIndex
from pyvlpre.media.source import Source, SourceLike, as_source, is_source
from pyvlpre.media.video import load_frames, open_index, with_index
from pyvlpre.plan import LIKES, BatchPlan
from pyvlpre.sampling import Sampling
from pyvlpre.threads import num_threads


class Preprocessor:
    """Turns images and video into a model's input tensors.

    It holds only settings, so it can be pickled and shared between threads.

    Args:
        model: A preset, such as "internvl2".
        device: Where the tensors are made.
        dtype: float32, float16 or bfloat16; or uint8 for tiles that are not normalised.
        like: Whose arithmetic to match. The default is that of the model's own code.
    """

    def __init__(
        self,
        model: str,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
    ) -> None:
        self._configure(PRESETS[one_of("model", model, PRESETS)], device, dtype, like)

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        revision: str | None = None,
    ) -> "Preprocessor":
        """Takes the settings from a checkpoint's JSON files. Runs none of its code."""
        self = cls.__new__(cls)
        self._configure(load_family(folder_or_hub_id, revision), device, dtype, like)
        return self

    def _configure(
        self, family: Any, device: str | torch.device, dtype: torch.dtype, like: str | None
    ) -> None:
        if dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(map(str, DTYPES))}, not {dtype!r}")
        if like is not None:
            family = dataclasses.replace(family, like=one_of("like", like, LIKES))
        self._family: Family = family
        self._device = backend_for(torch.device(device)).device
        self._dtype = dtype

    def __repr__(self) -> str:
        family = self._family
        settings = f"device='{self._device}', dtype={self._dtype}, like={family.like!r}"
        return f"Preprocessor({type(family).__name__}, {settings})"

    def images(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        max_tiles: int | None = None,
        layout: str | None = None,
        out: torch.Tensor | None = None,
    ) -> Batch:
        """Preprocesses one image or several, of any sizes.

        Args:
            max_tiles: The most tiles in an image's grid. A thumbnail comes on top.
            layout: "HWC" or "CHW", for tensors whose shape reads both ways.
            out: Receives `pixel_values`. It may have more rows than are needed.
        """
        max_tiles = _optional_count("max_tiles", max_tiles)
        pictures = open_images(sources, layout)
        plan = self._family.plan_images([picture.size for picture in pictures], max_tiles)
        return self._batch(plan, load_all(pictures), out)

    def video(
        self,
        source: SourceLike,
        *,
        num_frames: int | None = None,
        fps: float | None = None,
        indices: Iterable[int] | None = None,
        start: float | None = None,
        end: float | None = None,
        max_tiles: int | None = None,
        out: torch.Tensor | None = None,
    ) -> Batch:
        """Samples a video and preprocesses the frames.

        Args:
            num_frames: How many frames, spread as the model's own code spreads them.
            fps: Instead, the frame on screen at each multiple of 1 / fps after `start`.
            indices: Instead, these frames in this order.
            start, end: The part to sample, in seconds after the first frame.
            max_tiles: The most tiles in a frame's grid. The default is 1.
            out: Receives `pixel_values`. It may have more rows than are needed.
        """
        sampling = Sampling.checked(num_frames, fps, indices, start, end)
        max_tiles = _optional_count("max_tiles", max_tiles)
        return self._video(open_index(as_source(source, "the video")), sampling, max_tiles, out)

    def videos(
        self,
        sources: Iterable[SourceLike],
        *,
        num_frames: int | None = None,
        fps: float | None = None,
        indices: Iterable[int] | None = None,
        start: float | None = None,
        end: float | None = None,
        max_tiles: int | None = None,
        max_bytes_ahead: int = 1 << 30,
    ) -> Iterator[Batch]:
        """Yields `video(source, ...)` for each source in order, while working on the next ones.

        Args:
            max_bytes_ahead: Bounds the batches that are made before their turn. The next one is
                always made, whatever its size.
        """
        if is_source(sources):
            raise TypeError("sources must be an iterable of videos; for one, call video()")
        sampling = Sampling.checked(num_frames, fps, indices, start, end)
        max_tiles = _optional_count("max_tiles", max_tiles)

        def prepare(source: Source) -> Prepared[Batch]:
            index = open_index(source)
            count = len(sampling.frames(index, self._family))
            plan = self._family.plan_video(index.geometry.size, count, max_tiles)
            size = sum(map(math.prod, plan.shapes.values())) * self._dtype.itemsize
            return size, lambda: self._video(index, sampling, max_tiles, None)

        opened = (as_source(source, f"video {number}") for number, source in enumerate(sources))
        limit = positive_int("max_bytes_ahead", max_bytes_ahead)
        return map_ahead(prepare, opened, min(num_threads(), 16), limit)

    def _video(
        self,
        index: VideoIndex,
        sampling: Sampling,
        max_tiles: int | None,
        out: torch.Tensor | None,
    ) -> Batch:
        def read(index: VideoIndex) -> Batch:
            frames = sampling.frames(index, self._family)
            plan = self._family.plan_video(index.geometry.size, len(frames), max_tiles)
            return dataclasses.replace(
                self._batch(plan, load_frames(index, frames), out),
                frame_indices=frames,
                timestamps=index.times[frames].tolist(),
                decoder="pyav" if index.packets else "pyav-sequential",
            )

        return with_index(index, read)

    def _batch(self, plan: BatchPlan, arrivals: Arrivals, out: torch.Tensor | None) -> Batch:
        backend = backend_for(self._device)
        tensors = execute(plan, arrivals, backend, self._dtype, out)
        return Batch(
            pixel_values=tensors[0],
            num_tiles=list(plan.num_tiles),
            num_tokens=plan.num_tokens,
            model_inputs={**dict(zip(plan.shapes, tensors, strict=True)), **plan.other_inputs},
            backend=backend.name,
        )


def _optional_count(name: str, value: int | None) -> int | None:
    return None if value is None else positive_int(name, value)
