import contextlib
import io
import logging
import pickle
import random

import PIL
import pytest
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin

from pyvlpre.media.image import resizing
from tests.support.helpers import encoded, noise, noise_image

PHOTO = noise_image(130, 90).resize((900, 610))
(EXIF := Image.Exif())[ExifTags.Base.Orientation] = 6


def described(image):
    """All that a program can tell, down to the unused byte of each pixel."""
    pixels = image.tobytes("raw", "RGBX") if image.mode == "RGB" else image.tobytes()
    return type(image), image.mode, image.size, image.info, image.readonly, pixels


def outcome(call, *arguments):
    try:
        return described(call(*arguments))
    except Exception as error:
        return type(error), str(error).partition("0x")[0]


def test_resize(switched_on):
    draw, cases = random.Random(0), []
    for mode in ["RGB", "L"] * 15:
        image = noise_image(draw.randint(260, 500), draw.randint(260, 500)).convert(mode)
        image.info["note"] = mode
        box = draw.choice([None, (3.5, 7, 200.25, 250)])
        size = draw.randint(1, 600), draw.randint(1, 600)
        cases.append((image, size, draw.randint(1, 5), box, draw.choice([None, 300.0])))
    expected = [described(image.resize(*rest)) for image, *rest in cases]
    with switched_on() as counts:
        assert [described(image.resize(*rest)) for image, *rest in cases] == expected
        PHOTO.resize(size=(300, 300)).putpixel((0, 0), (1, 2, 3))
    assert counts.reasons("resize") == [""] * 31


def test_what_is_left_to_pillows_resize(switched_on):
    images = [PHOTO.convert(it) for it in ("RGBA", "P", "CMYK", "F", "1")]
    calls = [lambda it=it: it.resize((300, 200)) for it in images]
    odd = [
        ((0, 5),),
        ((2.5, 9),),
        ("ab",),
        (None,),
        (),
        (PHOTO.size,),
        ((90, 90), 0),
        ((90, 90), 77),
    ]
    odd += [((90, 90), 3, (0, 0, 2000, 9)), ((90, 90), 3, None, 0.5), ((90, 90), 3, None, 2.0)]
    calls += [lambda it=it: PHOTO.resize(*it) for it in odd]
    calls.append(lambda: noise_image(32, 32).resize((40, 40)))
    expected = [outcome(it) for it in calls]
    with switched_on() as counts:
        assert [outcome(it) for it in calls] == expected
    assert len(counts) >= len(calls)
    assert all(counts.reasons("resize"))


def damaged():
    """Pillow raises an error at the first try, and takes the image for loaded at the second."""
    whole = encoded(PHOTO, "JPEG")
    return whole[:9000] + b"\xff\xc4\x00\x01" + whole[9004:]


def loaded(data, change=lambda it: None):
    change(image := Image.open(io.BytesIO(data)))
    image.load()
    return image


CLEAR = Image.fromarray(noise(300, 240, channels=4))
COMMON = {
    "JPEG": encoded(PHOTO, "JPEG", exif=EXIF, dpi=(96, 96)),
    "grey JPEG": encoded(PHOTO.convert("L"), "JPEG"),
    "MPO": encoded(PHOTO, "MPO", save_all=True, append_images=[PHOTO.rotate(90)]),
    "PNG": encoded(PHOTO, exif=EXIF),
    "grey PNG": encoded(PHOTO.convert("L")),
    "opaque PNG": encoded(PHOTO.convert("RGBA")),
    "clear PNG": encoded(CLEAR),
}


@pytest.mark.parametrize("name", COMMON)
def test_common_files(switched_on, name, tmp_path):
    (path := tmp_path / "file").write_bytes(COMMON[name])

    def use():
        image = Image.open(path)
        file, pixel = image.fp, image.load()[5, 7]
        first = described(image), pixel, file.closed, getattr(image, "text", None)
        image.putpixel((0, 0), pixel)
        image.seek(image.n_frames - 1 if name == "MPO" else 0)
        with image:
            return first, described(image), described(pickle.loads(pickle.dumps(image)))

    expected = use()
    with switched_on() as counts:
        assert use() == expected
    assert counts.reasons("decoder")[0] == ""


def test_drafts_and_thumbnails(switched_on):
    large = encoded(PHOTO.resize((3301, 2703)), "JPEG")
    changes = [lambda it: it.draft(None, (800, 600)), lambda it: it.thumbnail((600, 600))]
    changes.append(lambda it: it.draft("L", (1600, 1200)))
    expected = [described(loaded(large, it)) for it in changes]
    with switched_on() as counts:
        assert [described(loaded(large, it)) for it in changes] == expected
    assert [bool(it) for it in counts.reasons("decoder")] == [False, False, True]
    assert counts.reasons("resize") == [""]


@pytest.mark.parametrize("forgiving", [False, True])
def test_other_files_and_their_errors(switched_on, monkeypatch, forgiving):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", forgiving)
    jpeg, png = COMMON["JPEG"], COMMON["PNG"]
    files = [jpeg[:-9000], png[:-9000], png[:9000] + bytes(40) + png[9040:]]
    files += [encoded(PHOTO.convert("CMYK"), "JPEG"), encoded(PHOTO.convert("P"))]
    uses = [loaded, lambda it: Image.open(io.BytesIO(it)).resize((200, 200))]
    expected = [outcome(use, it) for use in uses for it in files]
    with switched_on() as counts:
        assert [outcome(use, it) for use in uses for it in files] == expected
    assert all(counts.reasons("decoder"))


def test_uninstall_leaves_no_mark(switched_on):
    def members():
        return dict(vars(Image.Image)), dict(vars(JpegImagePlugin.JpegImageFile))

    before = members()
    with switched_on() as counts:
        assert members() != before
        kept = Image.Image.resize
    assert members() == before
    kept(PHOTO, (300, 300))
    assert not counts


def test_a_pillow_that_does_not_fit(switched_on, monkeypatch, caplog):
    stock = Image.Image.resize
    for change in ((PIL, "__version__", "14.1.0"), (resizing, "agrees_with_pillow", lambda: False)):
        monkeypatch.setenv("PYVLPRE_UNFIT", "")
        with monkeypatch.context() as patch, contextlib.ExitStack() as stack:
            patch.setattr(*change)
            counts = stack.enter_context(switched_on())
            for _ in range(2):
                assert described(PHOTO.resize((300, 9))) == described(stock(PHOTO, (300, 9)))
            assert Image.Image.resize is stock
        assert all(counts.reasons("resize"))
    told = [it.message for it in caplog.records if it.levelno == logging.WARNING]
    assert len(told) == 2
    assert told[0] == "pyvlpre leaves PIL as it is: its version is 14.1.0, and not 11.2 to 13"
