"""A PDF's pages, measured and rendered by PDFium.

Note [One PDFium]
PDFium has global state, so no two threads may be in it at once, even for different files. Every
handle here is opened and closed under one lock. pypdfium2's own objects are not used, since the
garbage collector closes them on any thread, without that lock. A fork waits for the lock, so that
the child gets PDFium between two calls.
"""

import contextlib
import ctypes
import importlib.util
import math
import os
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pyvlpre.errors import MediaError, UnreadableError
from pyvlpre.media.document import pdf_syntax
from pyvlpre.media.document.pdf_fonts import missing_font, widgets
from pyvlpre.media.pixels import Pixels, strided
from pyvlpre.media.source import Source
from pyvlpre.plan import Size
from pyvlpre.runtime import cancellation, limits, logger

NEEDS_EXTRA = "reading PDF needs pypdfium2: install pyvlpre's pdf extra"
SIGNATURE, SIGNATURE_WITHIN = b"%PDF-", 1024

_TAIL = 4096
_OPENINGS, _PAGES_IN_AN_OPENING = 32, 32  # the most of the first, and the least of the second
_lock = threading.Lock()
_unwanted: list[contextlib.ExitStack] = []  # handles that are to be closed once the lock is free
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class MissingExtraError(MediaError, ImportError):
    pass


def is_available() -> bool:
    return importlib.util.find_spec("pypdfium2") is not None


@contextlib.contextmanager
def _turn() -> Iterator[None]:
    """See Note [One PDFium]."""
    try:
        with _lock:
            cancellation.check()
            yield
    finally:
        _close_when_free()


def _close_when_free(*handles: contextlib.ExitStack) -> None:
    """It never waits, since the garbage collector may call it on a thread that has the lock."""
    _unwanted.extend(handles)
    while _unwanted and _lock.acquire(blocking=False):
        try:
            while _unwanted:
                _unwanted.pop().close()
        finally:
            _lock.release()


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, Any]]:
    """PDFium's functions and the document. The caller has its turn."""
    content, has_end = _up_to_its_end(source)
    try:
        from pypdfium2 import raw
    except ImportError as error:
        raise MissingExtraError(f"{source.name}: {NEEDS_EXTRA}") from error
    if isinstance(content, bytes):
        document = raw.FPDF_LoadMemDocument64(content, len(content), None)
    else:
        document = raw.FPDF_LoadDocument(os.fsencode(content) + b"\0", None)
    if not document and raw.FPDF_GetLastError() in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
        raise UnreadableError(
            f"{source.name}: the PDF is encrypted; save a copy that opens without a password"
        )
    try:
        # PDFium mends what it can of a file that is cut short, and leaves the rest blank.
        if not (has_end or (document and raw.FPDF_DocumentHasValidCrossReferenceTable(document))):
            raise UnreadableError(f"{source.name}: the PDF is damaged: its end is missing")
        if not document:
            raise UnreadableError(f"{source.name}: the PDF is damaged, and cannot be opened")
        if raw.FPDF_GetFormType(document) == raw.FORMTYPE_XFA_FULL:
            raise UnreadableError(
                f"{source.name}: the form exists only as XFA, which PDFium cannot draw; print it "
                "to a plain PDF from a viewer that can"
            )
        yield raw, document
    finally:
        if document:
            raw.FPDF_CloseDocument(document)


def _up_to_its_end(source: Source) -> tuple[str | bytes, bool]:
    """Its path or its bytes, and whether it has an end. PDFium looks for that only in the tail."""
    with source.open() as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        if b"%%EOF" in file.read():
            return source.stored, True
    with pdf_syntax.mapped(source) as data:
        length = pdf_syntax.whole_length(data)
        return (source.stored, False) if length is None else (data[:length], True)


def count_pages(source: Source) -> int:
    with _turn(), _opened(source) as (raw, document):
        return raw.FPDF_GetPageCount(document)


def page_sizes(source: Source, names: dict[int, str]) -> dict[int, tuple[float, float]]:
    """Of the pages with these numbers and names: in points, turned and cropped as shown."""
    sizes = {}
    with _turn(), _opened(source) as (raw, document):
        size = raw.FS_SIZEF()
        for number, name in names.items():
            found = raw.FPDF_GetPageSizeByIndexF(document, number, size)
            if not (found and 0 < size.width < math.inf and 0 < size.height < math.inf):
                raise UnreadableError(f"{name}: the page is damaged, and has no size")
            sizes[number] = size.width, size.height
        for number, unit in _units(source, raw, document, list(names)).items():
            sizes[number] = sizes[number][0] * unit, sizes[number][1] * unit
    return sizes


def _units(source: Source, raw: Any, document: Any, numbers: Sequence[int]) -> dict[int, float]:
    """Of the pages that are not measured in points. PDFium ignores a page's unit and does not tell
    it, but it keeps it in a copy of the page, which it writes out in plain text."""
    with pdf_syntax.mapped(source) as data:
        if not pdf_syntax.may_have_units(data):
            return {}
    blocks: list[bytes] = []

    def write(_: Any, block: Any, size: int) -> int:
        blocks.append(ctypes.string_at(block, size))
        return 1

    writer = raw.FPDF_FILEWRITE(version=1)
    writer.WriteBlock = type(writer.WriteBlock)(write)
    copy, listed = raw.FPDF_CreateNewDocument(), (ctypes.c_int * len(numbers))(*numbers)
    try:
        is_copied = raw.FPDF_ImportPagesByIndex(copy, document, listed, len(numbers), 0)
        if not (is_copied and raw.FPDF_SaveAsCopy(copy, writer, 0)):
            raise UnreadableError(
                f"{source.name}: the PDF is damaged: its pages cannot be measured"
            )
    finally:
        raw.FPDF_CloseDocument(copy)
    units = zip(numbers, pdf_syntax.units(b"".join(blocks)), strict=True)
    return {number: unit for number, unit in units if unit != 1}


def has_subtle_pages(source: Source, numbers: Iterable[int]) -> bool:
    """Whether one has a unit of its own, a missing font, or loose fields."""
    with _turn(), _with_form(source) as (raw, document, form):
        if _units(source, raw, document, numbers := list(dict.fromkeys(numbers))):
            return True
        for number in numbers:
            with _page(raw, document, number, source.name) as page:
                if missing_font(raw, page) or list(_loose_fields(raw, page, form)):
                    return True
    return False


def _loose_fields(raw: Any, page: Any, form: Any) -> Iterator[Any]:
    """The widgets that the document's form does not list, as on a page from another file."""
    for widget in widgets(raw, page):
        if raw.FPDFAnnot_GetFormFieldType(form, widget) < 0:
            yield widget


def _adopt_loose_fields(raw: Any, page: Any, form: Any) -> None:
    """PDFium takes up a loose widget only if it has a type and a name. Those of one that has lost
    its parent were the parent's. Any will do, since it is drawn by its own appearance."""
    for widget in _loose_fields(raw, page, form):
        if not raw.FPDFAnnot_HasKey(widget, b"FT") and raw.FPDFAnnot_HasKey(widget, b"AP"):
            for key, value in ((b"FT", "Tx"), (b"T", uuid.uuid4().hex)):
                text = (ctypes.c_ushort * (len(value) + 1))(*map(ord, value))
                raw.FPDFAnnot_SetStringValue(widget, key, text)


@contextlib.contextmanager
def _page(raw: Any, document: Any, number: int, name: str) -> Iterator[Any]:
    if not (page := raw.FPDF_LoadPage(document, number)):
        raise UnreadableError(f"{name}: the page is damaged, and cannot be loaded")
    try:
        yield page
    finally:
        raw.FPDF_ClosePage(page)


@contextlib.contextmanager
def _with_form(source: Source) -> Iterator[tuple[Any, Any, Any]]:
    """PDFium draws fields only through a form. A page that was copied from another file has its
    fields, though the document has no form, so every document gets one."""
    with _opened(source) as (raw, document), contextlib.ExitStack() as handles:
        settings = raw.FPDF_FORMFILLINFO(version=2)
        form = raw.FPDFDOC_InitFormFillEnvironment(document, settings)
        handles.callback(raw.FPDFDOC_ExitFormFillEnvironment, form)
        yield raw, document, form


class Renderer:
    """It keeps the file open from page to page, since an opening takes time for every page that
    the file has. But an open file holds all that has been read from it, so it is renewed a few
    times on the way."""

    def __init__(self, source: Source, num_pages: int) -> None:
        self._source, self._handles = source, contextlib.ExitStack()
        self._pages_in_an_opening = max(_PAGES_IN_AN_OPENING, num_pages // _OPENINGS)
        self._pages_left = 0
        weakref.finalize(self, _close_when_free, self._handles).atexit = False

    def render(self, number: int, size: Size, name: str) -> Pixels:
        """The page fills `size`, whatever its own shape. The settings are pypdfium2's defaults."""
        limits.check_size(size, name)
        with _turn():
            if not self._pages_left:
                self._handles.close()
                self._file = self._handles.enter_context(_with_form(self._source))
                self._pages_left = self._pages_in_an_opening
            self._pages_left -= 1
            pixels = _drawn(*self._file, number, size, name)
        logger.debug("%s: rendered by PDFium at %dx%d", name, *size)
        return pixels


def _drawn(raw: Any, document: Any, form: Any, number: int, size: Size, name: str) -> Pixels:
    width, height = size
    with _page(raw, document, number, name) as page, contextlib.ExitStack() as handles:
        _adopt_loose_fields(raw, page, form)
        raw.FORM_OnAfterLoadPage(page, form)
        handles.callback(raw.FORM_OnBeforeClosePage, page, form)
        paper = np.full(height * width * 3, 255, np.uint8)
        address = paper.ctypes.data_as(ctypes.c_void_p)
        bitmap = raw.FPDFBitmap_CreateEx(width, height, raw.FPDFBitmap_BGR, address, width * 3)
        if not bitmap:
            raise MediaError(f"{name}: PDFium cannot render {width}x{height} pixels")
        handles.callback(raw.FPDFBitmap_Destroy, bitmap)
        raw.FPDF_RenderPageBitmap(bitmap, page, 0, 0, width, height, 0, raw.FPDF_ANNOT)
        raw.FPDF_FFLDraw(form, bitmap, page, 0, 0, width, height, 0, raw.FPDF_ANNOT)
        if font := missing_font(raw, page):
            raise UnreadableError(
                f"{name}: the font {font}, is neither embedded nor installed; embed it, or install "
                "it or another with such characters, such as Debian's fonts-noto-cjk"
            )
    return strided(paper, size, (width * 3, 3, -1), offset=2)
