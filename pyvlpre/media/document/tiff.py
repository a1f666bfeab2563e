"""A TIFF's pages, measured and decoded by Pillow."""

import itertools
from typing import Any, BinaryIO, NamedTuple

from PIL import ExifTags

from pyvlpre.errors import MediaError
from pyvlpre.media.image import formats, internals, pillow
from pyvlpre.media.image.pictures import Style
from pyvlpre.media.image.showing import Showing, square_size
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
    if not all(image.size):
        raise ValueError("it is empty")
    return square_size(image, {}) or image.size


def decode(source: Source, page: Page, name: str, style: Style) -> Pixels:
    with source.open() as file, pillow.reporting(name):
        image = _opened_at(file, source, page)
        if _shown_size(image) != page.size:
            raise MediaError(f"{name}: the page does not have the size that its header gave")
        showing = style.showing(image, None, name)
        internals.allocate(image)
        internals.load_strictly(image)
        return showing.pixels(image, style.flatten)


def showing_of(source: Source, page: Page, style: Style) -> Showing:
    with source.open() as file, pillow.reporting(source.name):
        return style.showing(_opened_at(file, source, page), None, source.name)


def _opened_at(file: BinaryIO, source: Source, page: Page) -> Any:
    image = formats.open_header(file, source, only=("TIFF",))
    internals.seek_tiff(image, page.offset)
    image.info["icc_profile"] = image.tag_v2.get(ExifTags.Base.InterColorProfile)  # not the first's
    return image
