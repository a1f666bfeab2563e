"""Starting again when a video's timestamps prove wrong. See Note [Frame numbers]."""

from collections.abc import Callable
from typing import TypeVar

from pyvlpre.errors import Unsupported
from pyvlpre.media.video.index import VideoIndex, scan_index
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.runtime import logger

T = TypeVar("T")
Recount = Callable[[VideoIndex], VideoIndex]


def retrying(attempt: Callable[[Recount], T]) -> T:
    """`attempt` must put each index through the function that it is given before it chooses frames.
    The first time, that changes nothing. The second time, it counts them from the start."""
    try:
        return attempt(_as_it_is)
    except Exception as error:  # transformers wraps errors in its conversion to arrays
        if Misprediction not in (type(error), type(error.__cause__)):
            raise
    return attempt(_counted_from_the_start)


def _as_it_is(index: VideoIndex) -> VideoIndex:
    return index


def _counted_from_the_start(index: VideoIndex) -> VideoIndex:
    if index.stock or not index.packets:  # it is another of the call's videos that has failed
        return index
    if index.request.only_known:
        raise Unsupported("its timestamps proved wrong")
    name = index.source.name
    logger.debug("%s: decoding from the start, since its timestamps proved wrong", name)
    return scan_index(index.request)
