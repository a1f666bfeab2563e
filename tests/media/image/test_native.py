"""Our own codecs against Pillow, which must give the same pixels or the same error."""

import io
import itertools
import logging
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import pyvlpre
from examples.sample_media import scenery
from pyvlpre import MediaError, Preprocessor, read_image
from pyvlpre.media.image import native
from tests.support.helpers import assert_same, noise_image

pytestmark = pytest.mark.needs("pyvlpre._jpeg", "pyvlpre._png")


def encoded(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.fixture
def both(monkeypatch, caplog):
    """Compares the two roads on a file, and tells whether ours was taken."""
    caplog.set_level(logging.DEBUG, "pyvlpre")

    def outcome(read, data):
        try:
            return read(data).numpy()
        except MediaError as error:
            return type(error)

    def compare(data, read=read_image):
        caplog.clear()
        ours, was_ours = outcome(read, data), "our own codec" in caplog.text
        with monkeypatch.context() as patch:
            patch.setattr(native, "extension", lambda _: None)
            theirs = outcome(read, data)
        assert np.array_equal(ours, theirs)
        return was_ours

    return compare


@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
@pytest.mark.parametrize(
    "restarts", [{}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 5}], ids=str
)
def test_a_jpeg_on_several_threads(sampling, restarts, both):
    for count, size in [(2, (643, 1001)), (7, (1040, 1808)), (3, (401, 2017)), (1, (33, 17))]:
        pyvlpre.set_num_threads(count)
        image = noise_image(*size).convert("L" if sampling == "grey" else "RGB")
        options = {} if sampling == "grey" else {"subsampling": sampling}
        assert both(encoded(image, "JPEG", quality=30, **options, **restarts))


def test_jpegs_of_every_small_size(both):
    for size in itertools.product([1, 2, 3, 4, 5, 15, 16, 17], repeat=2):
        assert both(encoded(noise_image(*size), "JPEG"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo(orientation, backend, device):
    (exif := Image.Exif())[0x0112] = orientation
    data, pre = encoded(noise_image(203, 77), "JPEG", exif=exif), Preprocessor("qwen3-vl", device)
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert_same(pre.images(data).pixel_values, pre.images(upright).pixel_values)


def test_other_forms_go_to_pillow(both):
    image = noise_image(40, 30)
    for data in (
        encoded(image, "JPEG", progressive=True),
        encoded(image, "JPEG", keep_rgb=True),
        encoded(image.convert("CMYK"), "JPEG"),
        encoded(image, "PNG")[:-12] + b"\0\0\0\x40tEXtcut short",
        encoded(image.convert("P"), "PNG"),
        encoded(image.convert("LA"), "PNG"),
        encoded(image.convert("I;16"), "PNG"),
        encoded(image, "PNG", transparency=image.getpixel((0, 0))),
        encoded(image, "PNG", save_all=True, append_images=[image.rotate(9)]),
    ):
        assert not both(data)


def png_of(rows, width, colour):
    """From filtered rows, each with its filter's byte in front."""

    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    stream = zlib.compress(rows.tobytes())
    parts = [chunk(b"IDAT", stream[at : at + 50]) for at in range(0, len(stream), 50)]
    header = chunk(b"IHDR", struct.pack(">IIB", width, len(rows), 8) + bytes([colour, 0, 0, 0]))
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(parts) + chunk(b"IEND", b"")


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (2, 3), (6, 4)])
def test_every_filter_of_png(colour, channels, both):
    draw = np.random.default_rng(0)
    for width, share in itertools.product([1, 2, 6, 7, 8, 9, 24, 25, 49, 200], [1, 0.02]):
        shape = 60, 1 + width * channels
        rows = draw.integers(256, size=shape, dtype=np.uint8) * (draw.random(shape) < share)
        rows[:, 0] = draw.choice([0, 1, 2, 3, 4, 4, 4], len(rows))
        assert both(png_of(rows, width, colour))
    rows[9, 0] = 5
    assert not both(png_of(rows, width, colour))


def test_an_opaque_screenshot(both):
    assert both(encoded(noise_image(70, 50).convert("RGBA"), "PNG"))


@pytest.mark.parametrize(
    ("format", "size", "options", "count"),
    [
        ("JPEG", (70, 50), {}, 500),
        ("JPEG", (70, 50), {"restart_marker_blocks": 2}, 300),
        ("JPEG", (600, 900), {"quality": 20}, 60),
        ("JPEG", (600, 900), {"quality": 20, "restart_marker_rows": 1}, 60),
        ("PNG", (30, 20), {}, 300),
    ],
)
def test_mutated_files(format, size, options, count, both):
    draw, sound, taken = random.Random(0), encoded(scenery(*size), format, **options), []
    pyvlpre.set_limits(pixels=1 << 22)
    pyvlpre.set_num_threads(2)
    for _ in range(count):
        at, new = draw.randrange(len(sound)), draw.randbytes(draw.choice([0, 1, 1, 1, 2]))
        taken.append(both(sound[:at] + new + sound[at + draw.choice([0, 1, 1, 1, 9, 1 << 30]) :]))
    assert set(taken) == {True, False}


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("size", [(901, 1003), (2000, 1800), (3600, 3590)])
@pytest.mark.slow
def test_a_draft_is_near_the_exact_result(size, options, both):
    data = encoded(scenery(500, 400).resize(size), "JPEG", **options)
    pre = Preprocessor("internvl2")

    def levels(data, draft=True):
        pixels = pre.images([data, data], max_tiles=1, draft=draft).pixel_values
        return pixels * 255 * 0.229

    assert both(data, levels) == ("progressive" not in options)
    assert 0 < (levels(data) - levels(data, draft=False)).abs().mean() < 1.5


def test_a_draft_is_exact_unless_the_model_wants_at_most_half_the_size():
    pre, image = Preprocessor("internvl2"), noise_image(895, 1200)
    for data in (encoded(image, "JPEG"), encoded(image.resize((1000, 1000)), "PNG")):
        exact, draft = (pre.images(data, max_tiles=1, draft=it) for it in (False, True))
        assert_same(draft.pixel_values, exact.pixel_values)
