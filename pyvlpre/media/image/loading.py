"""Loading many pictures, on all threads."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pyvlpre.media.image import native
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.image.showing import AS_IT_IS
from pyvlpre.media.pixels import Arrivals, Coded, Pixels
from pyvlpre.plan import Size
from pyvlpre.runtime import logger
from pyvlpre.runtime.threads import num_threads
from pyvlpre.runtime.workers import arrivals

# Each task costs some Python, which no two threads can run at once.
_MOST_IN_A_TASK, _PIXELS_IN_A_TASK = 32, 1 << 23
_TASKS_FOR_A_THREAD = 4
_MOST_PINNED = 1 << 25  # pixels of one picture. torch never gives pinned memory back

_Placed = tuple[Picture, list[int]]  # with its positions


def load_all(pictures: Sequence[Picture], gpu: Any = None) -> Arrivals:
    """Yields (position, pixels) in groups, as they become ready. A `gpu`'s may be `Coded`."""
    if pictures and (pictures[0].is_stack or (len(pictures) == 1 and pictures[0].in_memory)):
        yield [(0, pictures[0].load())]
        return
    placed: dict[int, _Placed] = {}
    for position, picture in enumerate(pictures):
        placed.setdefault(id(picture.load), (picture, []))[1].append(position)
    if ready := [it for it in placed.values() if it[0].in_memory]:
        yield from _loaded(ready, _one_by_one)
    if not (waiting := [it for it in placed.values() if not it[0].in_memory]):
        return
    decode = functools.partial(_as_planes, gpu) if gpu else _together
    tasks = [functools.partial(_loaded, it, decode) for it in _bundles(waiting)]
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


def _loaded(
    placed: Sequence[_Placed], decode: Callable[[Sequence[Picture]], list[Pixels]]
) -> list[list[tuple[int, Pixels]]]:
    """One group."""
    decoded = decode([it for it, _ in placed])
    return [[(n, it) for (_, own), it in zip(placed, decoded, strict=True) for n in own]]


def _one_by_one(pictures: Sequence[Picture]) -> list[Pixels]:
    return [it.load() for it in pictures]


def _together(bundle: Sequence[Picture]) -> list[Pixels]:
    if len(bundle) == 1:
        return _one_by_one(bundle)
    return _turned_or_loaded(bundle, native.decode_jpegs(*_files(bundle)))


def _as_planes(gpu: Any, bundle: Sequence[Picture]) -> list[Pixels]:
    """Only a picture that is alone in its bundle can be of another kind, or need converting."""
    first = bundle[0]
    if not (first.jpeg and first.showing.is_by_tables and math.prod(first.size) <= _MOST_PINNED):
        return _one_by_one(bundle)
    decoded = native.decode_jpegs_for_a_gpu(*_files(bundle), gpu)
    if conversion := first.showing.conversion:
        decoded = [
            replace(it, tables=conversion.tables) if isinstance(it, Coded) else None
            for it in decoded
        ]
    return _turned_or_loaded(bundle, [it.pixels if isinstance(it, Coded) else it for it in decoded])


def _files(jpegs: Sequence[Picture]) -> tuple[list[str | bytes], list[Size]]:
    """With their sizes as stored."""
    files = [it.jpeg for it in jpegs if it.jpeg]
    sizes = [turn.of_size(it.size) for it, (_, turn) in zip(jpegs, files, strict=True)]
    return [it.stored for it, _ in files], sizes


def _turned_or_loaded(jpegs: Sequence[Picture], decoded: Sequence[Pixels | None]) -> list[Pixels]:
    is_logged, result = logger.isEnabledFor(logging.DEBUG), []
    for picture, pixels in zip(jpegs, decoded, strict=True):
        if pixels and is_logged:
            logger.debug("%s: decoded by our own codec", picture.name)
        turned = pixels and picture.jpeg and pixels.oriented(picture.jpeg[1])
        result.append(turned or picture.load())
    return result
