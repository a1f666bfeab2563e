"""The public object: media, a family and a back end, joined."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from pyvlpre.backends import backend_for, check_device
from pyvlpre.backends.base import DTYPES, Backend
from pyvlpre.batch import Batch
from pyvlpre.checkpoints import load_family
from pyvlpre.errors import one_of, positive_int
from pyvlpre.execution import execute, execute_video
from pyvlpre.families import PRESETS
from pyvlpre.families.base import Family
from pyvlpre.handover import Handover, Made
from pyvlpre.lookahead import Prepared, map_ahead
from pyvlpre.media.decoders import check_decoder, decode_images
from pyvlpre.media.images import ImageLike, open_images
from pyvlpre.media.index import VideoIndex
from pyvlpre.media.source import Source, SourceLike, as_source, is_source
from pyvlpre.media.video import open_index, with_index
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
        decoder: "auto" takes the fastest that is exact. "pyav" decodes on the CPU, "nvdec" on the
            GPU, and "dali" with NVIDIA DALI, which is not exact. Each call can override it.
    """

    def __init__(
        self,
        model: str,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        decoder: str = "auto",
    ) -> None:
        self._configure(PRESETS[one_of("model", model, PRESETS)], device, dtype, like, decoder)

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        decoder: str = "auto",
        revision: str | None = None,
    ) -> "Preprocessor":
        """Takes the settings from a checkpoint's JSON files. Runs none of its code."""
        self = cls.__new__(cls)
        self._configure(load_family(folder_or_hub_id, revision), device, dtype, like, decoder)
        return self

    def _configure(
        self,
        family: Any,
        device: str | torch.device,
        dtype: torch.dtype,
        like: str | None,
        decoder: str,
    ) -> None:
        if dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(map(str, DTYPES))}, not {dtype!r}")
        if like is not None:
            family = dataclasses.replace(family, like=one_of("like", like, LIKES))
        self._family: Family = family
        self._device = check_device(device)
        self._decoder = check_decoder(decoder, self._device)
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
        decoder: str | None = None,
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
        backend = backend_for(self._device)
        arrivals, decoder = decode_images(pictures, self._choose(decoder), backend.device)
        return _batch(plan, execute(plan, arrivals, backend, self._dtype, out), backend, decoder)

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
        decoder: str | None = None,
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
        decoder = self._choose(decoder)
        index = open_index(as_source(source, "the video"))
        return self._video(index, sampling, max_tiles, decoder, backend_for(self._device), out)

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
        decoder: str | None = None,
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
        chosen = self._choose(decoder)
        handover = Handover(backend_for(self._device).device)

        def make(index: VideoIndex) -> Made:
            backend = backend_for(handover.device)
            return handover.make(lambda: self._video(index, sampling, max_tiles, chosen, backend))

        def prepare(source: Source) -> Prepared[Made]:
            index = open_index(source)
            count = len(sampling.frames(index, self._family))
            plan = self._family.plan_video(index.geometry.size, count, max_tiles)
            size = sum(map(math.prod, plan.shapes.values())) * self._dtype.itemsize
            return size, lambda: make(index)

        opened = (as_source(source, f"video {number}") for number, source in enumerate(sources))
        limit = positive_int("max_bytes_ahead", max_bytes_ahead)
        results = map_ahead(prepare, opened, min(num_threads(), 16), limit)
        return (handover.take(made) for made in results)

    def _choose(self, decoder: str | None) -> str:
        return self._decoder if decoder is None else check_decoder(decoder, self._device)

    def _video(
        self,
        index: VideoIndex,
        sampling: Sampling,
        max_tiles: int | None,
        decoder: str,
        backend: Backend,
        out: torch.Tensor | None = None,
    ) -> Batch:
        def read(index: VideoIndex) -> Batch:
            frames = sampling.frames(index, self._family)
            plan = self._family.plan_video(index.geometry.size, len(frames), max_tiles)
            tensors, ran = execute_video(plan, index, frames, backend, self._dtype, decoder, out)
            batch = _batch(plan, tensors, backend, ran)
            timestamps = index.times[frames].tolist()
            return dataclasses.replace(batch, frame_indices=frames, timestamps=timestamps)

        return with_index(index, read)


def _batch(plan: BatchPlan, tensors: list[torch.Tensor], backend: Backend, decoder: str) -> Batch:
    return Batch(
        pixel_values=tensors[0],
        num_tiles=list(plan.num_tiles),
        num_tokens=plan.num_tokens,
        model_inputs={**dict(zip(plan.shapes, tensors, strict=True)), **plan.other_inputs},
        backend=backend.name,
        decoder=decoder,
    )


def _optional_count(name: str, value: int | None) -> int | None:
    return None if value is None else positive_int(name, value)
