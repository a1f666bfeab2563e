"""A PDF's pages, measured and rendered by PDFium.

Note [One PDFium]
PDFium has global state, so no two threads may be in it at once, even for different files. Every
handle here is opened and closed under one lock. pypdfium2's own objects are not used, since the
garbage collector closes them on any thread. A fork waits for the lock, so that the child gets
PDFium between two calls.
"""

import contextlib
import ctypes
import importlib.util
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyvlpre.errors import MediaError, UnreadableError
from pyvlpre.media.pixels import Pixels, strided
from pyvlpre.media.source import Source
from pyvlpre.plan import Size
from pyvlpre.runtime import cancellation, limits, logger

NEEDS_EXTRA = "reading PDF needs pypdfium2: install pyvlpre's pdf extra"
SIGNATURE, SIGNATURE_WITHIN = b"%PDF-", 1024

_TAIL = 4096
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class MissingExtraError(MediaError, ImportError):
    pass


def is_available() -> bool:
    return importlib.util.find_spec("pypdfium2") is not None


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, Any]]:
    """PDFium's functions and the document. See Note [One PDFium]."""
    with source.open() as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        has_end = b"%%EOF" in file.read()
    with _lock:
        cancellation.check()
        try:
            from pypdfium2 import raw
        except ImportError as error:
            raise MissingExtraError(f"{source.name}: {NEEDS_EXTRA}") from error
        if isinstance(source.content, bytes):
            document = raw.FPDF_LoadMemDocument64(source.content, len(source.content), None)
        else:
            document = raw.FPDF_LoadDocument(os.fsencode(source.content) + b"\0", None)
        if not document and raw.FPDF_GetLastError() in (
            raw.FPDF_ERR_PASSWORD,
            raw.FPDF_ERR_SECURITY,
        ):
            raise UnreadableError(
                f"{source.name}: the PDF is encrypted; save a copy that opens without a password"
            )
        try:
            # PDFium mends what it can of a file that is cut short, and leaves the rest blank.
            if not (
                has_end or (document and raw.FPDF_DocumentHasValidCrossReferenceTable(document))
            ):
                raise UnreadableError(f"{source.name}: the PDF is damaged: its end is missing")
            if not document:
                raise UnreadableError(f"{source.name}: the PDF is damaged, and cannot be opened")
            yield raw, document
        finally:
            if document:
                raw.FPDF_CloseDocument(document)


def count_pages(source: Source) -> int:
    with _opened(source) as (raw, document):
        return raw.FPDF_GetPageCount(document)


def page_sizes(source: Source, names: dict[int, str]) -> dict[int, tuple[float, float]]:
    """Of the pages with these numbers and names: in points, turned and cropped as shown."""
    sizes = {}
    with _opened(source) as (raw, document):
        size = raw.FS_SIZEF()
        for number, name in names.items():
            found = raw.FPDF_GetPageSizeByIndexF(document, number, size)
            if not (found and 0 < size.width < math.inf and 0 < size.height < math.inf):
                raise UnreadableError(f"{name}: the page is damaged, and has no size")
            sizes[number] = size.width, size.height
    return sizes


def render(source: Source, number: int, size: Size, name: str) -> Pixels:
    """The page fills `size`, whatever its own shape. The settings are pypdfium2's defaults."""
    limits.check_size(size, name)
    width, height = size
    with _opened(source) as (raw, document), contextlib.ExitStack() as handles:
        form, settings = None, raw.FPDF_FORMFILLINFO(version=2)
        if raw.FPDF_GetFormType(document) != raw.FORMTYPE_NONE:  # or its fields would stay blank
            form = raw.FPDFDOC_InitFormFillEnvironment(document, settings)
            handles.callback(raw.FPDFDOC_ExitFormFillEnvironment, form)
        if not (page := raw.FPDF_LoadPage(document, number)):
            raise UnreadableError(f"{name}: the page is damaged, and cannot be loaded")
        handles.callback(raw.FPDF_ClosePage, page)
        if form:
            raw.FORM_OnAfterLoadPage(page, form)
            handles.callback(raw.FORM_OnBeforeClosePage, page, form)
        paper = np.full(height * width * 3, 255, np.uint8)
        address = paper.ctypes.data_as(ctypes.c_void_p)
        bitmap = raw.FPDFBitmap_CreateEx(width, height, raw.FPDFBitmap_BGR, address, width * 3)
        if not bitmap:
            raise MediaError(f"{name}: PDFium cannot render {width}x{height} pixels")
        handles.callback(raw.FPDFBitmap_Destroy, bitmap)
        raw.FPDF_RenderPageBitmap(bitmap, page, 0, 0, width, height, 0, raw.FPDF_ANNOT)
        if form:
            raw.FPDF_FFLDraw(form, bitmap, page, 0, 0, width, height, 0, raw.FPDF_ANNOT)
    logger.debug("%s: rendered by PDFium at %dx%d", name, width, height)
    return strided(paper, size, (width * 3, 3, -1), offset=2)
