"""Going on past bad images in a batch."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch

from pyvlpre.errors import MediaError
from pyvlpre.media.decoders import decode
from pyvlpre.media.image.pictures import Picture, open_image
from pyvlpre.pipeline.outcomes import outcome
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import Result, run
from pyvlpre.runtime.workers import in_parallel


def run_readable(
    images: Sequence[Any],
    layout: str | None,
    recipe: Recipe,
    runner: Runner,
    out: torch.Tensor | None,
) -> tuple[Result, dict[int, MediaError]]:
    """Runs the good images, and returns the others' errors by position. One that fails only when
    it is decoded costs a second try, since it changes the batch's layout."""

    def opened(position: int) -> Picture:
        picture = open_image(images[position], layout, recipe.style, f"image {position}")
        Recipe(recipe.model).plan([picture])
        return picture

    def tried(position: int) -> Picture | MediaError:
        picture = pictures[position]
        arrivals, _ = decode([[picture]], [0], runner.decoder, runner.backend.device)
        result = outcome(lambda: list(arrivals), "")
        return result if isinstance(result, MediaError) else picture

    # As in open_images, an object given twice is opened once.
    firsts = {id(image): position for position, image in reversed(list(enumerate(images)))}
    found = {it: outcome(functools.partial(opened, it), "") for it in firsts.values()}

    def attempt() -> tuple[Result, dict[int, MediaError]]:
        results = [found[firsts[id(image)]] for image in images]
        errors = {n: it for n, it in enumerate(results) if isinstance(it, MediaError)}
        if len(errors) == len(results):
            raise MediaError(f"none of the images can be read; the first: {errors[0]}")
        planned = recipe.plan([it for it in results if isinstance(it, Picture)])
        return run(planned, runner, out), errors

    with contextlib.suppress(MediaError):
        return attempt()
    pictures = {n: it for n, it in found.items() if isinstance(it, Picture)}
    found.update(in_parallel(tried, pictures, overlap=True))
    return attempt()
