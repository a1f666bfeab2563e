import pytest
import torch
import torchvision
from PIL import Image, ImageFile
from transformers import image_utils

from pyvlpre import MediaError, count_tokens
from pyvlpre.pipeline import runner
from tests.reference.hf import processor_class
from tests.support.clips import write_clip
from tests.support.helpers import noise_image
from tests.support.models import MODELS, chat, conversation, default_class
from tests.support.processors import forbid_the_stock_decoder


def forbid_decoding(monkeypatch):
    """But for the tiny picture with which pyvlpre finds out what the loader does."""
    import torchcodec

    def guarded(decode):
        def call(*args, **options):
            result = decode(*args, **options)
            assert max(result.shape if torch.is_tensor(result) else args[0].size) < 8
            return result

        return call

    monkeypatch.setattr(ImageFile.ImageFile, "load", guarded(ImageFile.ImageFile.load))
    for owner in (image_utils, torchcodec.decoders, torchvision.io):  # by transformers' version
        if hasattr(owner, "decode_image"):
            monkeypatch.setattr(owner, "decode_image", guarded(owner.decode_image))

    def only_at_hand(media, *arguments, decode=runner.decode):
        assert all(picture.in_memory for it in media for picture in it)
        return decode(media, *arguments)

    monkeypatch.setattr(runner, "decode", only_at_hand)
    forbid_the_stock_decoder(monkeypatch)


@pytest.mark.parametrize("name", MODELS)
def test_images(name, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise_image(512, 130).save(tmp_path / "turned.jpg", exif=exif)
    noise_image(128, 128).convert("RGBA").save(tmp_path / "alpha.png")
    parts = [{"type": "image", "path": str(it)} for it in sorted(tmp_path.iterdir())]
    parts.append({"type": "image", "image": noise_image(75, 128)})
    stock = MODELS[name]()[0]
    expected = chat(stock, parts, add_generation_prompt=True)["input_ids"].shape[1]
    forbid_decoding(monkeypatch)
    assert count_tokens(stock, conversation(parts), add_generation_prompt=True) == expected


@pytest.mark.parametrize("kind", ["torchvision", "pil"])
@pytest.mark.parametrize(("in_exif", "in_xmp"), [(None, 6), (1, 6), (6, 1), (8, None)])
def test_a_jpeg_is_turned_only_if_the_loader_turns_it(kind, in_exif, in_xmp, tmp_path, monkeypatch):
    (exif := Image.Exif())[0x0112] = in_exif
    metadata = {"exif": exif} if in_exif else {}
    if in_xmp:
        metadata["xmp"] = b'<rdf:Description tiff:Orientation="%d"/>' % in_xmp
    noise_image(320, 80).save(path := tmp_path / "a.jpg", **metadata)
    stock, parts = MODELS["pixtral"]()[0], [{"type": "image", "path": str(path)}]
    stock.image_processor = processor_class("PixtralImageProcessor", kind)()
    expected = chat(stock, parts)["input_ids"].shape[1]
    forbid_decoding(monkeypatch)
    assert count_tokens(stock, conversation(parts)) == expected


@pytest.mark.parametrize("name", ["internvl", "qwen2.5", "qwen3", "llava-onevision"])
def test_video(name, tmp_path, monkeypatch):
    parts = [{"type": "video", "path": str(write_clip(tmp_path / "clip.mp4"))}]
    stock = MODELS[name]()[0]
    expected = [chat(stock, parts, fps=it)["input_ids"].shape[1] for it in (3, 7)]
    forbid_decoding(monkeypatch)
    assert [count_tokens(stock, conversation(parts), fps=it) for it in (3, 7)] == expected
    assert expected[0] < expected[1]


def test_a_pillow_class(tmp_path, monkeypatch):
    noise_image(512, 130).save(tmp_path / "wide.jpg")
    stock, parts = MODELS["pixtral"]()[0], [{"type": "image", "path": str(tmp_path / "wide.jpg")}]
    stock.image_processor = processor_class("PixtralImageProcessor", "pil")(
        size={"longest_edge": 96}
    )
    expected = chat(stock, parts)["input_ids"].shape[1]
    forbid_decoding(monkeypatch)
    assert count_tokens(stock, conversation(parts)) == expected


def test_a_count_that_depends_on_the_pixels():
    class Trimming(default_class("Pixtral")):
        def resize(self, image, *args, **options):
            return super().resize(image, *args, **options)[..., : 16 * (1 + int(image.max()) // 99)]

    stock, counts = MODELS["pixtral"]()[0], set()
    stock.image_processor = Trimming(size={"longest_edge": 96})
    for colour in ("black", "white"):
        parts = [{"type": "image", "image": Image.new("RGB", (96, 96), colour)}]
        counts.add(count := count_tokens(stock, conversation(parts)))
        assert count == chat(stock, parts)["input_ids"].shape[1]
    assert len(counts) == 2


def test_several_conversations_are_refused():
    with pytest.raises(MediaError, match="one conversation, not 2"):
        count_tokens(MODELS["gemma3"]()[0], [conversation([])] * 2)


def test_an_image_processor_alone_is_refused():
    with pytest.raises(TypeError, match="has no tokenizer"):
        count_tokens(default_class("CLIP")(), conversation([]))
