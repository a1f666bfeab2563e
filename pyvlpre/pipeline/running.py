"""From a planned call to its result."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from pyvlpre.media.arrays import overlaps
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.retry import Recount, retrying
from pyvlpre.pipeline.documents import Pages
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.selection import selected
from pyvlpre.runtime import limits

T = TypeVar("T")


class Result(NamedTuple):
    planned: Planned  # decoding may have corrected it
    pixels: torch.Tensor
    inputs: dict[str, Any]
    runner: Runner


def run(planned: Planned, runner: Runner, out: torch.Tensor | None = None) -> Result:
    if out is not None and not isinstance(planned.media, VideoIndex):
        for picture in dict.fromkeys(planned.media):
            if picture.in_memory and overlaps(picture.load(), out):
                raise ValueError(f"out overlaps the memory of {picture.name}")

    def make(final: Planned) -> Result:
        counts, pixels, inputs = final.model.run([final.counted], runner, final.recipe.dtype, out)
        final = final if counts is final.counts else final._replace(counts=counts)
        return Result(final, pixels, inputs, runner)

    return settled(planned, runner, make)


def settled(planned: Planned, runner: Runner, make: Callable[[Planned], T]) -> T:
    """Gives `make` the plan once a video's frames are final and the limits have been checked."""

    def checked(final: Planned) -> Planned:
        limits.check_output(final.nbytes, runner.name, sum(final.counts.num_tiles))
        return final

    def attempt(recount: Recount) -> T:
        index = recount(media)  # type: ignore[arg-type]
        return make(checked(selected(planned if index is media else planned.recipe.plan(index))))

    if isinstance(media := planned.media, VideoIndex):
        runner.name = media.source.name
        return retrying(attempt)
    runner.name = media[0].name if len(media) == 1 else f"{len(media)} images"
    runner.name = media.document.name if isinstance(media, Pages) else runner.name
    return make(checked(planned))
