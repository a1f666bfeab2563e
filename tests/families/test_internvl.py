import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre import Preprocessor
from pyvlpre.families.base import choose_grid
from pyvlpre.integrations import internvl
from tests.reference import internvl as recipe
from tests.reference.hf import processor_class
from tests.support.clips import decode_all, write_clip
from tests.support.helpers import (
    DTYPES,
    assert_same,
    default_dtype,
    noise,
    noise_image,
    random_sizes,
)


def expected_tiles(image, max_tiles, dtype=torch.float32):
    if dtype != torch.uint8:
        return recipe.tiles(image, most=max_tiles).to(dtype)
    return torch.from_numpy(np.stack(recipe.crops(image, most=max_tiles))).permute(0, 3, 1, 2)


def check(backend, device, sizes, max_tiles, dtype=torch.float32):
    images = [noise_image(*size) for size in sizes]
    batch = Preprocessor("internvl2", device, dtype).images(images, max_tiles=max_tiles)
    expected = [expected_tiles(image, max_tiles, dtype) for image in images]
    assert batch.backend == backend.name
    assert batch.num_tiles == [len(it) for it in expected]
    assert batch.num_tokens == 256 * len(batch.pixel_values)
    assert_same(batch.pixel_values, torch.cat(expected), sizes)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ragged_batch_equals_the_recipe(backend, device, threads, dtype):
    seed = 10 * threads + DTYPES.index(dtype)
    max_tiles = [1, 2, 4, 6, 12][seed % 9 % 5]
    check(
        backend, device, random_sizes(seed, 2, 1500, 100) + random_sizes(seed, 2), max_tiles, dtype
    )


@pytest.mark.parametrize(
    ("size", "max_tiles"),
    [((1, 1), 12), ((6000, 20), 12), ((3, 2000), 6), ((448, 448), 12), ((896, 448), 40)],
)
def test_awkward_sizes(backend, device, size, max_tiles):
    check(backend, device, [size], max_tiles)


def test_twelve_megapixels(backend, device, threads):
    check(backend, device, [(3000, 4000) if threads == 2 else (4000, 3000)], 12)


def test_grid_equals_transformers():
    from transformers.models.got_ocr2.image_processing_got_ocr2 import get_optimal_tiled_canvas

    ties = [(n * c, n * r) for n in (100, 317, 448, 700) for c in (1, 2, 3) for r in (1, 2, 3)]
    for width, height in ties + random_sizes(0, 300, 6000):
        for least, most in ((1, 1), (1, 6), (1, 12), (3, 12), (1, 40)):
            expected = get_optimal_tiled_canvas((height, width), (448, 448), least, most)
            assert choose_grid((width, height), (448, 448), least, most) == expected
            assert recipe.grid(width, height, 448, least, most) == expected


def test_like_torchvision_equals_transformers(backend, device):
    images = [noise_image(*size) for size in random_sizes(1, 3, 1500, 50)]
    processor = processor_class("GotOcr2ImageProcessor", "torchvision")(
        size={"height": 448, "width": 448}, image_mean=recipe.MEAN, image_std=recipe.STD
    )
    expected = processor(images, crop_to_patches=True, max_patches=6, return_tensors="pt")
    ours = Preprocessor("internvl2", device, like="torchvision")
    assert_same(ours.images(images, max_tiles=6).pixel_values, expected["pixel_values"])


def test_batch_fields():
    preprocessor = pickle.loads(pickle.dumps(Preprocessor("internvl2")))
    batch = preprocessor.images([noise(900, 450), noise(64, 64)])
    assert (batch.num_tiles, batch.num_tokens) == ([3, 1], 1024)
    assert batch.frame_indices is batch.timestamps is None
    assert batch.model_inputs.keys() == {"pixel_values", "num_patches_list"}
    assert batch.model_inputs["pixel_values"] is batch.pixel_values
    assert batch.model_inputs["num_patches_list"] == [3, 1]
    assert [it.tolist() for it in batch.split(torch.arange(4))] == [[0, 1, 2], [3]]
    with pytest.raises(ValueError, match="features has 5 rows, but the batch has 4 tiles"):
        batch.split(torch.arange(5))


def test_out_receives_the_tiles(backend, device):
    image = noise_image(900, 450)
    # One element in, so that no row is aligned.
    out = torch.zeros(1 + 5 * 3 * 448 * 448, device=backend.device)[1:].view(5, 3, 448, 448)
    batch = Preprocessor("internvl2", device).images(image, out=out)
    assert batch.pixel_values.data_ptr() == out.data_ptr()
    assert_same(batch.pixel_values, recipe.tiles(image))
    assert not out[3:].any()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (torch.empty(2, 3, 448, 448), r"must have the shape \(3, 3, 448, 448\)"),
        (torch.empty(3, 3, 448, 448, dtype=torch.float16), "must be torch.float32 on cpu"),
        (torch.empty(3, 3, 448, 448, device="meta"), "must be torch.float32 on cpu"),
        (torch.empty(3, 3, 448, 448).transpose(2, 3), "must be contiguous"),
    ],
)
def test_unfit_out_is_refused(out, message):
    with pytest.raises(ValueError, match=message):
        Preprocessor("internvl2").images(noise(900, 450), out=out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "llava"}, "model must be one of 'internvl"),
        ({"dtype": torch.float64}, "dtype must be one of"),
        ({"like": "opencv"}, "like must be one of"),
        ({"device": "meta"}, "device must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        Preprocessor(**{"model": "internvl2", **options})


@pytest.mark.needs("av")
def test_video_equals_the_recipe_on_decoded_frames(backend, device, tmp_path):
    path = write_clip(tmp_path / "clip.mp4", size=(360, 640))
    batch = Preprocessor("internvl2", device).video(path, num_frames=3, max_tiles=4, decoder="pyav")
    frames = decode_all(path)
    assert batch.frame_indices == recipe.sample(40, 25, 3)
    assert batch.timestamps == [index / 25 for index in batch.frame_indices]
    assert (batch.backend, batch.decoder) == (backend.name, "pyav")
    expected = [recipe.tiles(Image.fromarray(frames[i]), most=4) for i in batch.frame_indices]
    assert_same(batch.pixel_values, torch.cat(expected))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "I;16"])
def test_load_image_keeps_the_cards_quirks(tmp_path, mode):
    rgba = Image.fromarray(noise(300, 140, channels=4))
    image = rgba.convert("L").convert(mode) if mode == "I;16" else rgba.convert(mode)
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(path := tmp_path / "image.png", exif=exif)
    assert_same(internvl.load_image(path), recipe.load_image(path))
    assert_same(internvl.load_image(path, input_size=98, max_num=3), recipe.load_image(path, 98, 3))


@pytest.mark.parametrize(
    ("options", "clip"),
    [
        ({}, {}),
        ({"bound": (0.3, 1.1), "num_segments": 5, "max_num": 6, "input_size": 56}, {}),
        ({"num_segments": 50, "input_size": 28}, {"matrix": "ITU709"}),
        *(
            ({"num_segments": 2}, {"prepare": lambda _, it, a=angle: it.set_display_rotation(a)})
            for angle in (90, 180, 270)
        ),
    ],
)
def test_load_video_equals_the_card_with_decord(tmp_path, options, clip):
    path = write_clip(tmp_path / "clip.mp4", size=(160, 96), **clip)
    names = {"input_size": "side", "max_num": "most", "num_segments": "count", "bound": "bound"}
    expected, counts = recipe.load_video(path, **{names[key]: it for key, it in options.items()})
    pixel_values, num_patches_list = internvl.load_video(str(path), **options)
    assert num_patches_list == counts
    assert_same(pixel_values, expected)


def test_load_image_follows_torchs_default_dtype(tmp_path):
    noise_image(200, 130).save(path := tmp_path / "a.png")
    with default_dtype(torch.bfloat16):
        assert_same(internvl.load_image(path, 56), recipe.load_image(path, 56))
