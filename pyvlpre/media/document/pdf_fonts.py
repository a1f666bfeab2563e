"""Finds text that PDFium would leave out, since neither the file nor the system has its font."""

import ctypes
import unicodedata
from collections.abc import Iterator
from typing import Any

_DEEPEST = 32  # forms within forms
_LAST_LATIN = "\u024f"  # PDFium has a font of its own for those


def missing_font(raw: Any, page: Any) -> str | None:
    """The name of the first such font, with a character that it should have drawn.

    It changes the loaded page, which must not be drawn afterwards.
    """
    texts = _texts(raw, page, raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject)
    if not (doubtful := [it for it in texts if _is_shown_in_a_system_font(raw, it)]):
        return None
    are_blank = [_widen_if_blank(raw, it) for it in doubtful]
    text_page = raw.FPDFText_LoadPage(page)
    try:
        if not _foreign_letters(_text_of_page(raw, text_page)):
            return None
        for item, is_blank in zip(doubtful, are_blank, strict=True):
            font = raw.FPDFTextObj_GetFont(item)
            for letter in _foreign_letters(_text_of(raw, item, text_page)):
                # PDFium gives joined letters in their plain forms, which a font need not have.
                is_certain = is_blank or unicodedata.bidirectional(letter) not in ("R", "AL")
                if is_certain and not raw.FPDFFont_GetGlyphPath(font, ord(letter), 10):
                    return f"{_name_of(raw, font)}, for {letter!r}"
    finally:
        raw.FPDFText_ClosePage(text_page)
    return None


def _is_shown_in_a_system_font(raw: Any, item: Any) -> bool:
    if raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(item)) != 0:
        return False
    return raw.FPDFTextObj_GetTextRenderMode(item) != raw.FPDF_TEXTRENDERMODE_INVISIBLE


def _widen_if_blank(raw: Any, item: Any) -> bool:
    """PDFium reads no text from an item without width, as a lone missing letter is. An outline
    gives it one."""
    raw.FPDFPageObj_GetBounds(item, *(sides := [ctypes.c_float() for _ in range(4)]))
    if is_blank := sides[1].value == sides[3].value:
        raw.FPDFTextObj_SetTextRenderMode(item, raw.FPDF_TEXTRENDERMODE_STROKE)
        raw.FPDFPageObj_SetStrokeWidth(item, 1)
        raw.FPDFPageObj_Transform(item, 1, 0, 0, 1, 0, 0)  # which measures it again
    return is_blank


def _foreign_letters(text: str) -> list[str]:
    return [it for it in dict.fromkeys(text) if it > _LAST_LATIN and it.isalpha()]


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


def _text_of(raw: Any, item: Any, text_page: Any) -> str:
    size = raw.FPDFTextObj_GetText(item, text_page, None, 0)
    raw.FPDFTextObj_GetText(item, text_page, units := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(units).decode("utf-16-le", "ignore")


def _name_of(raw: Any, font: Any) -> str:
    get = getattr(raw, "FPDFFont_GetBaseFontName", None) or raw.FPDFFont_GetFontName
    get(font, name := ctypes.create_string_buffer(256), len(name))
    return name.value.decode(errors="replace")
