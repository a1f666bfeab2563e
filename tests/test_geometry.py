"""A marker is drawn where `to_source` says, and then looked for in the tensor."""

import dataclasses
import io
import json
import math
import pickle
import uuid

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

from pyvlpre import Preprocessor, load_batch
from pyvlpre.datasets import storage
from pyvlpre.processors.call import is_on_torch
from pyvlpre.processors.preprocessing import TracedProcessor
from pyvlpre.processors.prompts import Prompter
from tests.integrations.transformers import expected
from tests.reference.hf import processor_class
from tests.support.clips import write_clip
from tests.support.documents import LETTER, pdf_of
from tests.support.helpers import FAMILIES, encoded
from tests.support.registry import entries

QUICK = [f"{it}ImageProcessor" for it in ("CLIP", "LlavaNext", "Glm4v")]
SIZE = (931, 510)
# Their patches lie in an order of their own, so only the size is checked.
UNORDERED = ("MiniCPM", "Molmo2Image")


def canvas(size=SIZE, place=None):
    image = Image.new("RGB", size, (90, 90, 90))
    if place:
        x, y = map(round, place)
        ImageDraw.Draw(image).rectangle((x - 4, y - 4, x + 3, y + 3), "white")
    return image


def target_in(geometry, patch=1):
    """Off the middle, on the source, and in the middle of a patch."""
    x, y = geometry.from_source([geometry.source_size[0] * 0.58, geometry.source_size[1] * 0.31])
    return (x // patch + 0.5) * patch, (y // patch + 0.5) * patch


def centre_of(weights):
    rows, columns = torch.meshgrid(*(torch.arange(it) + 0.5 for it in weights.shape), indexing="ij")
    return [float((weights * it).sum() / weights.sum()) for it in (columns, rows)]


def assert_in_tiles(change, geometry, target):
    """`change` is [tiles, height, width]. A thumbnail may come first."""
    height, width = change.shape[1:]
    columns, rows = geometry.size[0] // width, geometry.size[1] // height
    assert (columns * width, rows * height) == geometry.size
    found = []
    for first in range(min(2, len(change) - columns * rows + 1)):
        tiles = change[first : first + columns * rows].unflatten(0, (rows, columns))
        whole = tiles.transpose(1, 2).reshape(geometry.size[::-1])
        found.append(centre_of(whole * (whole > whole.max() / 4)))
    scale = abs(geometry.matrix[0] + geometry.matrix[1])
    assert any(math.dist(it, target) < 1 + scale for it in found), (found, target)


def assert_in_patches(change, geometry, target, patch):
    """They lie in reading order, alone or in squares of four."""
    columns, (x, y) = geometry.size[0] // patch, (int(it // patch) for it in target)
    merged = (y // 2 * (columns // 2) + x // 2) * 4 + y % 2 * 2 + x % 2
    assert int(change.sum(1).argmax()) in (y * columns + x, merged)


def check(pixels_of, geometry, patch=None):
    """`pixels_of` takes the place of a marker in the source, or None."""
    target = target_in(geometry, patch or 1)
    change = (pixels_of(geometry.to_source(target)).float() - pixels_of(None).float()).abs()
    if patch:
        return assert_in_patches(change.flatten(0, -2), geometry, target, patch)
    change = change.sum(-1) if change.shape[-1] == 3 else change.sum(-3)
    assert_in_tiles(change.reshape(-1, *change.shape[-2:]), geometry, target)


@pytest.mark.parametrize("model", [*FAMILIES, "deepseek-vl-7b"])
@pytest.mark.parametrize("size", [SIZE, (300, 1100)])
def test_the_families(model, size):
    pre = Preprocessor(model)
    (geometry,) = pre.estimate_images(canvas(size)).geometry
    assert pre.images(canvas(size)).geometry == [geometry]
    assert (geometry.source_size, geometry.orientation) == (size, 1)
    patch = 14 if "qwen" in model else None
    check(lambda it: pre.images(canvas(size, it)).pixel_values, geometry, patch)


def test_the_grid_tells_two_by_three_from_three_by_two():
    batch = Preprocessor("internvl2").estimate_images([canvas((900, 600)), canvas((600, 900))])
    assert batch.num_tiles == [7, 7]
    assert [(it.grid, it.size) for it in batch.geometry] == [
        ((3, 2), (1344, 896)),
        ((2, 3), (896, 1344)),
    ]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("opened", [False, True])
def test_a_turned_photo(orientation, opened):
    pre, (exif := Image.Exif())[0x0112] = Preprocessor("internvl2"), orientation
    back = {6: 8, 8: 6}.get(orientation, orientation)

    def photo(place):
        (shown := canvas(place=place)).getexif()[0x0112] = back
        file = encoded(ImageOps.exif_transpose(shown), "PNG", exif=exif)
        return Image.open(io.BytesIO(file)) if opened else file

    (geometry,) = pre.images(photo(None)).geometry
    assert (geometry.source_size, geometry.orientation) == (SIZE, orientation)
    check(lambda it: pre.images(photo(it)).pixel_values, geometry)


def test_a_turned_video(tmp_path):
    pre = Preprocessor("deepseek-vl-1.3b")

    def clip(place):
        frame = np.asarray(canvas((240, 420), place).transpose(Image.Transpose.ROTATE_90))
        options = {"ticks": range(2), "size": (420, 240), "draw": lambda *_: frame, "turn": -90}
        return write_clip(tmp_path / f"{bool(place)}.mp4", **options)

    first, second = pre.video(clip(None), num_frames=2).geometry
    assert first == second == pre.estimate_video(clip(None), num_frames=1).geometry[0]
    assert (first.source_size, first.orientation) == ((240, 420), 6)
    check(lambda it: pre.video(clip(it), indices=[0]).pixel_values, first)


@pytest.mark.parametrize("dpi", [None, 50])
@pytest.mark.parametrize("model", ["internvl2", "deepseek-vl-1.3b"])
@pytest.mark.parametrize("turn", [0, 90])
def test_a_page_is_measured_in_points(model, dpi, turn):
    pre = Preprocessor(model)

    def pdf(place):
        x, y = place or (0, 0)
        x, y = (y, x) if turn else (x, 792 - y)  # a PDF's own y goes upwards
        marker = f"0 0 0 rg {x - 5:.2f} {y - 5:.2f} 10 10 re f" * bool(place)
        return pdf_of([f"{LETTER} /Rotate {turn}"], drawing=marker)

    (geometry,) = pre.document(pdf(None), dpi=dpi).geometry
    assert geometry.source_size == ((792, 612) if turn else (612, 792))
    assert pre.estimate_document(pdf(None), dpi=dpi).geometry == [geometry]
    check(lambda it: pre.document(pdf(it), dpi=dpi).pixel_values, geometry)


def traced(stock, is_video=False):
    parts = (None, stock) if is_video else (stock, None)
    model = TracedProcessor(Prompter(None, *parts, frozenset()), uuid.uuid4().hex, "torchvision")
    return Preprocessor._of(model, "cpu", torch.float32)


def patch_of(pixels):
    """The side of a patch, if the tensor's rows are patches."""
    if 3 in pixels.shape[-3:]:
        return None
    areas = (pixels.shape[-1] // it for it in (3, 6))
    return next(math.isqrt(it) for it in areas if math.isqrt(it) ** 2 == it)


def native_entries():
    left_out = (*expected.PARTLY_NATIVE, *expected.UNBUILDABLE, *expected.UNCALLABLE)
    listed = [
        it
        for it in entries()
        if it.is_default and it.is_vision_language and it.name not in left_out
    ]
    return [
        pytest.param(it, id=it.name, marks=[pytest.mark.slow] * (it.name not in QUICK))
        for it in listed
    ]


@pytest.mark.parametrize("entry", native_entries())
def test_each_traced_class(entry):
    pre = traced(stock := entry.make(), entry.is_video)

    def batch_of(place):
        image = canvas(place=place)
        return pre.video([image] * 2) if entry.is_video else pre.images(image)

    def pixels_of(place):
        image = canvas(place=place)
        inputs = [np.stack([np.asarray(image)] * 2)] if entry.is_video else [image]
        result = stock(inputs, return_tensors="pt", **entry.options)
        tensors = [result] if torch.is_tensor(result) else filter(torch.is_tensor, result.values())
        return max(tensors, key=torch.numel)

    if not is_on_torch(type(stock)):
        assert batch_of(None).geometry is None
        return
    geometry = batch_of(None).geometry[0]
    if entry.name.startswith(UNORDERED):
        assert geometry.from_source([0, 0, *SIZE]) == pytest.approx([0, 0, *geometry.size])
    else:
        check(pixels_of, geometry, patch_of(pixels_of(None)))


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it.flip(-1),
        lambda it: it.transpose(-1, -2).flip(-2),
        lambda it: torch.nn.functional.pad(it[..., 20:, 30:], (70, 0, 5, 90)),
        lambda it: torch.cat([torch.zeros_like(it), it], -1),
    ],
)
@pytest.mark.parametrize("is_before", [False, True])
def test_turns_crops_and_pads_in_other_peoples_code(change, is_before):
    class Own(processor_class("SiglipImageProcessor", "torchvision")):
        def resize(self, image, *args, **options):
            if is_before:
                return super().resize(change(image), *args, **options)
            return change(super().resize(image, *args, **options))

    pre = traced(stock := Own())
    (geometry,) = pre.estimate_images(canvas()).geometry
    check(lambda it: stock(canvas(place=it), return_tensors="pt").pixel_values, geometry)


def test_padding_that_only_evens_out_a_batch_does_not_count():
    pre = traced(processor_class("PixtralImageProcessor", "torchvision")())
    images = [canvas((320, 160)), canvas((160, 480))]
    assert [it.size for it in pre.images(images).geometry] == [(320, 160), (160, 480)]


def test_boxes_points_and_scales():
    (geometry,) = Preprocessor("deepseek-vl-1.3b").estimate_images(canvas((768, 384))).geometry
    assert geometry.to_source([0, 96, 384, 288]) == [0, 0, 768, 384]
    assert geometry.to_source([(500, 500), (0, 0)], scale=1000) == [
        pytest.approx([384, 192]),
        [0, -192],
    ]
    assert geometry.from_source((768, 384), scale=1) == [1, 0.75]
    assert geometry.to_source([]) == []
    for boxes in (np.array([[[0, 96, 10, 106]]]), torch.tensor([[[0, 96, 10, 106]]])):
        assert type(found := geometry.to_source(boxes)) is type(boxes)
        assert found.tolist() == [[[0, 0, 20, 20]]]
    for bad, cause in [([1, 2, 3], "a box has 4"), ([[1, 2], [3]], "of one shape"), (7, "a point")]:
        with pytest.raises(ValueError, match=cause):
            geometry.to_source(bad)
    with pytest.raises(ValueError, match="scale must be positive"):
        geometry.to_source([1, 2], scale=0)


def test_it_is_stored_with_a_result():
    pre, images = Preprocessor("qwen2-vl"), [canvas((90, 60))] * 2 + [canvas((60, 90))]
    batch = pre.images(images)
    assert load_batch(storage.to_bytes(batch, {})).geometry == batch.geometry
    assert pickle.loads(pickle.dumps(batch)).to(torch.float16).geometry == batch.geometry
    assert json.dumps(dataclasses.asdict(pre.estimate_images(images)))
