"""What an image file says about its pixels."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError, features

from pyvlpre import MediaError, accelerate, read_image
from pyvlpre.integrations.internvl import load_image
from tests.support.helpers import assert_same, encoded, noise_image
from tests.support.processors import image_processor

PICTURE = noise_image(50, 37)


def grey_tiff(data, count, bits, signed=False, white_is_zero=False):
    """One row."""
    tags = {256: count, 257: 1, 258: bits, 262: int(not white_is_zero), 273: 8, 277: 1}
    tags |= {279: len(data), 339: 1 + signed}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + len(data))
    return head + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def row(values, dtype):
    return np.array([values], dtype)


@pytest.mark.parametrize(
    "data",
    [
        grey_tiff(bytes.fromhex("000333cccfff"), 4, 12),
        grey_tiff(row([0, 0x3333, 0xCCCC, 0xFFFF], "<u2").tobytes(), 4, 16),
        grey_tiff(row([0xFFFF, 0xCCCC, 0x3333, 0], "<u2").tobytes(), 4, 16, white_is_zero=True),
        grey_tiff(row([-32768, -19661, 19660, 32767], "<i2").tobytes(), 4, 16, signed=True),
        grey_tiff(row([0, 0x33333333, 0xCCCCCCCC, 0xFFFFFFFF], "<u4").tobytes(), 4, 32),
        encoded(Image.fromarray(row([0, 51, 204, 255], "i4")), "TIFF"),
        encoded(Image.fromarray(row([0, 0x3333, 0xCCCC, 0xFFFF], "u2")), "PNG"),
        b"P5 4 1 1023\n" + row([0, 205, 818, 1023], ">u2").tobytes(),
    ],
    ids=["12", "16", "inverted", "signed", "32", "bytes in 32", "png", "pgm"],
)
def test_deep_grey_runs_from_black_to_white(data):
    for source in (data, Image.open(io.BytesIO(data))):
        assert read_image(source)[0, :, 0].tolist() == [0, 51, 204, 255]


def test_integers_without_a_file():
    for values in ([0, 51, 255], [0, 0x3333, 0xFFFF]):
        assert read_image(Image.fromarray(row(values, "i4")))[0, :, 0].tolist() == [0, 51, 255]
    with pytest.raises(MediaError, match="its values have no known range"):
        read_image(Image.fromarray(row([-1000, 3000], "i4")))
    with pytest.raises(MediaError, match="its values have no known range"):
        read_image(encoded(Image.fromarray(row([0, 700_000], "i4")), "TIFF"))
    assert read_image(Image.fromarray(row([-9, 51, 270], "i4")))[0, :, 0].tolist() == [0, 51, 255]
    dark = b"P5 2 1 65535\n" + row([0, 255], ">u2").tobytes()
    assert read_image(dark)[0, :, 0].tolist() == [0, 1]


def with_chunk(name, content, late, checksum=None):
    data, crc = encoded(PICTURE), checksum or zlib.crc32(name + content)
    at = data.index(b"IEND" if late else b"IDAT") - 4
    return (
        data[:at]
        + struct.pack(">I4s", len(content), name)
        + content
        + struct.pack(">I", crc)
        + data[at:]
    )


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("name", [b"eXIf", b"iTXt"])
def test_a_png_has_one_orientation_however_it_is_given(name, late):
    exif = Image.Exif()
    exif[0x0112] = 6
    xmp = b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>'
    data = with_chunk(name, exif.tobytes()[6:] if name == b"eXIf" else xmp, late)
    (loaded := Image.open(io.BytesIO(data))).load()
    for source in (data, Image.open(io.BytesIO(data)), loaded):
        assert_same(read_image(source), PICTURE.transpose(Image.Transpose.ROTATE_270))
    assert_same(read_image(data), ImageOps.exif_transpose(loaded))


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("name", "start", "checksum"),
    [
        (b"zTXt", b"Comment\0\0", None),
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0", None),
        (b"iCCP", b"profile\0\0", None),
        (b"iCCP", b"profile\0\7", None),
        (b"tEXt", b"Title\0", 1),
    ],
)
def test_odd_metadata_does_not_hide_sound_pixels(name, start, checksum, late):
    data = with_chunk(name, start + zlib.compress(b"x" * 3_000_000), late, checksum)
    assert_same(read_image(data), PICTURE)


def test_drop_ins_follow_pillows_switch_and_its_errors(tmp_path, monkeypatch):
    (path := tmp_path / "open_ended.jpg").write_bytes(encoded(PICTURE, "JPEG")[:-2])
    ours = accelerate(stock := image_processor("GotOcr2"))
    for call in (
        lambda: load_image(path),
        lambda: ours(Image.open(path)),
        lambda: stock(Image.open(path)),
    ):
        with pytest.raises(OSError, match="truncated"):
            call()
    for source, kind in [
        (b"text", UnidentifiedImageError),
        (b"", UnidentifiedImageError),
        (tmp_path, OSError),
    ]:
        with pytest.raises(kind):
            load_image(source)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(load_image(path), load_image(Image.open(path).convert("RGB")))
    with pytest.raises(MediaError, match="truncated"):
        read_image(path)


def test_a_pillow_without_avif_is_named(monkeypatch):
    data = encoded(PICTURE, "AVIF")
    monkeypatch.setattr(Image, "ID", [it for it in Image.ID if it != "AVIF"])
    monkeypatch.delitem(features.modules, "avif")
    with pytest.raises(MediaError, match=r"reading AVIF needs Pillow 11\.3"):
        read_image(data)
