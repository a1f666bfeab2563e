"""One call's way from media to tensors: its decoder and its back end, joined by the executor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from pyvlpre.backends.base import Backend
from pyvlpre.backends.executor import execute, inputs_of
from pyvlpre.media.decoders import Media, decode
from pyvlpre.pipeline.draft import with_drafts
from pyvlpre.plan.counts import Counts
from pyvlpre.plan.items import BatchPlan
from pyvlpre.plan.work import Work
from pyvlpre.runtime import logger


class Outputs(NamedTuple):
    counts: Counts  # the pixels may have corrected them
    pixels: torch.Tensor
    inputs: dict[str, Any]  # all that the model takes but text, by its keywords


@dataclass
class Runner:
    backend: Backend
    decoder: str = "auto"
    draft: bool = False
    name: str = "the call"  # for messages
    ran: str = "pillow"  # the decoder, once it has
    done: list[tuple[Work, list[torch.Tensor]]] | None = None  # is kept only if it is given

    def run(
        self,
        work: Work,
        dtypes: Sequence[torch.dtype],
        media: Sequence[Media],
        out: torch.Tensor | None = None,
        backend: Backend | None = None,
    ) -> list[torch.Tensor]:
        """The work's pictures are those of the media, in a row."""
        backend = backend or self.backend
        lacks_gpu = self.decoder == "nvdec" and backend.device.type == "cpu"
        decoder = "auto" if lacks_gpu else self.decoder
        if self.draft:
            work, media = with_drafts(work, media)
        arrivals, ran = decode(media, work.wanted, decoder, backend.device)
        self.ran = self.ran if ran == "pillow" else ran
        if work.wanted:
            logger.debug("%s: decoding with %s, for decoder=%r", self.name, ran, decoder)
        tensors = execute(work, dtypes, arrivals, backend, self.name, out)
        if self.done is not None:
            self.done.append((work, tensors))
        return tensors

    def fill(
        self, plan: BatchPlan, media: Sequence[Media], dtype: torch.dtype, out: torch.Tensor | None
    ) -> Outputs:
        tensors = self.run(plan.work, [dtype] * len(plan.shapes), media, out)
        return Outputs(plan, tensors[0], inputs_of(plan, tensors, self.backend))
