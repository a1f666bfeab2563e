"""Loading many pictures, on all threads."""

import contextlib
import functools
import logging
import math
from collections.abc import Iterator, Sequence

from pyvlpre.media.image import native
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.image.showing import AS_IT_IS
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.runtime import logger
from pyvlpre.runtime.threads import num_threads
from pyvlpre.runtime.workers import arrivals

# Each task costs some Python, which no two threads can run at once.
_MOST_IN_A_TASK, _PIXELS_IN_A_TASK = 32, 1 << 23
_TASKS_FOR_A_THREAD = 4

_Placed = tuple[Picture, list[int]]  # with its positions


def load_all(pictures: Sequence[Picture]) -> Arrivals:
    """Yields (position, pixels) in groups, as they become ready."""
    if pictures and (pictures[0].is_stack or (len(pictures) == 1 and pictures[0].in_memory)):
        yield [(0, pictures[0].load())]
        return
    placed: dict[int, _Placed] = {}
    for position, picture in enumerate(pictures):
        placed.setdefault(id(picture.load), (picture, []))[1].append(position)
    if ready := [it for it in placed.values() if it[0].in_memory]:
        yield from _loaded(ready, together=False)
    if not (waiting := [it for it in placed.values() if not it[0].in_memory]):
        return
    tasks = [functools.partial(_loaded, it, together=len(it) > 1) for it in _bundles(waiting)]
    with contextlib.closing(arrivals(tasks, overlap=False)) as groups:
        for group in groups:
            yield [it for loaded in group for it in loaded]
            del group


def _bundles(waiting: Sequence[_Placed]) -> Iterator[list[_Placed]]:
    """Small, plain JPEG files go together, as far as that leaves each thread enough tasks."""
    most = min(_MOST_IN_A_TASK, len(waiting) // (_TASKS_FOR_A_THREAD * num_threads()))
    bundle, pixels = list[_Placed](), 0
    for it in waiting:
        area = math.prod((picture := it[0]).size)
        if not picture.jpeg or picture.showing != AS_IT_IS or 4 * area > _PIXELS_IN_A_TASK:
            yield [it]
            continue
        if bundle and (len(bundle) >= most or pixels + area > _PIXELS_IN_A_TASK):
            yield bundle
            bundle, pixels = [], 0
        bundle.append(it)
        pixels += area
    if bundle:
        yield bundle


def _loaded(placed: Sequence[_Placed], together: bool) -> list[list[tuple[int, Pixels]]]:
    """One group."""
    pictures = [it for it, _ in placed]
    decoded = _decoded_together(pictures) if together else [it.load() for it in pictures]
    return [[(n, it) for (_, own), it in zip(placed, decoded, strict=True) for n in own]]


def _decoded_together(pictures: Sequence[Picture]) -> list[Pixels]:
    files = [it.jpeg for it in pictures if it.jpeg]
    sizes = [turn.of_size(it.size) for it, (_, turn) in zip(pictures, files, strict=True)]
    decoded, result = native.decode_jpegs([it.content for it, _ in files], sizes), []
    is_logged = logger.isEnabledFor(logging.DEBUG)
    for picture, (_, turn), pixels in zip(pictures, files, decoded, strict=True):
        if pixels and is_logged:
            logger.debug("%s: decoded by our own codec", picture.name)
        result.append(pixels.oriented(turn) if pixels else picture.load())
    return result
