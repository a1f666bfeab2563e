"""Documents, the sampling flags, and the flags that do not apply."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from pyvlpre import Preprocessor, load_batch
from pyvlpre.cli import preview
from pyvlpre.datasets import folder
from pyvlpre.datasets.job import Job
from pyvlpre.integrations.ray import Preprocess
from tests.cli import COMMAND, invoke
from tests.processors.test_preprocessing import saved
from tests.support.documents import LETTER, WIDE, pdf_of, tiff_of
from tests.support.helpers import assert_same, noise_image

SMALL = "--model", "deepseek-vl-1.3b"


@pytest.fixture
def papers(media):
    (media / "papers").mkdir()
    Path("papers/a.pdf").write_bytes(pdf_of([LETTER, WIDE, LETTER, LETTER]))
    Path("papers/b.tif").write_bytes(tiff_of([noise_image(90, 120, it) for it in range(2)]))
    noise_image(50, 40).save("papers/c.tif")


def stored():
    lines = map(json.loads, Path("out/manifest.jsonl").read_text().splitlines())
    return [load_batch(Path("out", it["output"])) for it in lines]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--start 0.4 --end 1 --frames 3", {"start": 0.4, "end": 1, "num_frames": 3}),
        ("--timestamps 0.5,0", {"timestamps": [0.5, 0]}),
        ("--indices 7,3", {"indices": [7, 3]}),
        ("--fps 20 --max-frames 4", {"fps": 20, "max_frames": 4}),
        ("--select changes --frames 4", {"select": "changes", "num_frames": 4}),
        ("--min-pixels 4000 --max-pixels 9000", {"min_pixels": 4000, "max_pixels": 9000}),
    ],
)
def test_every_sampling_flag(media, flags, options):
    given, pre = ["clip.mp4", "--model", "qwen2-vl", *flags.split()], Preprocessor("qwen2-vl")
    result, estimate = invoke("plan", "--json", *given), pre.estimate_video("clip.mp4", **options)
    (report,) = json.loads(result.stdout)
    assert (report["frame_indices"], result.stderr) == (estimate.frame_indices, "")
    assert invoke("plan", *given).stdout.count("at most") == 3 * ("select" in options)
    assert invoke("run", *given, "-o", "out").stdout.startswith("1 written")
    assert_same(stored()[0].pixel_values, pre.video("clip.mp4", **options).pixel_values)
    assert invoke("run", *given, "-o", "out").stdout.startswith("0 written, 1 unchanged")


def test_plan_takes_a_folder_of_documents(papers):
    assert invoke("plan", "papers", "--model", "qwen2-vl").stdout.splitlines() == [
        "papers/a.pdf: 1232x1596 and other sizes; 4 of 4 pages",
        "  the first page is resized to 1232x1596",
        "  9,003 tokens, 169.4 MB",
        "papers/b.tif: 90x120; 2 of 2 pages",
        "  resized to 84x112",
        "  3x4 grid, 24 tokens, 0.5 MB",
        "papers/c.tif: 50x40",
        "  resized to 84x56",
        "  3x2 grid, 6 tokens, 0.1 MB",
        "total for qwen2-vl: 3 files, 9,033 tokens, 170.0 MB",
    ]
    (report,) = json.loads(invoke("plan", "papers/a.pdf", "--pages", "3-9, 2", "--json").stdout)
    assert (report["kind"], report["page_indices"], report["total_pages"]) == ("pdf", [2, 3, 1], 4)
    for lower in report["lower_limits"]:
        limit = {"max_tiles": lower["max_tiles"]}
        estimate = Preprocessor("internvl2").estimate_document("papers/a.pdf", [2, 3, 1], **limit)
        assert lower["num_tokens"] == estimate.num_tokens
    error = invoke("plan", "papers/a.pdf", "--pages", "5", status=1).stderr
    assert "page 5 is out of range; the document has pages 1 to 4" in error
    Path("empty").mkdir()
    assert "hold no images" in invoke("plan", "empty", status=1).stderr


def test_run_stores_documents(papers):
    def summary(*flags):
        return invoke("run", "papers", "-o", "out", *SMALL, *flags).stdout[:22]

    pre = Preprocessor(SMALL[1])
    assert summary() == "3 written, 0 unchanged"
    for batch, name in zip(stored(), ("a.pdf", "b.tif", "c.tif"), strict=True):
        assert_same(batch.pixel_values, pre.document(f"papers/{name}").pixel_values)
    assert summary("--pages", "1-") == "0 written, 3 unchanged"
    assert summary("--pages", "2") == "2 written, 1 unchanged"
    assert summary("--pages", "2", "--dpi", 40) == "1 written, 2 unchanged"
    assert_same(stored()[0].pixel_values, pre.document("papers/a.pdf", [1], 40).pixel_values)


@pytest.mark.filterwarnings("ignore:.*several pages")
def test_an_earlier_result_of_a_tiffs_first_page_is_not_replaced_in_silence(papers, monkeypatch):
    def as_released():
        with monkeypatch.context() as patch:
            patch.setattr(folder, "kind_of", lambda _: "image")
            folder.convert(Job.checked(SMALL[1]), "papers/b.tif", Path("out"))

    def pages_and_warning(*flags):
        result = invoke("run", "papers/b.tif", "-o", "out", *SMALL, *flags)
        return len(stored()[0].num_tiles), result.stderr.partition("first page was ")[2][:4]

    as_released()
    assert pages_and_warning() == (1, "kept")
    assert pages_and_warning("--pages", "1-") == pages_and_warning() == (2, "")
    as_released()
    assert pages_and_warning("--dtype", "uint8") == (2, "repl")


def test_without_the_extra_a_folders_pdfs_are_passed_over(papers, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    for command in (["plan"], ["run", "-o", "out"]):
        told = invoke(*command, "papers", *SMALL).stderr
        assert "Warning: passed over papers/a.pdf; reading PDF needs pypdfium2" in told
        assert "pyvlpre's pdf extra" in invoke(*command, "papers/a.pdf", status=1).stderr


@pytest.mark.slow
def test_documents_and_warnings_on_ray(ray_on_loopback, papers):
    command = [*COMMAND, "run", "papers", "-o", "out", *SMALL, "--pages", "2-", "--ray"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True)
    assert result.stderr.count("Warning: --pages has no effect on images") == 1
    assert sorted(len(it.num_tiles) for it in stored()) == [1, 1, 3]


@pytest.mark.parametrize("name", ["qwen3_5", "pixtral"])
@pytest.mark.slow
def test_documents_with_a_checkpoint_that_has_no_preset(papers, name):
    saved(Path("model").absolute(), name)
    pre, given = Preprocessor.from_pretrained("model"), ["papers/a.pdf", "--model", "model"]
    pdf = pypdfium2.PdfDocument("papers/a.pdf")
    at_144_dpi = pre.images([pdf[it].render(2).to_pil() for it in (0, 1)])
    pdf.close()
    expected = pre.document("papers/a.pdf", [0, 1])
    assert expected.num_tokens == at_144_dpi.num_tokens
    assert f"{expected.num_tokens:,} tokens" in invoke("plan", *given, "--pages", "1-2").stdout
    invoke("preview", *given, "--pages", "1-2", "-o", "sheet.png")
    invoke("run", *given, "--pages", "1-2", "-o", "out")
    assert_same(stored()[0].pixel_values, expected.pixel_values)
    invoke("run", *given, "--pages", "1-2", "--dpi", "144", "-o", "out")
    assert_same(stored()[0].pixel_values, at_144_dpi.pixel_values)


def test_the_step_for_ray_takes_documents(papers):
    step = Preprocess(SMALL[1], pages=iter([1]))
    rows = step({"bytes": [Path("papers", it).read_bytes() for it in ("a.pdf", "b.tif")]})
    expected = Preprocessor(SMALL[1]).document("papers/a.pdf", [1])
    assert rows["num_tokens"].tolist() == [576, 576]
    assert_same(load_batch(rows["batch"][0]).pixel_values, expected.pixel_values)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("plan clip.mp4 --model smolvlm --max-tiles 4", "--max-tiles|on videos with smolvlm"),
        ("plan photo.png --model smolvlm --max-tiles 4", ""),
        ("plan clip.mp4 --max-tiles 4", ""),
        ("plan photo.png --model deepseek-vl-7b --max-tiles 4", "--max-tiles|on images with"),
        ("plan photo.png papers/c.tif clip.mp4 --frames 2", "--frames|on images, such as photo"),
        ("plan papers/a.pdf papers/b.tif --dpi 50", "--dpi|on multi-page TIFF files"),
        ("plan papers/a.pdf --on-damage skip", "--on-damage|on PDF files"),
        ("plan clip.mp4 --json --pages 1", "--pages|on videos"),
        ("plan photo.png --device cuda", "--device|on plan"),
        ("plan photo.png --like torchvision", "--like|on plan"),
        ("plan photo.png --trust-remote-code", "--trust-remote-code|with a preset"),
        ("preview papers/c.tif -o s.png --start 0", "--start|on images"),
        ("preview papers/c.tif -o s.png --dtype float16", "--dtype|on preview"),
        ("run photo.png papers/c.tif -o out --select changes", "--select|on images"),
    ],
)
def test_a_flag_without_effect_is_told_once(papers, arguments, expected):
    told = [it for it in invoke(*arguments.split()).stderr.splitlines() if it]
    assert len(told) == bool(expected)
    assert all(it.startswith(f"Warning: {expected.replace('|', ' has no effect ')}") for it in told)


def test_preview_of_pages_of_different_shapes(papers, monkeypatch):
    seen, sheet = [], preview._sheet

    def recording(pictures, captions, title):
        pictures = [list(views) for views in pictures]
        seen.extend((it, views[0][1]) for it, views in zip(captions, pictures, strict=True))
        return sheet(pictures, captions, title)

    monkeypatch.setattr(preview, "_sheet", recording)
    invoke("preview", "papers/a.pdf", "-o", "sheet.png", "--pages", "3,2", "--max-tiles", 2)
    assert seen == [("page 3", 448), ("page 2", 448)]


def test_preview_marks_the_chosen_frames_on_a_time_line(media):
    options = {"select": "changes", "num_frames": 3, "start": 0.2, "end": 1.2}
    flags = "--select changes --frames 3 --start 0.2 --end 1.2"
    invoke("preview", "clip.mp4", "-o", "sheet.png", *flags.split())
    row = (np.asarray(Image.open("sheet.png"))[-58] == (255, 233, 74)).all(axis=1)
    marks = np.flatnonzero(row[1:] & ~row[:-1]) + 2
    times = Preprocessor("internvl2").video("clip.mp4", **options).timestamps
    assert 0.2 + (marks - 12) / (len(row) - 25) == pytest.approx(times, abs=0.005)
