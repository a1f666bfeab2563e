"""One image or video of a request: first its cost, then its pixels."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image

from pyvlpre.backends.base import Backend
from pyvlpre.execution import execute, execute_each, execute_video
from pyvlpre.integrations.lmdeploy._fetching import Content, digest
from pyvlpre.media.decoders import decode_video
from pyvlpre.media.images import AS_STORED, Picture, load_all, open_image
from pyvlpre.media.index import VideoIndex
from pyvlpre.media.source import Source
from pyvlpre.media.video import open_index, with_index
from pyvlpre.plan import BatchPlan, Size
from pyvlpre.planning import Planner
from pyvlpre.sampling import Sampling


class Recipe(NamedTuple):
    """With the content, this determines the pixels."""

    planner: Planner
    dtype: torch.dtype
    sampling: Sampling | None = None  # for video
    whole: bool = False  # a video is one piece, not an image for each frame


class Piece(NamedTuple):
    """What becomes one of the engine's items. Its pixels have a storage of their own."""

    pixels: torch.Tensor
    tokens: int
    size: Size
    inputs: dict[str, Any]  # the plan's other inputs, and a video's metadata
    fingerprint: bytes


class Medium:
    def __init__(self, content: Content, recipe: Recipe, name: str, hashed: bool) -> None:
        self.recipe, self.name, self._content = recipe, name, content
        self.key = (
            hashlib.sha256(digest(content) + repr(recipe).encode()).digest() if hashed else b""
        )
        self.pieces: list[Piece] | None = None
        self._pictures: list[Picture] = []
        self._index: VideoIndex | None = None
        self._plans: list[BatchPlan] = []

    @property
    def tokens(self) -> int:
        pieces = self.pieces or ()
        return sum(it.tokens for it in pieces) or sum(it.num_tokens for it in self._plans)

    @property
    def is_separate_pictures(self) -> bool:
        return self._index is None and not self.recipe.whole

    def open(self) -> None:
        """Reads headers or the index, which is enough to know the tokens."""
        content, (planner, _, sampling, whole) = self._content, self.recipe
        if sampling and isinstance(content, Source):
            self._index = open_index(content)
            self._plans = [planner.video(self._index, sampling)[1]]
            return
        listed: Sequence[Source | Image.Image] = content if isinstance(content, list) else [content]
        self._pictures = [open_image(it, style=AS_STORED, label=self.name) for it in listed]
        if whole:
            self._plans = [planner.family.plan_video(self._pictures[0].size, len(listed), 1)]
        else:
            share = planner.max_tokens and max(1, planner.max_tokens // len(listed))
            self._plans = [Planner(planner.family, share).images([it]) for it in self._pictures]

    def finish(self, tensors: Sequence[torch.Tensor], sizes: Sequence[Size], **more: Any) -> None:
        self.pieces = [
            Piece(
                pixels, plan.num_tokens, size, {**plan.other_inputs, **more}, self._fingerprint(n)
            )
            for n, (pixels, plan, size) in enumerate(zip(tensors, self._plans, sizes, strict=True))
        ]

    def _fingerprint(self, number: int) -> bytes:
        return self.key and hashlib.sha256(self.key + number.to_bytes(8, "big")).digest()

    def compute_video(self, backend: Backend) -> None:
        if self._index is not None:
            return with_index(self._index, lambda index: self._decode(index, backend))
        if len({picture.size for picture in self._pictures}) > 1:
            raise ValueError(f"{self.name}: its frames differ in size")
        tensors = execute(self._plans[0], load_all(self._pictures), backend, self.recipe.dtype)
        count = len(self._pictures)
        self.finish(tensors, [self._pictures[0].size], **_metadata(count, 2, list(range(count))))

    def _decode(self, index: VideoIndex, backend: Backend) -> None:
        planner, dtype, sampling, whole = self.recipe
        assert sampling
        frames, plan = planner.video(index, sampling)
        size = index.geometry.size
        if whole:
            self._plans = [plan]
            tensors, _ = execute_video(plan, index, frames, backend, dtype)
            return self.finish(tensors, [size], **_metadata(index.num_frames, index.fps, frames))
        self._plans = [_one_frame(plan)] * len(frames)
        each, _ = decode_video(
            index,
            frames,
            "auto",
            backend.device,
            lambda it: execute_each(self._plans, it, backend, dtype),
        )
        self.finish(each, [size] * len(frames))


def compute_pictures(media: Sequence[Medium], backend: Backend) -> None:
    """All in one go, so that they decode in parallel. They share their model, and so their type."""
    if not media:
        return
    pictures = [picture for medium in media for picture in medium._pictures]
    plans = [plan for medium in media for plan in medium._plans]
    tensors = iter(execute_each(plans, load_all(pictures), backend, media[0].recipe.dtype))
    for medium in media:
        medium.finish([next(tensors) for _ in medium._plans], [it.size for it in medium._pictures])


def _one_frame(plan: BatchPlan) -> BatchPlan:
    """Of a video whose frames are tiled alike."""
    count = len(plan.placements)
    ((name, (rows, *rest)),) = plan.shapes.items()
    shapes = {name: (rows // count, *rest)}
    return dataclasses.replace(
        plan, placements=plan.placements[:1], shapes=shapes, num_tokens=plan.num_tokens // count
    )


def _metadata(total: int, fps: float, frames: list[int]) -> dict[str, Any]:
    known = {"total_num_frames": total, "fps": fps, "duration": total / fps}
    return {"video_metadata": {**known, "frames_indices": frames}}
