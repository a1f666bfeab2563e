import copy
import io
import pickle
import random

import pytest
import torch
import transformers
from PIL import Image

from pyvlpre.switch.differences import difference
from tests.integrations.transformers.test_registry import batch
from tests.support import models
from tests.support.clips import write_clip
from tests.support.helpers import encoded, noise_image
from tests.support.processors import IMAGE_CLASSES, image_processor, video_processor
from tests.support.registry import entries
from tests.switch.test_pillow import damaged

IMAGES = [noise_image(331, 210), noise_image(150, 470)]


def outcome(call):
    random.seed(0)
    try:
        return call()
    except Exception as error:
        return type(error).__name__, str(error)


@pytest.fixture
def reasons(switched_on):
    def compare(call, kind="processors"):
        expected = outcome(call)
        with switched_on() as counts:
            assert not difference(outcome(call), expected)
        return counts.reasons(kind)

    return compare


@pytest.mark.parametrize(("name", "kind"), IMAGE_CLASSES)
def test_a_processor_that_was_made_before(reasons, name, kind):
    processor = image_processor(name, kind)
    cls, saved = type(processor), processor.to_json_string()
    assert reasons(lambda: processor(IMAGES, return_tensors="pt")) == [""]
    assert reasons(lambda: processor.preprocess(images=IMAGES, return_tensors="pt")) == [""]
    assert (type(processor), processor.to_json_string()) == (cls, saved)


@pytest.mark.slow
def test_every_class(switched_on):
    native = 0
    for entry in (it for it in entries() if it.name != "TimmWrapperImageProcessor"):
        stock, inputs = entry.make(), batch(entry, [(331, 210), (150, 470)])

        def call(stock=stock, inputs=inputs, options=entry.options):
            return stock(inputs, **{"return_tensors": "pt", **options})

        expected = outcome(call)
        with switched_on() as counts:
            assert not difference(outcome(call), expected), entry.name
        native += counts.reasons("processors") == [""]
    assert native > 120


def test_a_whole_processor_keeps_its_exact_types(switched_on, tmp_path):
    """SGLang chooses its own path by them."""
    models.MODELS["qwen3"]()[0].save_pretrained(tmp_path)
    IMAGES[0].save(photo := str(tmp_path / "a.jpg"))
    parts = [{"type": "image", "path": photo}]
    parts.append({"type": "video", "path": str(write_clip(tmp_path / "a.mp4"))})
    stock = transformers.AutoProcessor.from_pretrained(tmp_path)
    expected = models.chat(stock, parts)
    with switched_on() as counts:
        processor = transformers.AutoProcessor.from_pretrained(tmp_path)
        for it in (processor, copy.deepcopy(processor), pickle.loads(pickle.dumps(processor))):
            assert type(it) is transformers.Qwen3VLProcessor
            assert type(it.image_processor) is type(stock.image_processor)
            assert type(it.video_processor) is transformers.Qwen3VLVideoProcessor
            assert not difference(models.chat(it, parts), expected)
    assert counts.reasons("processors") == [""] * 6


def test_settings_and_methods_that_change_between_calls(switched_on, monkeypatch):
    def calls():
        processor = image_processor("Qwen2VL")
        base = next(it for it in type(processor).__mro__ if "process_image" in vars(it))
        yield processor(IMAGES, return_tensors="pt")
        processor.image_mean = (0.1, 0.2, 0.3)
        yield processor(IMAGES, return_tensors="pt")
        with monkeypatch.context() as patch:
            stock = base.process_image
            patch.setattr(base, "process_image", lambda *it, **more: 255 - stock(*it, **more))
            yield processor(IMAGES, return_tensors="pt")

    expected = list(calls())
    with switched_on():
        assert not difference(list(calls()), expected)


def test_a_subclass_of_the_programs_own(reasons):
    class Own(type(image_processor("Qwen2VL"))):
        def preprocess(self, images, **options):
            result = super().preprocess([it.rotate(180) for it in images], **options)
            return result.pixel_values * 2

    assert reasons(lambda: Own().preprocess(IMAGES, return_tensors="pt")) == [""]
    assert reasons(lambda: Own()(IMAGES, return_tensors="pt")) == [""]


def test_what_is_left_to_transformers(reasons, tmp_path):
    processor = image_processor("Qwen2VL")
    (cut := tmp_path / "cut.jpg").write_bytes(encoded(IMAGES[0], "JPEG")[:300])
    calls = {
        "another device": lambda: (
            processor(IMAGES, device="meta", return_tensors="pt").keys() == ()
        ),
        "small": lambda: processor(noise_image(32, 32)),
        "no pictures": lambda: processor(encoded(IMAGES[0])),
        "gradients": lambda: processor(torch.ones(3, 200, 200, requires_grad=True)),
        "raised|cannot": lambda: video_processor("Qwen3VL")(str(cut)),
        "raised": lambda: processor(str(cut)),
    }
    for cause, call in calls.items():
        (reason,) = reasons(call)
        assert any(it in reason for it in cause.split("|")), (cause, reason)


@pytest.mark.parametrize("kind", ["torchvision", "pil"])
def test_damage_that_pillow_reports_only_once(reasons, kind):
    processor = image_processor("Qwen2VL", kind)

    def call():
        images = [Image.open(io.BytesIO(it)) for it in (encoded(IMAGES[0], "JPEG"), damaged())]
        return processor(images, return_tensors="pt")

    assert outcome(call)[0] == "OSError"
    assert not reasons(call)
