"""A later run never loses a result, and never changes the arithmetic unasked."""

import os
import shutil
from pathlib import Path

import PIL
import pytest
import torch
import transformers

from pyvlpre import Preprocessor, load_batch
from pyvlpre.datasets import storage
from pyvlpre.datasets.job import Job
from pyvlpre.families import base
from pyvlpre.integrations.ray import Preprocess
from pyvlpre.pipeline import recipe
from tests.cli import invoke
from tests.datasets.test_run import manifest, statuses
from tests.support import colours
from tests.support.clips import with_aperture, write_clear_webm, write_clip
from tests.support.documents import LETTER, form_pdf, pdf_of, pdf_without_its_font, tiff_of
from tests.support.helpers import assert_same, noise_image


def stored():
    return [load_batch(Path("out", it["output"])).pixel_values for it in manifest("out")]


def like(arithmetic, model="internvl2"):
    return Preprocessor(model, like=arithmetic).images("a.png").pixel_values


@pytest.fixture
def upgrade(media, monkeypatch):
    """Pillow 12.1 is installed until this is called."""
    for name in ("a.png", "b.png"):
        noise_image(500, 1100).save(name)
    assert not torch.equal(like("pillow-12.1"), like("pillow-13"))
    monkeypatch.setattr(PIL, "__version__", "12.1.0")

    def forget():  # a plan for "pillow" is cached for the life of a process
        recipe._fitted.cache_clear()
        base._plan_image.cache_clear()

    def upgraded():
        monkeypatch.setattr(PIL, "__version__", "13.0.0")
        forget()

    forget()
    yield upgraded
    forget()


def test_a_result_stays_until_its_replacement_exists(media, monkeypatch):
    statuses("photo.png")
    result = Path("out", manifest("out")[0]["output"])
    before, seen, batch = result.read_bytes(), [], Job.batch
    os.utime("photo.png", (1, 1))
    assert statuses("photo.png", "--max-tokens", 1, status=1) == ["failed"]
    monkeypatch.setattr(Job, "batch", lambda *it: seen.append(result.read_bytes()) or batch(*it))
    assert statuses("photo.png") == ["written"]
    assert seen == [before] != [result.read_bytes()]


@pytest.mark.parametrize("options", [(), ("--like", "pillow")])
def test_a_folder_keeps_its_pillow(upgrade, options):
    statuses("a.png", *options)
    upgrade()
    assert statuses("a.png", "b.png", *options) == ["unchanged", "written"]
    os.utime("a.png", (1, 1))
    assert statuses("a.png", "b.png", *options) == ["written", "unchanged"]
    assert statuses("a.png", "b.png", "--like", "pillow-12.1") == ["unchanged"] * 2
    for pixels in stored():
        assert_same(pixels, like("pillow-12.1"))
    assert statuses("a.png", "b.png", "--like", "pillow-13") == ["written"] * 2
    assert statuses("a.png", "b.png", *options) == ["unchanged"] * 2
    for pixels in stored():
        assert_same(pixels, like("pillow-13"))


def test_each_result_keeps_its_own_arithmetic_unless_the_model_changes(upgrade):
    statuses("a.png")
    statuses("b.png", "--like", "torchvision")
    upgrade()
    assert statuses("a.png", "b.png") == ["unchanged"] * 2
    assert statuses("a.png", "b.png", "--model", "qwen2-vl") == ["written"] * 2
    for pixels in stored():
        assert_same(pixels, like("torchvision", "qwen2-vl"))


@pytest.mark.slow
def test_rays_step_keeps_it_too(upgrade):
    statuses("a.png")
    upgrade()
    rows = Preprocess("internvl2", output="out")({"path": ["a.png", "b.png"]})
    assert list(rows["status"]) == ["unchanged", "written"]
    assert storage.read_record(Path("out", rows["output"][1]))["options"]["like"] == "pillow-12.1"


@pytest.mark.slow
def test_a_processor_that_cannot_keep_it_says_so(upgrade):
    transformers.CLIPImageProcessor().save_pretrained("clip")
    options = "--model", "clip", "--like", "pillow"
    statuses("a.png", *options)
    upgrade()
    shutil.copy("a.png", "c.png")
    result = invoke("run", "a.png", "c.png", "-o", "out", *options, status=1)
    assert [it["status"] for it in manifest("out")] == ["unchanged", "failed"]
    assert "made like pillow-12.1" in result.stderr
    assert statuses("a.png", "c.png", *options[:3], "pillow-13") == ["written"] * 2


def write_files_of_each_kind(folder):
    """Returns the names of those in other colours, and of those that need something else."""
    image, profile = noise_image(60, 60), colours.rgb_profile(colours.P3)
    srgb = colours.rgb_profile(colours.SRGB)
    image.save(folder / "plain.jpg", icc_profile=srgb, dpi=(72, 72))
    image.save(folder / "wide.jpg", icc_profile=profile)
    image.save(
        folder / "wide.webp", save_all=True, append_images=[image.rotate(9)], icc_profile=profile
    )
    image.save(folder / "fax.tif", dpi=(204, 98))
    (folder / "pages.tif").write_bytes(tiff_of([image] * 2))
    (folder / "wide.tif").write_bytes(tiff_of([image] * 2, icc_profile=profile))
    (folder / "plain.pdf").write_bytes(form_pdf())
    (folder / "loose.pdf").write_bytes(form_pdf(catalog=""))
    (folder / "unit.pdf").write_bytes(pdf_of([f"{LETTER} /UserUnit 0.5"]))
    for name in ("plain.mp4", "plain.ts"):
        write_clip(folder / name)
    write_clip(folder / "jump.ts", ticks=[*range(20), *range(9000, 9020)])
    colours.write_hdr(folder / "hdr.mp4", colours.HLG)
    with_aperture(write_clip(folder / "crop.mov"), 80, 40)
    write_clear_webm(folder / "clear.webm")
    others = {"fax.tif", "loose.pdf", "unit.pdf", "jump.ts", "crop.mov", "clear.webm"}
    return {"wide.jpg", "wide.webp", "wide.tif", "hdr.mp4"}, others


def test_only_results_that_would_now_look_different_are_made_again(media, monkeypatch):
    def written(*options):
        statuses("in", "--frames", 2, "--max-tiles", 1, *options)
        return {Path(it["source"]).name for it in manifest("out") if it["status"] == "written"}

    def write_without_a_color():
        def write(batch, about, *more, real=storage.write):
            real(batch, {key: it for key, it in about.items() if key != "color"}, *more)

        shutil.rmtree("out", ignore_errors=True)
        with monkeypatch.context() as patch:
            patch.setattr(storage, "write", write)
            assert len(written("--color", "stored")) == 15

    Path("in").mkdir()
    in_other_colours, others = write_files_of_each_kind(Path("in"))
    write_without_a_color()
    assert written() == in_other_colours | others
    assert written() == set()
    assert written("--color", "stored") == in_other_colours
    write_without_a_color()
    assert written("--color", "stored") == others


def test_a_kept_result_whose_file_is_now_refused_is_reported(media, monkeypatch):
    Path("a.pdf").write_bytes(pdf_without_its_font())
    with monkeypatch.context() as patch:
        patch.setattr("pyvlpre.media.document.pdf.missing_font", lambda *_: None)
        patch.setattr(
            storage,
            "write",
            lambda it, about, *more, real=storage.write: real(it, about | {"color": None}, *more),
        )
        statuses("a.pdf")
    assert statuses("a.pdf", status=1) == ["failed"]
    assert "the font Rare" in manifest("out")[0]["error"]
