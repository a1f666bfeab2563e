"""A TIFF's pages, measured and decoded by Pillow."""

import itertools
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from pyvlpre.errors import MediaError
from pyvlpre.media.image import formats, internals, pillow
from pyvlpre.media.pixels import Pixels
from pyvlpre.media.source import Source
from pyvlpre.plan import Size
from pyvlpre.runtime import limits


class Page(NamedTuple):
    offset: int  # of its tags in the file
    size: Size  # as shown
    damage: str = ""  # then the pages after it cannot be found


def list_pages(source: Source) -> list[Page]:
    pages = []
    with source.open() as file:
        with pillow.reporting(source.name):
            image = formats.open_header(file, source, only=("TIFF",))
        for frame in itertools.count():
            try:
                image.seek(frame)
                if not frame or formats.is_page(image):
                    pages.append(Page(image.tag_v2.offset, _shown_size(image)))
            except EOFError:
                break
            except Exception as error:  # Pillow raises nearly every kind on bad data
                pages.append(Page(0, (0, 0), str(error) or repr(error)))
                break
            limits.check("frames", frame + 1, f"{source.name}: the number of pages")
    return pages


def _shown_size(image: Any) -> Size:
    """A fax of standard resolution has half as many rows to the inch as it has columns."""
    tags, base, (width, height) = image.tag_v2, ExifTags.Base, image.size
    if not (width and height):
        raise ValueError("it is empty")
    across, down = tags.get(base.XResolution), tags.get(base.YResolution)
    try:
        is_fax = 1.9 < float(across) / float(down) < 2.2
    except (TypeError, ValueError, ZeroDivisionError):
        is_fax = False
    if not is_fax:
        return width, height
    is_turned = tags.get(base.Orientation) in (5, 6, 7, 8)
    return (2 * width, height) if is_turned else (width, 2 * height)


def decode(source: Source, page: Page, name: str) -> Pixels:
    with source.open() as file, pillow.reporting(name):
        image = formats.open_header(file, source, only=("TIFF",))
        internals.seek_tiff(image, page.offset)
        if _shown_size(image) != page.size:
            raise MediaError(f"{name}: the page does not have the size that its header gave")
        internals.allocate(image)
        internals.load_strictly(image)
        shown = pillow.as_shown(image)
        if shown.size != page.size:
            shown = shown.resize(page.size, Image.Resampling.NEAREST)
        return pillow.pillow_pixels(shown)
