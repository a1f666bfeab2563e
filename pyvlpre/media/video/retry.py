"""Starting again when a video's timestamps prove wrong. See Note [Frame numbers]."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from pyvlpre.errors import Unsupported
from pyvlpre.media.video.index import VideoIndex, scan_index
from pyvlpre.media.video.reading import index_for
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.runtime import logger

T = TypeVar("T")
Recount = Callable[[VideoIndex], VideoIndex]


def retrying(attempt: Callable[[Recount], T]) -> T:
    """`attempt` must put each index through the function that it is given before it chooses frames.
    The first time, that changes nothing. Then it reads the headers of all the packets, if only a
    table had been read. The last time, it counts the frames from the start."""
    used: list[VideoIndex] = []

    def as_it_is(index: VideoIndex) -> VideoIndex:
        used.append(index)
        return index

    for recount in (as_it_is, _without_its_table):
        try:
            return attempt(recount)
        except Exception as error:  # transformers wraps errors in its conversion to arrays
            if Misprediction not in (type(error), type(error.__cause__)):
                raise
        if not any(it.packets and it.packets.is_from_table for it in used):
            break
    return attempt(_counted_from_the_start)


def _without_its_table(index: VideoIndex) -> VideoIndex:
    logger.debug("%s: reading all its packets, since its table proved wrong", index.source.name)
    return index_for(replace(index.request, trusts_table=False))


def _counted_from_the_start(index: VideoIndex) -> VideoIndex:
    if index.stock or not index.packets:  # it is another of the call's videos that has failed
        return index
    if index.request.only_known:
        raise Unsupported("its timestamps proved wrong")
    name = index.source.name
    logger.debug("%s: decoding from the start, since its timestamps proved wrong", name)
    return scan_index(index.request)
