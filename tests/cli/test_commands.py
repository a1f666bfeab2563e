import importlib.metadata
import importlib.util
import json
import shlex

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from pyvlpre import Preprocessor, resize
from pyvlpre.cli import preview, stock
from pyvlpre.families import PRESETS
from tests.cli import invoke
from tests.media import field
from tests.support.documents import LETTER, pdf_of
from tests.support.helpers import assert_same, noise, run_python
from tests.support.samples import PAGES, blocks, write_media

MODELS = [it for it in PRESETS if not it.startswith("internvl") or it == "internvl2"]


@pytest.mark.parametrize("model", MODELS)
def test_plan_tells_what_a_batch_costs(media, model):
    output = invoke("plan", "clip.mp4", "photo.png", "--json", "--model", model, "--frames", 4)
    preprocessor = Preprocessor(model)
    batches = preprocessor.video("clip.mp4", num_frames=4), preprocessor.images("photo.png")
    reports = json.loads(output.stdout)
    for report, batch in zip(reports, batches, strict=True):
        assert report.get("frame_indices") == batch.frame_indices
        assert (report["num_tokens"], report["bytes"]) == (batch.num_tokens, batch.num_bytes)
    for lower in reports[1]["lower_limits"]:
        batch = preprocessor.images("photo.png", max_tiles=lower["max_tiles"])
        assert lower["num_tokens"] == batch.num_tokens < batches[1].num_tokens


def test_help_and_plan_do_not_import_torch(media):
    (media / "a.pdf").write_bytes(pdf_of([LETTER]))
    code = f"""
import os, sys
from pyvlpre.cli import main
from pyvlpre.families import PRESETS
os.chdir({str(media)!r})
calls = [["--help"], *([it, "--help"] for it in main.list_commands(None))]
for call in calls + [["plan", "photo.png", "clip.mp4", "a.pdf", "--model", it] for it in PRESETS]:
    main(call, standalone_mode=False)
print("torch" in sys.modules)
"""
    assert run_python("-c", code).split()[-1] == "False"


def test_plan_goes_on_past_a_bad_file(media):
    result = invoke("plan", "bad.jpg", "photo.png", status=1)
    assert result.stderr == "Error: bad.jpg: not an image in a known format\n"
    assert result.stdout.splitlines() == [
        "photo.png: 900x600",
        "  resized to 1344x896",
        "  3x2 grid, 7 tiles, 1,792 tokens, 16.9 MB",
        "  with --max-tiles 4: 2x2 grid, 5 tiles, 1,280 tokens, 12.0 MB",
        "  with --max-tiles 2: 2x1 grid, 3 tiles, 768 tokens, 7.2 MB",
        "  with --max-tiles 1: 1x1 grid, 1 tile, 256 tokens, 2.4 MB",
        "total for internvl2 (the default; --model changes it): "
        "1 file, 1,792 tokens, 16.9 MB; 1 failed",
    ]


def test_the_kind_of_a_file_is_found_from_its_content(media):
    frames = [Image.fromarray(field.card(n)) for n in range(3)]
    frames[0].save("moving.gif", save_all=True, append_images=frames[1:])
    frames[0].save("still.gif")
    (media / "clip.mp4").rename("clip")
    (media / "photo.png").rename("photo")
    reports = json.loads(
        invoke("plan", "moving.gif", "clip", "still.gif", "photo", "--json").stdout
    )
    assert ["duration" in it for it in reports] == [True, True, False, False]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("plan clip.mp4 --frames 2 --fps 1", 2, "--frames and --fps contradict"),
        ("plan clip.mp4 --indices 2 --timestamps 1", 2, "--timestamps and --indices contradict"),
        ("plan clip.mp4 --indices 1.5", 2, "not a list of whole numbers"),
        ("plan clip.mp4 --start 2 --end 1", 2, "must be later than start"),
        ("plan clip.mp4 --pages 0-2", 2, "counted from 1"),
        ("plan clip.mp4 --pages 3-2", 2, "counted from 1"),
        ("plan clip.mp4 --pages 1,,2", 2, "counted from 1"),
        ("plan clip.mp4 --dpi nan", 2, "dpi must be finite"),
        ("plan clip.mp4 --max-pixels 9999", 2, "max_pixels"),
        ("plan clip.mp4 --fps 0", 2, "fps must be positive"),
        ("plan clip.mp4 --model internvl9", 2, "no folder, hub id or preset (internvl1.5, "),
        ("plan clip.mp4 --model .", 2, "there is no config.json"),
        ("plan clip.mp4 --model qwen2-vl --max-tiles 2", 2, "Qwen-VL has no tiles"),
        ("plan clip.mp4 --device tpu", 2, "--device must be cpu or cuda"),
        ("plan clip.mp4 --limit size=3", 2, "--limit takes NAME=N"),
        ("plan clip.mp4 --limit pixels=99", 1, "over the limit of 99 pixels"),
        ("plan clip.mp4 --max-tokens 9", 1, "clip.mp4: max_tokens=9 is too few"),
        ("plan none.mp4", 1, "none.mp4: no such file"),
        ("preview photo.png -o photo.png", 2, "would overwrite the input"),
        ("preview photo.png -o sheet", 2, "an image's suffix"),
        ("preview photo.png -o none/sheet.png", 1, "No such file or directory"),
        ("bench bad.jpg", 1, "bad.jpg: not an image"),
        ("run photo.png -o out --device cuda:99", 1, "cuda"),
        ("run -o out --ray clip.mp4 photo.png", 2, "put it after the inputs"),
    ],
)
def test_errors_are_short(media, arguments, status, message):
    *_, last = invoke(*arguments.split(), status=status).stderr.splitlines()
    assert last.startswith("Error: ")
    assert message in last


@pytest.mark.parametrize("model", MODELS)
def test_preview_shows_the_tensor(media, monkeypatch, model):
    field.write_video(media / "cards.mp4", turns=1)
    seen, sheet = [], preview._sheet

    def recording(pictures, captions, title):
        pictures = [list(views) for views in pictures]
        seen.extend(zip((views[0][0] for views in pictures), captions, strict=True))
        return sheet(pictures, captions, title)

    monkeypatch.setattr(preview, "_sheet", recording)
    invoke("preview", "cards.mp4", "-o", "sheet.png", "--model", model, "--fps", 1)
    assert [it for _, it in seen] == ["frame 0, 0.00 s", "frame 25, 1.00 s", "frame 50, 2.00 s"]
    for (view, _), number in zip(seen, (0, 25, 50), strict=True):
        if model.startswith(("deepseek", "phi")):  # these pad to a square
            top = view.height // 6 * model.startswith("deepseek")
            view = view.crop((0, top, view.width, top + view.height * 2 // 3))
        assert field.read_card(np.asarray(view))[:2] == (number, "upright")
    assert Image.open("sheet.png").width <= 1620


def test_preview_draws_the_grid_over_the_tiles(media):
    invoke("preview", "photo.png", "-o", "sheet.png", "--max-tiles", 2)
    shown = np.asarray(Image.open("sheet.png"))[44 : 44 + 448, 12 : 12 + 896]
    assert (shown[:, 448] == (255, 233, 74)).all()
    assert_same(shown[1:, 449:], resize(noise(900, 600), (896, 448))[1:, 449:])


@pytest.mark.parametrize(
    ("model", "count"), [("internvl2", 1), ("phi-4-multimodal", 1), ("qwen2-vl", 0)]
)
def test_preview_labels_a_thumbnail(media, monkeypatch, model, count):
    texts, write = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda *it, **more: texts.append(it[1:3]) or write(*it, **more)
    )
    invoke("preview", "photo.png", "-o", "sheet.png", "--model", model)
    places = [place for place, text in texts if text == "thumbnail"]
    assert [x > Image.open("sheet.png").width * 0.7 for x, _ in places] == [True] * count


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("file", ["photo.png", "clip.mp4"])
@pytest.mark.slow
def test_bench_finds_the_outputs_equal(media, model, file):
    budget = ["--max-tokens", 700] if file == "photo.png" else ["--frames", 2]
    lines = invoke("bench", file, "--model", model, "--rounds", 1, *budget).stdout.splitlines()
    assert [it.split()[0] for it in lines] == ["stock", "pyvlpre", "outputs"]
    assert lines[2].startswith("outputs  equal")


def test_bench_without_decord_and_with_a_difference(media, monkeypatch):
    monkeypatch.setattr(stock, "decoder_name", lambda _: "PyAV")
    assert "equal" in invoke("bench", "clip.mp4", "--frames", 3, "--dtype", "bfloat16").stdout
    field.write_video(media / "mirrored.mp4", mirror=True)
    assert "outputs  differ in" in invoke("bench", "mirrored.mp4", "--frames", 1, status=1).stdout


def test_doctor(monkeypatch):
    report = invoke("doctor").stdout
    assert torch.__version__ in report
    assert f"transformers     {importlib.metadata.version('transformers')}" in report
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    monkeypatch.setattr("pyvlpre.cli.doctor._version", lambda _: None)
    report = invoke("doctor").stdout
    assert "not built; install again with nvcc" in report
    assert "pip install 'ray[data]'" in report
    assert "the `pdf` extra" in report


@pytest.mark.parametrize(
    ("has_gpu", "version", "line"),
    [
        (False, "17.1.0", "not used, since torch finds no GPU"),
        (True, "17.1.0", "needs PyAV 18 or later, not 17.1.0: pip install --upgrade av"),
    ],
)
def test_what_doctor_says_of_nvdec(has_gpu, version, line, monkeypatch):
    monkeypatch.setattr("pyvlpre.cli.doctor._cuda", lambda: "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr("av.__version__", version)
    assert f"NVDEC            {line}\n" in invoke("doctor").stdout


def test_the_commands_in_the_docs(tmp_path, monkeypatch):
    write_media(tmp_path)
    monkeypatch.chdir(tmp_path)
    entries = "".join(it for page in PAGES for it in blocks(page, "console")).split("$ ")[1:]
    assert {it.split()[1] for it in entries} == {"bench", "doctor", "plan", "preview", "run"}
    for entry in entries:
        command, _, shown = entry.partition("\n")
        program, *arguments = shlex.split(command, comments=True)
        assert program == "pyvlpre"
        assert invoke(*arguments).stdout.startswith(shown)
