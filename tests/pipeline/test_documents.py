import collections
import functools
import io
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pypdfium2
import pytest
import torch
from PIL import Image, ImageSequence, TiffImagePlugin

from pyvlpre import LimitError, MediaError, Preprocessor
from pyvlpre.families import PRESETS
from pyvlpre.media.document import pdf
from pyvlpre.media.source import Source
from pyvlpre.pipeline.documents import plan_document
from pyvlpre.pipeline.recipe import Recipe
from tests.support.documents import ENCRYPTED, LETTER, WIDE, pdf_of, tiff_of
from tests.support.helpers import FAMILIES, assert_same, encoded, noise_image

NOTE = "/Annots [<< /Subtype /Square /Rect [50 50 300 200] /C [0 0 1] /IC [0 1 0] >>]"
TURNED = "/MediaBox [0 0 595.3 841.9] /CropBox [10 10 400.5 500] /Rotate 90"
PDF = pdf_of([LETTER, f"{WIDE} {NOTE}", TURNED])
SMALL = Preprocessor("deepseek-vl-1.3b", dtype=torch.uint8)
TINY = Preprocessor("qwen2-vl", dtype=torch.uint8)


def rendered(data, dpi):
    document = pypdfium2.PdfDocument(data)
    document.init_forms()
    pages = [it.render(dpi / 72).to_pil().copy() for it in document]
    document.close()
    return pages


def stretched(data, sizes):
    document, pages = pypdfium2.PdfDocument(data), []
    for page, size in zip(document, sizes, strict=True):
        bitmap = pypdfium2.PdfBitmap.new_native(*size, pypdfium2.raw.FPDFBitmap_BGR)
        bitmap.to_numpy()[:] = 255
        pypdfium2.raw.FPDF_RenderPageBitmap(bitmap, page, 0, 0, *size, 0, pypdfium2.raw.FPDF_ANNOT)
        pages.append(bitmap.to_pil().copy())
    document.close()
    return pages


def assert_same_batch(actual, expected):
    assert actual.tokens_per_item == expected.tokens_per_item
    assert list(actual.model_inputs) == list(expected.model_inputs)
    for name, value in expected.model_inputs.items():
        assert_same(actual.model_inputs[name], value)


@pytest.mark.parametrize("model", FAMILIES)
def test_pages_equal_pypdfium2s_at_a_given_resolution(model):
    pre = Preprocessor(model, dtype=torch.uint8)
    assert_same_batch(pre.document(PDF, dpi=50), pre.images(rendered(PDF, 50)))


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("budget", [None, 2000])
def test_pages_are_rendered_at_the_size_that_the_model_uses(model, budget):
    planned = plan_document(PDF, Recipe.checked(PRESETS[model], "uint8", None, budget))
    sizes = [it.size for it in planned.media]
    assert sizes == [it.plans[0].stages[0].size for it in planned.counts.items]
    pre = Preprocessor(model, dtype=torch.uint8)
    batch = pre.document(PDF, max_tokens=budget)
    assert batch.num_tokens <= (budget or batch.num_tokens)
    assert_same_batch(batch, pre.images(stretched(PDF, sizes), max_tokens=budget))


@pytest.mark.parametrize("model", FAMILIES)
def test_any_shape_costs_what_a_scan_would_and_an_estimate_renders_nothing(model, monkeypatch):
    monkeypatch.setattr(pdf.Renderer, "render", lambda *_: pytest.fail("it rendered"))
    pre, sides = Preprocessor(model), np.random.default_rng(0).integers(60, 2500, (40, 2))
    data = pdf_of([f"/MediaBox [0 0 {width} {height}]" for width, height in sides])
    scans = [np.broadcast_to(np.uint8(0), (2 * height, 2 * width, 3)) for width, height in sides]
    for budget in (None, 30_000):
        expected = pre.estimate_images(scans, max_tokens=budget)
        assert pre.estimate_document(data, max_tokens=budget) == expected


def test_pages_come_in_the_order_asked_from_any_source(tmp_path):
    whole = SMALL.document(PDF).pixel_values
    (path := tmp_path / "r\udce9port").write_bytes(PDF)
    for source in (path, io.BytesIO(PDF), b"junk\n" + PDF):
        for pages in ([2, 0, 2], iter([2, 0, 2]), np.array([2, 0, 2])):
            assert_same(SMALL.document(source, pages).pixel_values, whole[[2, 0, 2]])
    assert_same(SMALL.document(PDF, range(1, 3)).pixel_values, whole[1:])


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"pages": [3]}, IndexError, "page 3 is out of range; the document has pages 0 to 2"),
        ({"pages": [-1]}, MediaError, "page -1 is out of range"),
        ({"pages": []}, ValueError, "pages is empty"),
        ({"pages": "1-3"}, TypeError, "numbers from 0"),
        ({"pages": 1}, TypeError, "numbers from 0"),
        ({"pages": [1.0]}, TypeError, "must be integers"),
        ({"pages": range(10**12)}, LimitError, "the number of pages"),
        ({"dpi": 0}, ValueError, "dpi must be positive"),
        ({"dpi": 5000}, LimitError, "page 1 of 3: the size 42500x55000 is over the limit"),
        ({"dpi": 1e308}, LimitError, "over the limit"),
        ({"max_tokens": 600}, ValueError, "least that fits is 1728, or ask for fewer pages"),
    ],
)
def test_bad_options(options, kind, message):
    with pytest.raises(kind, match=message):
        SMALL.estimate_document(PDF, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pdf_of([LETTER], ENCRYPTED), "the PDF is encrypted"),
        (pdf_of([]), "the PDF has no pages"),
        (PDF[: len(PDF) // 2], "its end is missing"),
        (PDF[:-8].replace(b"xref", b"    "), "its end is missing"),
        (b"%PDF-1.7\n%%EOF", "damaged, and cannot be opened"),
        (PDF.replace(b"6 0 R 8", b"99 0 R 8"), "page 2 of 3: the page is damaged"),
        (encoded(noise_image(9, 9)), "not a PDF or a TIFF"),
        (b"II*\0\xff\xff", "not an image"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_bad_files_are_named(tmp_path, data, message):
    (tmp_path / "bad.pdf").write_bytes(data)
    with pytest.raises(MediaError, match=f"bad.pdf.*{message}"):
        SMALL.document(tmp_path / "bad.pdf")


def test_a_forms_fields_show_their_values():
    def filled(value):
        field = f"/Subtype /Widget /FT /Tx /T (a) /V ({value}) /DA (/F 30 Tf 0 g) /F 4"
        form = "/AcroForm << /Fields [] /DR << /Font << /F 3 0 R >> >> >>"
        return pdf_of([f"{LETTER} /Annots [<< {field} /Rect [50 600 300 700] >>]"], catalog=form)

    batch = SMALL.document(filled("Hello"), dpi=72)
    assert_same_batch(batch, SMALL.images(rendered(filled("Hello"), 72)))
    assert not torch.equal(batch.pixel_values, SMALL.document(filled(""), dpi=72).pixel_values)


def test_a_huge_page_is_rendered_small():
    assert SMALL.document(pdf_of(["/MediaBox [0 0 900000 900000]"])).num_tokens == 576


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ImportError, match="pyvlpre's pdf extra"):
        SMALL.document(PDF)
    assert SMALL.document(tiff_of([noise_image(9, 9)])).num_tokens == 576
    with pytest.raises(MediaError, match="document reads PDF"):
        SMALL.images(PDF)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiffs_pages_equal_pillows(compression):
    modes = ["RGB", "1", "P", "L", "CMYK", "RGB", "RGB"]
    pages = [noise_image(90 + 7 * n, 120 - 9 * n).convert(it) for n, it in enumerate(modes)]
    pages[1].encoderinfo = {"compression": "group4"}
    pages[5].encoderinfo = {"tiffinfo": {274: 6}}  # turned
    data, expected = tiff_of(pages, compression=compression), []
    for page in ImageSequence.Iterator(Image.open(io.BytesIO(data))):
        expected.append(page.convert("RGB"))
    assert_same_batch(SMALL.document(data), SMALL.images(expected))
    assert_same_batch(SMALL.document(data, [4, 1]), SMALL.images([expected[4], expected[1]]))


def test_a_tiffs_thumbnails_are_no_pages_and_a_fax_gets_square_pixels():
    first, thumbnail, fax = (noise_image(80, it) for it in (100, 10, 50))
    thumbnail.encoderinfo, fax.encoderinfo = {"tiffinfo": {254: 1}}, {"dpi": (204, 98)}
    expected = SMALL.images([first, np.asarray(fax.resize((80, 104)))])
    assert_same_batch(SMALL.document(tiff_of([first, thumbnail, fax])), expected)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_that_is_cut_short_loses_no_page_in_silence(compression):
    data = tiff_of([noise_image(60, 60, it) for it in range(4)], compression=compression)
    cut = data[: len(data) * 3 // 8]
    for pages in (None, [1], [3]):
        with pytest.raises(MediaError, match=r"page \d of \d: .*(damaged|truncated)"):
            SMALL.document(cut, pages)
    assert_same_batch(SMALL.document(cut, [0]), SMALL.document(data, [0]))


def test_a_long_pdf_is_opened_only_a_few_times_and_closed_again(monkeypatch):
    calls = collections.Counter()

    def counted(name, *arguments, real=vars(pypdfium2.raw).copy()):  # noqa: B008
        calls[name] += 1
        return real[name](*arguments)

    data = pdf_of(["/MediaBox [0 0 400 400]"] * 2100)
    expected = [TINY.document(data, [it], dpi=10).pixel_values for it in (0, 1, 700, 2099)]
    for name in ("FPDF_LoadMemDocument64", "FPDF_CloseDocument"):
        monkeypatch.setattr(pypdfium2.raw, name, functools.partial(counted, name))
    pages = TINY.document(data, dpi=10).pixel_values.chunk(2100)
    assert calls["FPDF_LoadMemDocument64"] == calls["FPDF_CloseDocument"] < 40
    assert_same(torch.cat([pages[it] for it in (0, 1, 700, 2099)]), torch.cat(expected))


def test_a_tiffs_page_is_found_without_reading_those_before_it(monkeypatch):
    data = tiff_of([noise_image(60, 60, it) for it in range(40)])
    tags, reads = TiffImagePlugin.ImageFileDirectory_v2, []
    monkeypatch.setattr(tags, "load", lambda *it, real=tags.load: reads.append(1) or real(*it))
    TINY.document(data)
    assert 40 < len(reads) < 40 * 10


def test_threads_take_turns_in_pdfium():
    expected = SMALL.document(PDF).pixel_values
    with ThreadPoolExecutor(6) as threads:
        for batch in threads.map(SMALL.document, [PDF] * 24):
            assert_same(batch.pixel_values, expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_renders():
    stop = threading.Event()

    def render():
        return bytes(pdf.Renderer(Source("a", PDF), 1).render(0, (600, 800), "a").planes[0].memory)

    def keep_rendering():
        while not stop.wait(0.0005):
            render()

    expected = render()
    (thread := threading.Thread(target=keep_rendering)).start()
    try:
        for _ in range(3):
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=lambda: sys.exit(render() != expected), daemon=True)
            child.start()
            child.join(20)
            assert child.exitcode == 0
    finally:
        stop.set()
        thread.join()
