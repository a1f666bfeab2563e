"""Every family in the registry, against the class in transformers that it names."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch
import transformers

from pyvlpre import Preprocessor, accelerate
from pyvlpre.families import PRESETS
from tests.reference.hf import processor_class
from tests.support.clips import decode_all, write_clip
from tests.support.helpers import ROOT, assert_same, noise_image, random_sizes, run_python
from tests.support.processors import assert_same_output, natively
from tests.support.samples import blocks

DISTINCT = {family: name for name, family in PRESETS.items()}
each_family = pytest.mark.parametrize("family", DISTINCT, ids=DISTINCT.values())


def pair(family, size, video):
    """The stock processor, and a preprocessor that should equal it."""
    name, settings, matched = (family.for_video() if video else family).stock(size, video)
    cls = processor_class(name, "torchvision") if "Image" in name else getattr(transformers, name)
    matched = dataclasses.replace(matched, like="torchvision")
    return cls(**settings), Preprocessor._of(matched, "cpu", torch.float32)


def assert_same_pixels(batch, output):
    key = next(it for it in output if "pixel_values" in it and "high_res" not in it)
    assert_same_output(batch.pixel_values, output[key], key)


@each_family
def test_images(family):
    for size in [(700, 300), *random_sizes(7, 4, 1500, 40)]:
        stock, ours = pair(family, size, video=False)
        images = [noise_image(*size, seed) for seed in (0, 1)]
        assert_same_pixels(ours.images(images), stock(images, return_tensors="pt"))


@each_family
def test_frames(family, tmp_path):
    frames = np.stack(decode_all(clip := write_clip(tmp_path / "a.mp4", size=(320, 180)))[:4])
    stock, ours = pair(family, (320, 180), video=True)
    given = [frames] if "Video" in type(stock).__name__ else list(frames)
    assert_same_pixels(ours.video(clip, indices=range(4)), stock(given, return_tensors="pt"))


@each_family
def test_its_class_is_read_from_a_checkpoint_and_accelerated(family, tmp_path):
    stock, _ = pair(family, (700, 300), video=False)
    images = [noise_image(700, 300), noise_image(90, 200)]
    expected = stock(images, return_tensors="pt")
    stock.save_pretrained(tmp_path)
    assert_same_pixels(Preprocessor.from_pretrained(tmp_path).images(images), expected)
    assert_same_output(natively(accelerate(stock), images, return_tensors="pt"), expected)


@each_family
def test_the_back_ends_agree(device, family):
    images = [noise_image(500, 130), noise_image(40, 60)]
    ours, plain = (Preprocessor._of(family, it, torch.bfloat16) for it in (device, "cpu"))
    result = ours.images(images, max_tokens=2000).pixel_values
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYVLPRE_ISA", raising=False)
        assert_same(result, plain.images(images, max_tokens=2000).pixel_values)


@pytest.mark.slow
def test_the_family_in_the_docs_takes_one_file_and_one_line(tmp_path):
    for folder in ("pyvlpre", "tests", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    file, line = blocks("docs/adding-a-family.md", "py")
    (tmp_path / "pyvlpre/families/clip.py").write_text(file)
    registry = tmp_path / "pyvlpre/families/__init__.py"
    lines = registry.read_text().splitlines(keepends=True)
    registry.write_text("".join(line if it.startswith("_REGISTRY =") else it for it in lines))
    tests = ["tests/families/test_parity.py", "tests/pipeline/test_recipe.py"]
    report = run_python("-m", "pytest", "-v", *tests, "-k", "clip", folder=tmp_path)
    assert "test_images[clip] PASSED" in report
    assert "test_estimates_equal_results[clip] PASSED" in report
