"""Gives a trace its media, and runs what it has recorded."""

import functools
from collections.abc import Sequence

import torch

from pyvlpre.backends.base import Backend
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.decoders import Media
from pyvlpre.media.image.pictures import Picture, open_images, turned_part
from pyvlpre.media.video.index import Frames
from pyvlpre.pipeline.runner import Runner
from pyvlpre.tracing.leftovers import gather
from pyvlpre.tracing.levels import BYTES, Levels
from pyvlpre.tracing.lowering import Lowered, lower
from pyvlpre.tracing.pictures import as_a_view, whole
from pyvlpre.tracing.pieces import Chain, Contents, Root


class Recording:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.media = runner, dict[Root, Media]()

    def add(self, media: Media) -> Root:
        size = media.video.geometry.size if isinstance(media, Frames) else media[0].size
        root = Root(size, len(media))
        self.media[root] = media
        return root

    def run(self, lowered: Lowered, backend: Backend) -> list[torch.Tensor]:
        """Returns a flat tensor for each."""
        if lowered.leftovers and backend.device.type != "cpu":
            return [it.to(backend.device) for it in self.run(lowered, CpuBackend())]
        media = [self.media.get(it) or self._earlier(it, backend) for it in lowered.roots]
        tensors = self.runner.run(lowered.work, lowered.dtypes, media, backend=backend)
        rendered = functools.cache(self._rendered) if lowered.leftovers else self._rendered
        for tensor, piece in lowered.leftovers:
            assert piece.source
            levels = piece.levels if piece.levels.table else BYTES
            gather(piece, rendered(piece.source, levels), tensors[tensor])
        return tensors

    def midway(self, tensors: Sequence[Contents]) -> list[torch.Tensor]:
        """The code may ask for a video's pixels many times, so its frames are decoded once."""
        lowered = lower(tensors)
        for root in lowered.roots:
            if isinstance(self.media.get(root), Frames):
                self.media[root] = self.decoded(root)
        return self.run(lowered, CpuBackend())

    def decoded(self, root: Root) -> list[Picture]:
        return open_images(self._rendered(Chain(root), BYTES), "CHW")

    def _earlier(self, root: Root, backend: Backend) -> Media:
        assert root.contents
        view = as_a_view(root)
        media = view and self.media.get(view[0])
        if view and isinstance(media, list) and (part := turned_part(media[0], *view[1:])):
            return [part]
        (flat,) = self.run(lower([root.contents]), backend)
        return open_images(flat.view(root.frames, 3, *root.size[::-1]), "CHW")

    def _rendered(self, source: Chain, levels: Levels) -> torch.Tensor:
        (flat,) = self.run(lower([whole(source, levels)]), CpuBackend())
        return flat.view(source.root.frames, 3, *source.size[::-1])
