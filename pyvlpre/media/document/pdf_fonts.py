"""Finds text that PDFium would leave out, since neither the file nor the system has its font."""

import contextlib
import ctypes
import itertools
import unicodedata
from collections.abc import Generator, Iterator
from typing import Any

_DEEPEST = 32  # forms within forms
_LAST_LATIN = "\u024f"  # PDFium has a font of its own for those
_STANDARD = ("Courier", "Helvetica", "Symbol", "Times", "ZapfDingbats")  # which it has too


def missing_font(raw: Any, page: Any) -> str | None:
    """The name of the first such font, with a character that it should have drawn.

    It changes the loaded page, which must not be drawn afterwards.
    """
    with contextlib.closing(_of_fields(raw, page)) as fields:  # while the page is still open
        for item, text, is_blank in itertools.chain(_of_the_page(raw, page), fields):
            font = raw.FPDFTextObj_GetFont(item)
            for letter in dict.fromkeys(filter(str.isalnum, text)):
                if is_blank or _lacks(raw, font, letter):
                    return f"{_name_of(raw, font)}, for {letter!r}"
    return None


def widgets(raw: Any, page: Any) -> Iterator[Any]:
    """Each is open until the next is taken."""
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, number)
        try:
            if raw.FPDFAnnot_GetSubtype(annotation) == raw.FPDF_ANNOT_WIDGET:
                yield annotation
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _lacks(raw: Any, font: Any, letter: str) -> bool:
    """PDFium gives letters that join in their plain forms, which a font need not have."""
    is_telling = letter > _LAST_LATIN and unicodedata.bidirectional(letter) not in ("R", "AL")
    return is_telling and not raw.FPDFFont_GetGlyphPath(font, ord(letter), 10)


def _of_the_page(raw: Any, page: Any) -> list[tuple[Any, str, bool]]:
    """The items that may lack letters, each with its text and whether all of that is blank."""
    if not (items := _doubtful(raw, page, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject)):
        return []
    pairs = [(it, _widen_if_blank(raw, it)) for it in items]
    text_page = raw.FPDFText_LoadPage(page)
    try:  # reading one item's text takes as long as reading the page's
        is_latin = all(
            it <= _LAST_LATIN or not it.isalnum() for it in _text_of_page(raw, text_page)
        )
        return [
            (item, _text(raw.FPDFTextObj_GetText, item, text_page), is_blank)
            for item, is_blank in pairs
            if is_blank or not is_latin
        ]
    finally:
        raw.FPDFText_ClosePage(text_page)


def _of_fields(raw: Any, page: Any) -> Generator[tuple[Any, str, bool], None, None]:
    """PDFium reads no text from a field's appearance, so its value stands for that."""
    for widget in widgets(raw, page):
        value = _text(raw.FPDFAnnot_GetStringValue, widget, b"V")
        if max(value, default="") > _LAST_LATIN:
            items = _doubtful(raw, widget, raw.FPDFAnnot_GetObjectCount, raw.FPDFAnnot_GetObject)
            yield from ((it, value, False) for it in items if _widen_if_blank(raw, it))


def _doubtful(raw: Any, holder: Any, count: Any, get: Any) -> list[Any]:
    """The text items that are shown in a font that the system must have."""

    def is_doubtful(item: Any) -> bool:
        if raw.FPDFFont_GetIsEmbedded(font := raw.FPDFTextObj_GetFont(item)) != 0:
            return False
        is_hidden = raw.FPDFTextObj_GetTextRenderMode(item) == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        return not (is_hidden or _name_of(raw, font).startswith(_STANDARD) or _is_worded(raw, item))

    return list(filter(is_doubtful, _texts(raw, holder, count, get)))


def _is_worded(raw: Any, item: Any) -> bool:
    """Whether the file gives it another text than the one that is drawn."""
    marks = (raw.FPDFPageObj_GetMark(item, n) for n in range(raw.FPDFPageObj_CountMarks(item)))
    return any(raw.FPDFPageObjMark_GetParamValueType(it, b"ActualText") for it in marks)


def _widen_if_blank(raw: Any, item: Any) -> bool:
    """PDFium reads no text from an item without width, as a lone missing letter is. An outline
    gives it one."""
    raw.FPDFPageObj_GetBounds(item, *(sides := [ctypes.c_float() for _ in range(4)]))
    if is_blank := sides[1].value == sides[3].value:
        raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_STROKE)
        raw.FPDFPageObj_SetStrokeWidth(item, 1)
        raw.FPDFPageObj_Transform(item, 1, 0, 0, 1, 0, 0)  # which measures it again
    return is_blank


def _texts(raw: Any, holder: Any, count: Any, get: Any, depth: int = 0) -> Iterator[Any]:
    for number in range(count(holder)):
        kind = raw.FPDFPageObj_GetType(item := get(holder, number))
        if kind == raw.FPDF_PAGEOBJ_TEXT:
            yield item
        elif kind == raw.FPDF_PAGEOBJ_FORM and depth < _DEEPEST:
            of_a_form = raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject
            yield from _texts(raw, item, *of_a_form, depth + 1)


def _text_of_page(raw: Any, text_page: Any) -> str:
    count = max(0, raw.FPDFText_CountChars(text_page))
    raw.FPDFText_GetText(text_page, 0, count, units := (ctypes.c_ushort * (2 * count + 1))())
    return bytes(units).decode("utf-16-le", "ignore")


def _text(get: Any, *arguments: Any) -> str:
    size = get(*arguments, None, 0)
    get(*arguments, units := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(units).decode("utf-16-le", "ignore")


def _name_of(raw: Any, font: Any) -> str:
    get = getattr(raw, "FPDFFont_GetBaseFontName", None) or raw.FPDFFont_GetFontName
    get(font, name := ctypes.create_string_buffer(256), len(name))
    return name.value.decode(errors="replace")
