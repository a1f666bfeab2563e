"""One image or video of a request: first its cost, then its pixels."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import torch
from PIL import Image

from pyvlpre.backends.base import Backend
from pyvlpre.families.base import plan_in
from pyvlpre.media.image import pillow
from pyvlpre.media.image.pictures import AS_STORED, open_image
from pyvlpre.media.source import Source
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.reading import open_video
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import settled
from pyvlpre.plan import Size
from pyvlpre.plan.items import collate
from pyvlpre.plan.work import apart
from pyvlpre.serving import opencv

Content = Source | list[Source] | Image.Image  # the list is a video given as frames


class Finished(NamedTuple):
    """What becomes one of the engine's items. Its pixels have a storage of their own."""

    pixels: torch.Tensor
    tokens: int
    size: Size
    inputs: dict[str, Any]  # the model's others, and a video's metadata
    fingerprint: bytes


class Reading(NamedTuple):
    """How a video is read."""

    as_opencv: bool = False  # otherwise as it is shown
    fps: float = 2  # of one that is given as frames


class Medium:
    """A `whole` video is one piece. Any other is an image for each frame."""

    planned: Planned

    def __init__(
        self,
        content: Content,
        recipe: Recipe,
        name: str,
        whole: bool,
        hashed: bool,
        reading: Reading,
    ) -> None:
        self.recipe, self.name, self.whole, self._content = recipe, name, whole, content
        self._reading, settings = reading, repr((recipe, reading)).encode()
        self.key = sha256(_digest(content) + settings).digest() if hashed else b""
        self.pieces: Sequence[Finished] = ()

    @property
    def tokens(self) -> int:
        return sum(it.tokens for it in self.pieces) or sum(self.planned.counts.tokens)

    def open(self) -> None:
        """Reads headers or the index, which is enough to know the tokens."""
        content, recipe = self._content, self.recipe
        if recipe.sampling and isinstance(content, Source):
            if self._reading.as_opencv:
                self.planned = recipe.plan(opencv.index_of(content, opencv.read_header(content)))
            else:
                self.planned = recipe.plan(open_video(content))
            return
        listed: Sequence[Source | Image.Image] = content if isinstance(content, list) else [content]
        pictures = [open_image(it, style=AS_STORED, label=self.name) for it in listed]
        self.planned = (recipe if self.whole else recipe._replace(sampling=None)).plan(pictures)

    def _finish(self, planned: Planned, tensors: Sequence[torch.Tensor]) -> None:
        pieces, more = (
            [],
            {"video_metadata": _metadata(planned, self._reading.fps)} if self.whole else {},
        )
        for n, (item, pixels) in enumerate(
            zip(plan_in(planned.counts).items, tensors, strict=True)
        ):
            own = self.key and sha256(self.key + n.to_bytes(8, "big")).digest()
            inputs = {**item.inputs, **more}
            pieces.append(Finished(pixels, sum(item.tokens), item.plans[0].size, inputs, own))
        self.pieces = pieces


def compute(media: Sequence[Medium], backend: Backend, keeps_device: bool) -> None:
    """Gives the media their pieces. They share their model, and so their type."""

    def tensors_of(planned: Planned) -> tuple[Planned, list[torch.Tensor]]:
        def make(final: Planned) -> tuple[Planned, list[torch.Tensor]]:
            work = apart([collate([it]).work for it in plan_in(final.counts).items])
            dtypes = [final.recipe.dtype] * len(work.shapes)
            tensors = runner.run(work, dtypes, [final.counted.media])
            return final, [it if keeps_device else it.cpu() for it in tensors]

        return settled(planned, runner := Runner(backend), make)

    stills = [it for it in media if not (it.whole or isinstance(it.planned.media, VideoIndex))]
    if stills:  # all in one go, so that they decode in parallel
        pictures = [picture for it in stills for picture in it.planned.media]  # type: ignore[union-attr]
        plan = collate([item for it in stills for item in plan_in(it.planned.counts).items])
        tensors = iter(tensors_of(stills[0].planned._replace(media=pictures, counts=plan))[1])
        for it in stills:
            it._finish(it.planned, [next(tensors) for _ in plan_in(it.planned.counts).items])
    for it in media:
        if not it.pieces:
            it._finish(*tensors_of(it.planned))
    if backend.device.type == "cuda":  # an engine reads them on a stream that knows nothing of ours
        torch.cuda.current_stream(backend.device).synchronize()


def _metadata(planned: Planned, fps: float) -> dict[str, Any]:
    media = planned.media
    total, fps = (
        (media.num_frames, media.fps) if isinstance(media, VideoIndex) else (len(media), fps)
    )
    frames = {"frames_indices": planned.frames or list(range(total))}
    return {
        "total_num_frames": total,
        "fps": fps,
        "duration": total / fps if fps > 0 else 0,
    } | frames


def _digest(content: Content) -> bytes:
    hasher = sha256()
    if isinstance(content, Image.Image):
        hasher.update(repr((content.mode, content.size)).encode())
        hasher.update(pillow.pillow_pixels(content).planes[0].memory)
    elif isinstance(content, list):
        hasher.update(b"frames".join(map(_digest, content)))
    else:
        with content.open() as file:
            while block := file.read(1 << 20):
                hasher.update(block)
    return hasher.digest()
