"""A document's pages as pictures: the sizes first, the pixels later."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from PIL import TiffImagePlugin

from pyvlpre.errors import UnknownImageError, UnreadableError
from pyvlpre.media.document import pdf, tiff
from pyvlpre.media.document.selection import Selection, page_numbers
from pyvlpre.media.image.pictures import Picture, Style
from pyvlpre.media.source import Source
from pyvlpre.plan import Size
from pyvlpre.runtime import limits

_POINTS_IN_AN_INCH = 72


class Drawing(NamedTuple):
    """A page that can be rendered at any size."""

    renderer: pdf.Renderer
    number: int
    name: str
    points: tuple[float, float]

    def size_at(self, dpi: float) -> Size:
        """As pypdfium2 rounds it."""
        scale = dpi / _POINTS_IN_AN_INCH
        width, height = (max(1, math.ceil(min(it * scale, 1 << 62))) for it in self.points)
        return width, height

    def at(self, size: Size) -> Picture:
        load = functools.partial(self.renderer.render, self.number, size, self.name)
        return Picture(self.name, size, load, in_memory=False, points=self.points)


class Document(NamedTuple):
    name: str
    num_pages: int
    numbers: list[int]  # of the chosen pages, in order
    pages: Mapping[int, Picture | Drawing]


def open_document(source: Source, selection: Selection, style: Style) -> Document:
    with source.open() as file:
        head = file.read(pdf.SIGNATURE_WITHIN + len(pdf.SIGNATURE))
    is_tiff = head.startswith(tuple(TiffImagePlugin.PREFIXES))
    if not is_tiff and pdf.SIGNATURE not in head:
        raise UnknownImageError(f"{source.name}: not a PDF or a TIFF")
    scans = tiff.list_pages(source) if is_tiff else []
    if not (count := len(scans) or pdf.count_pages(source)):
        raise UnreadableError(f"{source.name}: the PDF has no pages")
    if scans and scans[-1].damage and isinstance(selection, list) and max(selection) >= count:
        selection = [count - 1]  # they may well exist, so the damage is the thing to report
    numbers = page_numbers(selection, count, source.name)
    names = {it: f"{source.name}, page {it + 1} of {count}" for it in numbers}
    pages: dict[int, Picture | Drawing]
    if is_tiff:
        pages = {n: _scanned(source, scans[n], name, style) for n, name in names.items()}
    else:
        sizes, renderer = pdf.page_sizes(source, names), pdf.Renderer(source, count)
        pages = {n: Drawing(renderer, n, name, sizes[n]) for n, name in names.items()}
    return Document(source.name, count, numbers, pages)


def _scanned(source: Source, page: tiff.Page, name: str, style: Style) -> Picture:
    if page.damage:
        raise UnreadableError(f"{name}: the TIFF is damaged from this page on: {page.damage}")
    limits.check_size(page.size, name)
    load = functools.partial(tiff.decode, source, page, name, style)
    return Picture(name, page.size, load, in_memory=False)
