import base64
import gc
import io
import os

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import pyvlpre
from pyvlpre import MediaError, Preprocessor, read_image
from pyvlpre.media.image import internals
from pyvlpre.media.image.pictures import open_image
from tests.support.helpers import assert_same, encoded, noise, noise_image, random_sizes

PIXELS = noise(40, 30)
PNG = encoded(Image.fromarray(PIXELS))


def test_every_kind_of_source(tmp_path):
    (path := tmp_path / "image.png").write_bytes(PNG)
    reader, writer = os.pipe()
    os.write(writer, PNG)
    os.close(writer)
    with path.open("rb") as file, os.fdopen(reader, "rb") as pipe:
        file.read(5)
        tensor = torch.from_numpy(PIXELS)
        uri = "data:image/png;base64," + base64.b64encode(PNG).decode()
        encodings = [PNG, bytearray(PNG), memoryview(PNG), io.BytesIO(PNG), uri, uri.rstrip("=")]
        decoded = [
            Image.open(io.BytesIO(PNG)),
            PIXELS,
            tensor,
            tensor.permute(2, 0, 1).contiguous(),
        ]
        for source in [path, str(path), file, pipe, *encodings, *decoded]:
            assert_same(read_image(source), PIXELS, type(source))
        assert file.tell() == 5


def test_files_decode_in_order(threads):
    files = [encoded(noise_image(*size), "JPEG") for size in random_sizes(2, 20, 600)]
    lazy = Image.open(io.BytesIO(files[0]))
    sources = [*files, lazy, PIXELS, lazy]
    preprocessor = Preprocessor("internvl2", dtype=torch.uint8)
    batch = preprocessor.images(iter(sources), max_tiles=2)
    arrays = [np.asarray(Image.open(io.BytesIO(it))) for it in files]
    expected = preprocessor.images([*arrays, arrays[0], PIXELS, arrays[0]], max_tiles=2)
    assert_same(batch.pixel_values, expected.pixel_values)


def test_a_leading_axis_is_a_batch():
    frames = torch.from_numpy(np.stack([noise(40, 30, seed) for seed in range(3)]))
    preprocessor = Preprocessor("internvl2")
    expected = preprocessor.images(list(frames), max_tiles=1).pixel_values
    for stack in (frames, frames.numpy(), frames.permute(0, 3, 1, 2)):
        assert_same(preprocessor.images(stack, max_tiles=1).pixel_values, expected)


def test_pillows_own_buffer_is_read_and_kept_alive():
    image = Image.new("RGB", (700, 500), (1, 2, 3))
    memory = open_image(image).load().planes[0].memory
    image.putpixel((0, 0), (7, 8, 9))
    del image
    gc.collect()
    Image.new("RGB", (700, 500), "white")
    assert (bytes(memory[:3]), bytes(memory[-4:-1])) == (b"\7\10\11", b"\1\2\3")


@pytest.mark.parametrize(("mode", "size"), [("RGB", (2600, 2000)), ("L", (5000, 3500))])
def test_an_image_in_several_blocks_is_read_where_it_lies(mode, size, monkeypatch):
    image = noise_image(400, 300).convert(mode).resize(size, Image.Resampling.NEAREST)
    assert not internals.block_of(image)
    expected, box = image.convert("RGB"), (7, 900, 2500, size[1] - 3)
    with monkeypatch.context() as patch:
        patch.delattr(internals, "_copied")
        assert_same(read_image(image), expected)
        assert_same(
            pyvlpre.resize(image, (300, 200), box=box), expected.resize((300, 200), box=box)
        )
    for orientation in (2, 3, 6):
        image.getexif()[0x0112] = orientation
        assert_same(read_image(image), ImageOps.exif_transpose(image).convert("RGB"))


def test_an_image_over_borrowed_memory():
    grey = noise(50, 20, channels=1)[..., 0]
    assert_same(read_image(Image.fromarray(grey)), np.dstack([grey] * 3))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(noise_image(50, 37), format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert expected.size == ((37, 50) if orientation > 4 else (50, 37))
    for source in (data, Image.open(io.BytesIO(data)), expected):
        assert_same(read_image(source), expected)
    assert_same(pyvlpre.resize(data, (20, 20)), expected.resize((20, 20)))


def test_transparency_goes_on_white():
    level, alpha = np.mgrid[:256, :256].astype(np.uint8)
    rgba = np.dstack([level, level, level, alpha])
    white = Image.new("RGBA", (256, 256), "white")
    expected = Image.alpha_composite(white, Image.fromarray(rgba)).convert("RGB")
    grey = Image.fromarray(rgba[..., 2:].copy())
    for source in (rgba, Image.fromarray(rgba), encoded(Image.fromarray(rgba)), encoded(grey)):
        assert_same(read_image(source), expected)


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK", "YCbCr", "RGBX", "HSV"])
def test_other_modes_convert_as_in_pillow(mode):
    image = Image.fromarray(PIXELS).convert(mode)
    assert_same(read_image(image), image.convert("RGB"))


def test_a_shape_that_reads_both_ways_needs_a_layout():
    tensor = torch.from_numpy(noise(64, 3))
    with pytest.raises(MediaError, match="reads both ways; pass layout="):
        read_image(tensor)
    assert_same(read_image(tensor, layout="HWC"), tensor)
    assert_same(read_image(tensor, layout="CHW"), tensor.permute(1, 2, 0))
    assert_same(read_image(tensor.numpy()), tensor)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", r"image 1 \(0 bytes\): there is no data"),
        (b"plain text", "image 1 .*: not an image in a known format"),
        (PNG[:2000], "image 1 .*: cannot decode the image: .*truncated"),
        ("data:image/png;base64,A", "image 1 .*: bad base64"),
        ("missing.png", "missing.png: no such file"),
        ("https://example.com/a.png", "URLs are not fetched"),
        ("a\0b", "null byte"),
        (".", "this is a folder"),
        (os.devnull, "not a regular file"),
        (np.zeros((0, 4, 3), np.uint8), "image 1: the image is empty"),
        (Image.new("RGB", (0, 3)), "image 1: the image is empty"),
        (np.zeros((4, 4, 3), np.float32), "image 1: pixels must be uint8, not float32"),
        (np.zeros((3, 8, 8), np.uint8), r"the shape \(3, 8, 8\) is not HWC"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_bad_images_are_named(threads, source, message):
    with pytest.raises(MediaError, match=message):
        Preprocessor("internvl2").images([PNG, source, bytes(PNG)], max_tiles=1)


def test_other_mistakes(tmp_path):
    (empty := tmp_path / "empty.jpg").touch()
    with pytest.raises(MediaError, match=r"empty\.jpg: the file is empty"):
        read_image(empty)
    with pytest.raises(FileNotFoundError):
        read_image(tmp_path / "missing.jpg")
    with empty.open() as text, pytest.raises(TypeError, match="binary mode"):
        read_image(text)
    with pytest.raises(TypeError, match=r"image 0 must be a path, .* not int"):
        Preprocessor("internvl2").images(3)
    with pytest.raises(ValueError, match="there are no images"):
        Preprocessor("internvl2").images([])
    with pytest.raises(ValueError, match="max_tiles must be at least 1"):
        Preprocessor("internvl2").images(PIXELS, max_tiles=0)
