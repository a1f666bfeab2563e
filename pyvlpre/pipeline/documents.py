"""A document's plan: an item for each page, which is rendered at the size that the model uses."""

from collections.abc import Iterable
from typing import Any

from pyvlpre.errors import UnfitSize, finite_number
from pyvlpre.media.document.pages import Document, Drawing, open_document
from pyvlpre.media.document.selection import Ranges, as_selection
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.source import Source, SourceLike, as_source
from pyvlpre.pipeline.budget import BudgetError
from pyvlpre.pipeline.preprocessing import Preprocessing
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.plan import Size
from pyvlpre.runtime import limits

# A page has no pixels of its own, and Qwen-VL or Phi would take almost any number. So the model is
# asked what it would make of a scan at this resolution, at which small print can be read.
USUAL_DPI = 144


class Pages(list[Picture]):
    """The media of a document's plan."""

    def __init__(self, document: Document, pictures: dict[int, Picture]) -> None:
        super().__init__(pictures[it] for it in document.numbers)
        self.document = document


def checked_dpi(dpi: Any) -> float | None:
    if dpi is not None and (dpi := finite_number("dpi", dpi)) <= 0:
        raise ValueError(f"dpi must be positive, not {dpi:g}")
    return dpi


def plan_document(
    source: SourceLike | Source,
    recipe: Recipe,
    pages: Iterable[int] | Ranges | None = None,
    dpi: float | None = None,
) -> Planned:
    selection, dpi = as_selection(pages), checked_dpi(dpi)
    document = open_document(as_source(source, "the document"), selection, recipe.style)
    return plan_pages(document, recipe, dpi)


def plan_pages(document: Document, recipe: Recipe, dpi: float | None) -> Planned:
    drawings = {n: it for n, it in document.pages.items() if isinstance(it, Drawing)}
    pictures = {
        number: it.at(it.size_at(dpi or USUAL_DPI)) if isinstance(it, Drawing) else it
        for number, it in document.pages.items()
    }
    settled = recipe
    if drawings and not dpi:
        model = _planned(Pages(document, pictures), recipe).model
        pictures = {n: it.at(_used_size(model, pictures[n].size)) for n, it in drawings.items()}
        settled = recipe._replace(model=model, max_tokens=None)
    for picture in pictures.values():
        limits.check_size(picture.size, picture.name)
    return _planned(Pages(document, pictures), settled)._replace(recipe=recipe)


def _planned(pages: Pages, recipe: Recipe) -> Planned:
    try:
        return recipe.plan(pages)
    except BudgetError as error:
        most, least, _ = error.args
        raise BudgetError(most, least, ", or ask for fewer pages" * (len(pages) > 1)) from None


def _used_size(model: Preprocessing, size: Size) -> Size:
    """What the model resizes such a picture to, unless it would cut that one differently."""
    first = model.count((size,))
    resized = first.resized or size
    try:
        again = model.count((resized,))
    except UnfitSize:
        return size
    is_same = all(getattr(again, it) == getattr(first, it) for it in ("grids", "tokens", "values"))
    return resized if is_same else size
