import io
import sys

import pillow_heif
import pytest
from PIL import Image, ImageFile, ImageOps

from pyvlpre import MediaError, probe, read_image
from tests.media import field
from tests.support.helpers import assert_same, encoded, noise_image


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        *(("JPEG", "RGB", {"progressive": True}), ("JPEG", "L", {}), ("MPO", "RGB", {})),
        *(("PNG", "1", {}), ("PNG", "P", {}), ("GIF", "P", {}), ("BMP", "RGB", {})),
        *(("TIFF", "RGB", {"compression": "tiff_lzw"}), ("TIFF", "1", {"compression": "group4"})),
        *(("TIFF", "CMYK", {}), ("WEBP", "RGB", {}), ("AVIF", "RGB", {}), ("JPEG2000", "RGB", {})),
        *(("PPM", "RGB", {}), ("TGA", "RGB", {}), ("PCX", "RGB", {}), ("QOI", "RGB", {})),
    ],
)
def test_image_formats(tmp_path, format, mode, options):
    noise_image(50, 37).convert(mode).save(path := tmp_path / "image", format, **options)
    with Image.open(path) as image:
        assert_same(read_image(path), image.convert("RGB"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_orientations_of_images(tmp_path, format, tag):
    exif = Image.Exif()
    exif[0x0112] = tag
    noise_image(50, 38).save(path := tmp_path / "image", format, exif=exif)
    with Image.open(path) as image:
        expected = ImageOps.exif_transpose(image)
    assert expected.size == ((50, 38) if tag < 5 else (38, 50))
    assert_same(read_image(path), expected)


def test_heic(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(field.card(7)).transpose(Image.Transpose.ROTATE_90)
    pillow_heif.from_pillow(stored).save(path := tmp_path / "a.heic", exif=exif.tobytes())
    assert field.read_card(read_image(path).numpy())[:2] == (7, "upright")
    with pytest.raises(MediaError, match="still image"):
        probe(path)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(MediaError, match="needs the package pillow-heif"):
        read_image(path)


def test_a_raw_photos_preview_is_not_taken_for_it():
    with pytest.raises(MediaError, match="raw file"):
        read_image(encoded(noise_image(16, 12), "TIFF", tiffinfo={50706: b"\1\4\0\0"}))
    with pytest.raises(MediaError, match="floating-point values have no fixed range"):
        read_image(encoded(Image.new("F", (16, 12), 0.5), "TIFF"))


@pytest.mark.parametrize("format", ["JPEG", "JPEG2000", "PNG", "GIF", "BMP", "PPM", "TGA", "TIFF"])
def test_another_librarys_switch_does_not_hide_a_cut(monkeypatch, format):
    data = encoded(noise_image(90, 90), format)
    expected = read_image(data)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(read_image(data), expected)
    with pytest.raises(MediaError, match="truncated"):
        read_image(data[: len(data) // 2])


@pytest.mark.parametrize(("format", "at"), [("PNG", 50), ("JPEG", 2000), ("GIF", 2000)])
def test_another_librarys_switch_does_not_hide_corruption(monkeypatch, format, at):
    data = bytearray(encoded(noise_image(90, 90), format))
    data[at : at + 40] = b"\xff\xd8" * 20
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert Image.open(io.BytesIO(data)).load()
    with pytest.raises(MediaError, match="damaged"):
        read_image(bytes(data))
