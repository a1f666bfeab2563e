"""Pixels of any stated shape come out square."""

import io

import pytest
import torch
from PIL import Image

from pyvlpre import LimitError, Preprocessor, read_image, set_limits
from tests.support.helpers import assert_same, encoded, noise_image

IMAGE = noise_image(60, 40)


@pytest.mark.parametrize("format", ["TIFF", "PNG", "JPEG", "BMP"])
@pytest.mark.parametrize(
    ("dpi", "size"),
    [((204, 98), (60, 83)), ((100, 150), (90, 40)), ((300, 297), (60, 40)), ((300, 1), (60, 40))],
)
def test_the_coarser_axis_is_stretched(format, dpi, size):
    data = encoded(IMAGE, format, dpi=dpi)
    expected = Image.open(io.BytesIO(data)).resize(size)
    assert_same(read_image(data), expected)
    assert_same(read_image(Image.open(io.BytesIO(data))), expected)
    assert_same(read_image(expected), expected)  # which has kept the resolutions in its info


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_fax_is_the_same_as_an_image_and_as_a_document(orientation):
    options = {"compression": "group3", "dpi": (204, 98), "tiffinfo": {274: orientation}}
    data = encoded(IMAGE.convert("1"), "TIFF", **options)
    pre = Preprocessor("qwen2-vl", dtype=torch.uint8)
    assert read_image(data).shape == ((83, 60, 3) if orientation == 1 else (60, 83, 3))
    assert read_image(data).unique().tolist() == [0, 255]
    assert_same(pre.document(data).pixel_values, pre.images(data).pixel_values)
    image = Image.open(io.BytesIO(data))
    for _ in range(2):  # the first loads it
        assert_same(read_image(image), read_image(data))


def test_a_shape_that_a_gif_or_exif_states():
    gif = bytearray(encoded(IMAGE, "GIF"))
    gif[12] = 2 * 64 - 15
    (exif := Image.Exif()).update({282: 100, 283: 200})
    for data in (gif, encoded(IMAGE, "JPEG", exif=exif)):
        assert read_image(data).shape == (40, 120, 3)


def test_the_limit_applies_to_the_stretched_size():
    set_limits(pixels=3000)
    with pytest.raises(LimitError, match="60x80"):
        read_image(encoded(IMAGE, dpi=(200, 100)))
