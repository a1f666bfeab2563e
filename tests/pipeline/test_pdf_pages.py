"""A PDF's page is what a viewer shows, or an error that says why not."""

import io
import zlib

import pypdfium2
import pytest
import torch

from pyvlpre import MediaError, Preprocessor
from pyvlpre.media.document import pdf_syntax
from tests.support.documents import LETTER, form_pdf, pdf_of, pdf_without_its_font
from tests.support.helpers import assert_same

PRE = Preprocessor("qwen2.5-vl", dtype=torch.uint8)
PDF = pdf_of([LETTER] * 2)


def pixels(source):
    return PRE.document(source, dpi=36).pixel_values


def test_a_filled_field_survives_the_copying_of_its_page():
    with pypdfium2.PdfDocument(form_pdf()) as whole, pypdfium2.PdfDocument.new() as part:
        part.import_pages(whole)
        part.save(file := io.BytesIO())
    assert_same(pixels(file), pixels(form_pdf()))
    assert not torch.equal(pixels(file), pixels(pdf_of([LETTER])))


def test_a_field_that_has_lost_its_parent():
    assert_same(pixels(form_pdf(catalog="", field="/Parent 99 0 R")), pixels(form_pdf()))


def test_a_rare_sign_or_another_wording_is_no_missing_font():
    fonts = [
        "<< /Subtype /Type1 /BaseFont /Helvetica /Encoding /MacRomanEncoding >>",
        "<< /Subtype /TrueType /BaseFont /Rare /Encoding /WinAnsiEncoding >>",
    ]
    text = (
        "BT /G 9 Tf <41B9> Tj /Span << /ActualText <FEFF4E2D> >> BDC /H 9 Tf (A) Tj EMC ( ) Tj ET"
    )
    data = pdf_of([LETTER], more=fonts, fonts="/G 6 0 R /H 7 0 R", drawing=text)
    assert not torch.equal(pixels(data), pixels(pdf_of([LETTER])))


def test_each_page_has_its_own_unit(tmp_path):
    small = "/MediaBox [0 0 61.2 79.2] /UserUnit"
    pages = [f"{small} 10", LETTER, f"{small} 12 0 R", f"{LETTER} /UserUnit -1"]
    (path := tmp_path / "a.pdf").write_bytes(pdf_of(pages, more=["10.0"]))
    expected = PRE.estimate_document(PDF, [0]).num_tokens
    assert PRE.estimate_document(path).tokens_per_item == [expected] * 4
    assert PRE.document(path, [2, 1, 2]).tokens_per_item == [expected] * 3


@pytest.mark.parametrize(("entry", "found"), [(b"2", True), (b"1.5", True), (b"1.0", False)])
def test_a_unit_is_noticed_in_a_stream_of_objects(entry, found):
    packed = zlib.compress(b"4 0 <</Type/Page/UserUnit %s>>" % entry)
    data = b"9 0 obj<</Type/ObjStm/Filter/FlateDecode>>stream\n%s\nendstream" % packed
    assert pdf_syntax.may_have_units(data) == found


def test_a_missing_font_is_named_unless_its_text_is_invisible():
    with pytest.raises(MediaError, match=r"page 1 of 1: the font Rare, .* install .*fonts-noto"):
        pixels(pdf_without_its_font())
    assert_same(pixels(pdf_without_its_font(mode=3)), pixels(pdf_of([LETTER])))


def test_a_form_that_is_only_xfa_is_refused():
    form = "/AcroForm << /Fields [] /XFA 6 0 R >>"
    stream = "<< /Length 10 >>\nstream\n<xdp:xdp/>\nendstream"
    with pytest.raises(MediaError, match="exists only as XFA"):
        PRE.estimate_document(
            pdf_of([LETTER], catalog=f"{form} /NeedsRendering true", more=[stream])
        )
    assert_same(pixels(pdf_of([LETTER], catalog=form, more=[stream])), pixels(pdf_of([LETTER])))


@pytest.mark.parametrize("cut", [0, 6, 20])
@pytest.mark.parametrize("tail", [b"", bytes(8000), b"<html>A footer</html>\n" * 400], ids=len)
def test_what_follows_the_trailer_does_not_matter(tmp_path, cut, tail):
    (path := tmp_path / "a.pdf").write_bytes(PDF[: len(PDF) - cut] + tail)
    assert_same(pixels(path), pixels(PDF))


@pytest.mark.parametrize(
    "data",
    [PDF[: PDF.rindex(b"endobj") + 7], PDF + b"5 0 obj\n<< /Length 9000 >>\nstream\n"],
    ids=["before its trailer", "within an update"],
)
def test_padding_does_not_hide_a_cut(data):
    with pytest.raises(MediaError, match="its end is missing"):
        pixels(data + bytes(8000))
