"""Whether a result that was stored with another `color`, or with none, shows its file rightly.

A result without a `color` has its file's stored colours, and also none of these: square pixels in
an image, a container's crop, a WebM's transparency, closed jumps of a clock, and a PDF's units and
loose fields. Most files have none of them, and their results are kept.
"""

import contextlib
from collections.abc import Iterator

from pyvlpre.datasets.kinds import DOCUMENTS
from pyvlpre.errors import MediaError
from pyvlpre.media.document import pdf, tiff
from pyvlpre.media.document.selection import Selection, page_numbers
from pyvlpre.media.image import formats, pillow
from pyvlpre.media.image.pictures import AS_SHOWN
from pyvlpre.media.image.showing import Showing
from pyvlpre.media.source import Source
from pyvlpre.media.video import animation
from pyvlpre.media.video.container import Container
from pyvlpre.media.video.index import Request, first_frames_index
from pyvlpre.media.video.reading import index_for

_COLOURS, _OTHER = "colours", "other"


def is_outdated(
    source: Source, kind: str, pages: Selection, salvage: bool, made: str | None, wanted: str
) -> bool:
    """`made` and `wanted` are values of `color`. A file that now fails counts as outdated."""
    if made == wanted:
        return False
    relevant = {_COLOURS} if (made or "stored") != wanted else set()
    relevant |= set() if made else {_OTHER}
    try:
        return not relevant.isdisjoint(_needs(source, kind, pages, salvage))
    except MediaError:
        return True


def _needs(source: Source, kind: str, pages: Selection, salvage: bool) -> Iterator[str]:
    if kind == "pdf":
        if pdf.has_subtle_pages(source, page_numbers(pages, pdf.count_pages(source), source.name)):
            yield _OTHER
    elif kind in DOCUMENTS:
        listed = tiff.list_pages(source)
        for number in page_numbers(pages, len(listed), source.name):
            yield from _of_a_picture(tiff.showing_of(source, listed[number], AS_SHOWN))
    elif kind == "image" or animation.is_animation(source):
        with source.open() as file, pillow.reporting(source.name):
            showing = AS_SHOWN.showing(formats.open_header(file, source), file, source.name)
        yield from _of_a_picture(showing)
    else:
        yield from _of_a_video(Request(source, salvage=salvage))


def _of_a_picture(showing: Showing) -> list[str]:
    return [_COLOURS] * bool(showing.conversion) + [_OTHER] * bool(showing.size)


def _of_a_video(request: Request) -> list[str]:
    with contextlib.closing(Container(request.source, quick=True)) as container:
        is_short = container.format == "avi" and container.lost_before(None)
        needs_all = container.clock_may_jump or request.salvage
    index = index_for(request) if needs_all else first_frames_index(request)
    is_refused = is_short and not request.salvage
    has_other = index.geometry.crop or index.has_alpha_beside or index.had_jumps or is_refused
    return [_COLOURS] * index.converts_colours + [_OTHER] * bool(has_other)
