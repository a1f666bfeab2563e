"""Going on past bad inputs."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pyvlpre.budget import BudgetError
from pyvlpre.errors import MediaError
from pyvlpre.media.images import Picture, open_image
from pyvlpre.media.workers import arrivals
from pyvlpre.planning import Planner

T = TypeVar("T")


def outcome(work: Callable[[], T], name: str) -> T | MediaError:
    """The error comes without its traceback, which would keep half-made tensors alive."""
    try:
        return work()
    except MediaError as error:
        return type(error)(*error.args)
    except BudgetError as error:
        return MediaError(f"{name}: {error}")


def with_readable(
    images: Sequence[Any],
    layout: str | None,
    planner: Planner,
    decode: Callable[[Picture], object],
    make: Callable[[Sequence[Picture]], T],
) -> tuple[T, dict[int, MediaError]]:
    """Calls `make` with the good images, and returns the others' errors by position. One that
    fails only when it is decoded costs a second try, since it changes the batch's layout."""

    def opened(position: int) -> Picture:
        picture = open_image(images[position], layout, label=f"image {position}")
        Planner(planner.family).images([picture])
        return picture

    def load(position: int, picture: Picture) -> list[tuple[int, MediaError]]:
        result = outcome(functools.partial(decode, picture), picture.name)
        return [(position, result)] if isinstance(result, MediaError) else []

    # As in open_images, an object given twice is opened once.
    firsts = {id(image): position for position, image in reversed(list(enumerate(images)))}
    found = {it: outcome(functools.partial(opened, it), "") for it in firsts.values()}

    def attempt() -> tuple[T, dict[int, MediaError]]:
        results = [found[firsts[id(image)]] for image in images]
        errors = {n: it for n, it in enumerate(results) if isinstance(it, MediaError)}
        if len(errors) == len(results):
            raise MediaError(f"none of the images can be read; the first: {errors[0]}")
        return make([it for it in results if isinstance(it, Picture)]), errors

    with contextlib.suppress(MediaError):
        return attempt()
    tasks = [functools.partial(load, n, it) for n, it in found.items() if isinstance(it, Picture)]
    with contextlib.closing(arrivals(tasks)) as groups:
        found.update(pair for group in groups for pair in group)
    return attempt()
