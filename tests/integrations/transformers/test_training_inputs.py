"""Encoded images, `dtype=`, and processors that are written with Pillow and torchvision."""

import pickle

import pytest
import torch
import transformers
from PIL import ExifTags, Image, PngImagePlugin
from torchvision import transforms as v1

import pyvlpre
from pyvlpre import MediaError, accelerate
from tests.support.helpers import assert_same, encoded, noise_image
from tests.support.models import MODELS, chat, default_class
from tests.support.processors import IMAGE_CLASSES, assert_same_output, image_processor, natively
from tests.support.registry import outcome

IMAGE = noise_image(330, 250)


def turned(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(IMAGE, format, exif=exif)


def files():
    (text := PngImagePlugin.PngInfo()).add_text("XML:com.adobe.xmp", 'tiff:Orientation="6"')
    return [
        *(encoded(IMAGE.convert(it), "JPEG") for it in ("RGB", "L", "CMYK")),
        *(encoded(IMAGE.convert(it)) for it in ("RGB", "L", "P", "RGBA")),
        *(
            turned(it, n)
            for n, it in zip((1, 6, 7, 3, 8), ("JPEG",) * 2 + ("PNG", "WEBP", "TIFF"), strict=True)
        ),
        encoded(IMAGE, "JPEG", progressive=True),
        encoded(IMAGE, pnginfo=text),
        encoded(IMAGE, transparency=(0, 0, 0)),
    ]


def by_datasets(data):
    import datasets

    return datasets.Image().decode_example({"bytes": data, "path": None})


@pytest.mark.needs("datasets")
@pytest.mark.parametrize("kind", ["torchvision", "pil"])
def test_an_encoded_image_is_the_one_that_datasets_decodes(kind, tmp_path):
    stock = image_processor("Qwen2VL", kind)
    for data in files():
        (path := tmp_path / "it").write_bytes(data)
        expected = stock([by_datasets(data)] * 3, return_tensors="pt")
        given = [data, {"bytes": data, "path": "gone.jpg"}, {"bytes": None, "path": str(path)}]
        assert_same_output(natively(accelerate(stock), given, return_tensors="pt"), expected)


@pytest.mark.needs("datasets")
@pytest.mark.parametrize("name", MODELS)
def test_a_whole_processor_takes_them(name):
    stock, data = MODELS[name]()[0], turned("JPEG", 6)
    fast = pickle.loads(pickle.dumps(accelerate(stock)))
    expected = chat(stock, [{"type": "image", "image": by_datasets(data)}])
    assert_same_output(chat(fast, [{"type": "image", "image": data}]), expected)
    text = stock.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}])
    expected = stock(images=by_datasets(data), text=[text], return_tensors="pt")
    row = {"bytes": data, "path": None}
    assert_same_output(natively(fast, images=row, text=[text], return_tensors="pt"), expected)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"no image", "image 1: cannot decode"),
        ({"bytes": encoded(IMAGE, "JPEG")[:3000], "path": "cut.jpg"}, "cut.jpg: .*truncated"),
        ({"bytes": None, "path": "gone.jpg"}, "gone.jpg"),
        ({"bytes": None, "path": None}, "image 1: the row has neither"),
        ({"bytes": None, "path": "https://me:secret@localhost/a?b"}, "^https://localhost/a: the"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(MediaError, match=message):
        accelerate(image_processor("Qwen2VL"))(images=[encoded(IMAGE), row])


@pytest.mark.parametrize(
    ("name", "kind"), [*IMAGE_CLASSES, ("CLIP", "pil"), ("Owlv2", "torchvision")]
)
def test_a_dtype_equals_a_cast(name, kind):
    is_native = (name, kind) in IMAGE_CLASSES
    stock = (
        image_processor(name, kind)
        if is_native
        else getattr(transformers, f"{name}ImageProcessor{'Pil' * (kind == 'pil')}")()
    )
    plain = outcome(accelerate(stock), [IMAGE, IMAGE], return_tensors="pt")[0]
    fast = accelerate(stock, dtype=torch.bfloat16, strict=is_native)
    expected = {key: it.bfloat16() if "pixel_values" in key else it for key, it in plain.items()}
    for _ in range(2):
        result = outcome(fast, [IMAGE, IMAGE], return_tensors="pt")[0]
        assert list(result) == list(expected)
        for key, it in expected.items():
            assert_same(result[key], it, key)


def test_a_dtype_with_arrays():
    stock = default_class("CLIP")()
    expected = stock(IMAGE, return_tensors="np").pixel_values.astype("float16")
    result = accelerate(stock, dtype=torch.float16)(IMAGE, return_tensors="np")
    assert_same(result.pixel_values, expected)
    with pytest.raises(ValueError, match="numpy has no bfloat16"):
        accelerate(stock, dtype=torch.bfloat16)(IMAGE, return_tensors="np")


@pytest.mark.needs("timm")
def test_timms_wrapper_is_native(monkeypatch):
    stock = transformers.TimmWrapperImageProcessor({"input_size": (3, 64, 64), "crop_pct": 0.9})
    fast, expected = accelerate(stock, strict=True), stock([IMAGE, IMAGE.rotate(9)])
    monkeypatch.setattr(Image.Image, "resize", None)
    assert_same_output(fast([IMAGE, IMAGE.rotate(9)]), expected)
    assert fast.to_dict() == stock.to_dict()


class Remote(transformers.BaseImageProcessor):
    def __init__(self):
        super().__init__()
        self.transform = v1.Compose([v1.Resize(40), v1.ToTensor()])

    def preprocess(self, images):
        whole = images[0].convert("RGB").resize((400, 200), Image.LANCZOS)
        tiles = [whole.crop((it, 0, it + 200, 200)) for it in (0, 200)]
        return transformers.BatchFeature(
            {"pixel_values": torch.stack([*map(self.transform, tiles)])}
        )


def test_remote_code_gets_our_resize(monkeypatch):
    expected = Remote()([IMAGE])
    monkeypatch.setattr(Image.Image, "resize", None)
    monkeypatch.setattr("pyvlpre.transforms.race.Race.next", lambda _: (True, False))
    with pytest.warns(pyvlpre.FallbackWarning, match="at most its resizing"):
        assert_same_output(accelerate(Remote())([IMAGE]), expected)
