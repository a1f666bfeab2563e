"""Other code gets the stock result, whatever it does with inputs, results and the processor."""

import base64
import collections
import copy
import functools
import gc
import io
import pickle
import random
import threading
import types
import warnings

import dill
import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageFile, ImageSequence
from torch.utils.dlpack import to_dlpack

import pyvlpre
from pyvlpre import FallbackWarning, _cpu, accelerate
from pyvlpre.processors import traced
from pyvlpre.tracing import levels
from tests.integrations.transformers.test_other_code import IMAGES, changed
from tests.support.documents import tiff_of
from tests.support.helpers import default_dtype, encoded, noise, noise_image
from tests.support.models import MODELS, conversation, default_class
from tests.support.processors import assert_same_output, image_processor, natively
from tests.support.registry import outcome

CLIP, TENSORS = default_class("CLIP"), {"return_tensors": "pt"}
DRAWS = [random.random, np.random.rand, lambda: torch.rand(1).item()]


def seeded(call, *arguments, **options):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    return call(*arguments, **options), [it() for it in DRAWS]


def wrapping(preprocess):
    """CLIP's class. The function is given the stock `preprocess`, which returns only the pixels."""

    class Wrapping(CLIP):
        def preprocess(self, given, **options):
            stock = super().preprocess
            return preprocess(lambda it: stock(it, **TENSORS).pixel_values, given)

    return Wrapping()


def assert_as_stock(stock, make_input, run=natively):
    expected = seeded(stock, make_input())
    assert_same_output(seeded(run, accelerate(stock), make_input()), expected)


def quietly(*arguments):
    return outcome(*arguments)[0]


def test_flava_draws_a_new_mask_in_every_call():
    stock = transformers.FlavaImageProcessor(return_image_mask=True)
    results = [
        seeded(lambda it: [natively(it, IMAGES[0], **TENSORS) for _ in range(3)], it)
        for it in (accelerate(stock), stock)
    ]
    assert_same_output(*results)


@pytest.mark.parametrize("draw", DRAWS)
def test_no_call_that_draws_is_replayed(draw, monkeypatch):
    def resize(self, *args, stock=CLIP.resize, **options):
        return stock(self, *args, **options).flip(-1 if draw() < 0.5 else -2)

    ours = accelerate(stock := CLIP())
    ours(IMAGES[0], **TENSORS)  # before the class changes
    monkeypatch.setattr(CLIP, "resize", resize)
    results = [
        seeded(lambda it: [natively(it, IMAGES[0], **TENSORS) for _ in range(8)], it)
        for it in (ours, stock)
    ]
    assert_same_output(*results)


def test_a_call_that_draws_nothing_is_replayed(monkeypatch):
    (ours := accelerate(CLIP()))(IMAGES[0], **TENSORS)
    monkeypatch.setattr(traced, "Call", None)
    image = noise_image(*IMAGES[0].size, seed=1)
    assert_same_output(ours(image, **TENSORS), CLIP()(image, **TENSORS))


def test_a_replaced_function_and_the_default_device_are_followed(monkeypatch):
    ours = accelerate(stock := image_processor("Qwen2VL"))
    with torch.device("meta"):
        outcome(ours, IMAGES, **TENSORS)
    assert_same_output(natively(ours, IMAGES, **TENSORS), stock(IMAGES, **TENSORS))
    monkeypatch.setattr(f"{type(stock).__module__}.smart_resize", lambda *_, **__: (56, 56))
    assert_same_output(natively(ours, IMAGES, **TENSORS), stock(IMAGES, **TENSORS))


def test_one_processors_normalisation_is_not_anothers():
    odd, once_in_halves = CLIP(), accelerate(CLIP())
    odd.normalize = lambda x, *_, **__: x * 0
    with default_dtype(torch.bfloat16):
        once_in_halves(IMAGES)
    once_in_halves(IMAGES), once_in_halves(IMAGES[0])
    for stock in (CLIP(), odd, CLIP(), odd):
        assert_same_output(natively(accelerate(stock), IMAGES), stock(IMAGES))


def test_a_loop_over_a_files_pages():
    def pages(one, file):
        with Image.open(file) as image:
            return torch.cat([one(it) for it in ImageSequence.Iterator(image)])

    data = tiff_of(
        [noise_image(90, 70, 0), noise_image(90, 70, 1), noise_image(90, 70).convert("P")]
    )
    assert_as_stock(wrapping(pages), lambda: io.BytesIO(data))


@pytest.mark.parametrize(
    "make",
    [
        lambda: noise_image(90, 70),
        lambda: noise(90, 70),
        lambda: torch.from_numpy(noise(90, 70)),
        lambda: torch.from_numpy(noise(90, 70)).permute(2, 0, 1).contiguous(),
        lambda: noise(90, 70).transpose(2, 0, 1).copy(),
    ],
)
def test_an_input_that_is_changed_and_given_again(make):
    def twice(one, image):
        first = one(image)
        if isinstance(image, Image.Image):
            image.paste("red", (0, 0, 40, 40))
        else:
            image //= 2
        return torch.cat([first, one(image)])

    assert_as_stock(wrapping(twice), make)


def test_a_write_in_place_reaches_the_callers_tensor():
    class Erasing(CLIP):
        def process_image(self, *args, **options):
            (image := super().process_image(*args, **options))[:, :20] = 0
            return image

    inputs = [torch.from_numpy(noise(90, 70)).permute(2, 0, 1).contiguous() for _ in range(2)]
    assert_same_output(natively(accelerate(Erasing()), inputs[0]), Erasing()(inputs[1]))
    assert_same_output(*inputs)


def test_a_broken_file_raises_where_the_stock_code_raises():
    def skipping(one, files):
        results = []
        for file in files:
            try:
                results.append(one(Image.open(io.BytesIO(file))))
            except OSError as error:
                results.append(str(error))
        return results

    data = encoded(IMAGES[0], "JPEG")
    assert_as_stock(wrapping(skipping), lambda: [data[:2000], data])


def test_what_the_code_keeps_is_a_plain_tensor():
    kept = []
    stock = changed(lambda x: kept.append(x[..., 5:]) or x)
    natively(accelerate(stock), IMAGES[0]), stock(IMAGES[0])
    assert type(kept[0]) is torch.Tensor
    assert torch.equal(torch.from_dlpack(to_dlpack(kept[0])), kept[1])


def test_pixels_that_are_exported_by_their_address():
    stock = changed(lambda x: torch.from_dlpack(to_dlpack(x + random.randint(1, 99))))
    for _ in range(2):
        assert_as_stock(stock, lambda: IMAGES, quietly)
    with pytest.raises(FallbackWarning, match="compiled code"):
        accelerate(stock, strict=True)(IMAGES)


def test_a_class_that_names_to_dlpack_runs_only_once():
    class Inverting(CLIP):
        def preprocess(self, image, **options):
            image[...] = 255 - image
            return torch.from_dlpack(to_dlpack(super().preprocess(image, **TENSORS).pixel_values))

    assert_as_stock(Inverting(), lambda: noise(90, 70), quietly)


def test_a_tensor_keeps_its_attributes():
    def tagged(x):
        x.tag = 3
        return x if x.sum() and x.tag == 3 else None

    assert_as_stock(changed(tagged), lambda: IMAGES[0], quietly)


def test_a_module_that_is_built_in_a_call():
    def filtered(x):
        layers = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 3, padding=1), torch.nn.BatchNorm2d(3))
        assert len(list(layers.parameters())) == 4
        return layers(x.float()).detach()

    assert_as_stock(changed(filtered), lambda: IMAGES[0], quietly)


@pytest.mark.slow
def test_torch_compile_around_a_call_and_within_it():
    stock, image = image_processor("Qwen2VL"), torch.from_numpy(noise(90, 70)).permute(2, 0, 1)
    compiled = torch.compile(accelerate(stock, strict=True), backend="eager")
    assert_same_output(compiled(image, **TENSORS), stock(image, **TENSORS))
    inner = torch.compile(lambda x: (x.float() * 0.5).roll(1, -1), backend="aot_eager")
    assert_as_stock(changed(inner), lambda: IMAGES[0], quietly)


def test_random_operands_keep_a_bounded_number_of_tables():
    ours = accelerate(changed(lambda x: (x.float() * random.random() + random.random()).round()))
    for _ in range(levels._results._most // 3):
        natively(ours, IMAGES[1], size=8, do_center_crop=False)
    assert len(levels._results._entries) == levels._results._most


def itself(self):
    return self


@pytest.mark.parametrize("whole", [False, True])
def test_a_method_that_is_bound_to_the_processor(whole):
    stock = MODELS["qwen2.5"]()[0] if whole else CLIP()
    stock.itself = types.MethodType(itself, stock)
    ours = accelerate(stock)
    ours.later = types.MethodType(itself, ours)
    for it in (ours, accelerate(ours), copy.deepcopy(ours), dill.loads(dill.dumps(ours))):
        assert it.itself() is it.later() is it
        assert hasattr(it.image_processor if whole else it, "_pyvlpre_original")
    assert stock.itself() is stock


@pytest.mark.parametrize("kind", ["torchvision", "pil"])
def test_a_method_that_is_replaced_on_the_instance(kind):
    def resize(self, *args, **options):
        return 255 - type(self).resize(self, *args, **options)

    stock = image_processor("Qwen2VL", kind)
    stock.resize = types.MethodType(resize, stock)
    assert_as_stock(stock, lambda: IMAGES, quietly)


def test_a_chat_method_that_is_set_on_the_instance():
    stock = MODELS["qwen2.5"]()[0]
    stock.apply_chat_template = types.MethodType(lambda self, _: self, stock)
    for ours in (fast := accelerate(stock), accelerate(fast), copy.deepcopy(fast)):
        assert ours.apply_chat_template(conversation([])) is ours


def test_a_chat_method_that_is_wrapped_afterwards_can_be_pickled():
    ours = accelerate(MODELS["qwen2.5"]()[0])
    ours.apply_chat_template = functools.partial(ours.apply_chat_template, chat_template="Hello")
    assert pickle.loads(pickle.dumps(ours)).apply_chat_template(conversation([])) == "Hello"


class Locking(CLIP):
    def __getstate__(self):
        return {key: it for key, it in vars(self).items() if key != "lock"}


def test_a_lock_is_shared_and_pickled_as_the_class_says():
    stock = Locking()
    stock.lock = threading.Lock()
    ours = accelerate(stock)
    assert ours.lock is stock.lock
    assert_same_output(natively(pickle.loads(pickle.dumps(ours)), IMAGES), stock(IMAGES))


@pytest.mark.parametrize("form", ["path", "base64", "uri", "opened"])
def test_an_image_over_the_limit_is_refused_before_it_is_decoded(form, tmp_path, monkeypatch):
    (path := tmp_path / "a.png").write_bytes(data := encoded(Image.new("1", (300, 300))))
    text, ours = base64.b64encode(data).decode(), accelerate(CLIP())
    forms = {"path": str(path), "base64": text, "uri": f"data:image/png;base64,{text}"}
    ours(str(path))  # it finds out what the loader does
    pyvlpre.set_limits(pixels=80000)
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    monkeypatch.setattr("torchcodec.decoders.decode_image", None)
    with pytest.raises(pyvlpre.LimitError, match="300x300"):
        ours(forms.get(form) or Image.open(io.BytesIO(data)))


def test_a_processor_that_prints_itself_can_count():
    class Printing(default_class("Pixtral")):
        def preprocess(self, *args, **options):
            assert "pyvlpre" not in self.to_json_string() + repr(copy.copy(self))
            return super().preprocess(*args, **options)

    stock, messages = MODELS["pixtral"]()[0], conversation([{"type": "image", "image": IMAGES[0]}])
    expected = pyvlpre.count_tokens(stock, messages)
    stock.image_processor = Printing(**stock.image_processor.to_dict())
    assert pyvlpre.count_tokens(stock, messages) == expected


def test_a_chat_method_on_the_instance_counts_without_decoding(tmp_path):
    (path := tmp_path / "cut.jpg").write_bytes(encoded(IMAGES[0], "JPEG")[:2000])
    stock, messages = MODELS["pixtral"]()[0], conversation([{"type": "image", "path": str(path)}])
    expected = pyvlpre.count_tokens(stock, messages)
    stock.apply_chat_template = types.MethodType(type(stock).apply_chat_template, stock)
    assert pyvlpre.count_tokens(stock, messages) == expected


def test_arrays_are_native_wherever_they_are_asked_for():
    class Converting(CLIP):
        def preprocess(self, *args, **options):
            return super().preprocess(*args, **TENSORS).convert_to_tensors("np")

    for stock in (CLIP(return_tensors="np"), Converting()):
        assert_as_stock(stock, lambda: IMAGES)


def test_pixels_that_come_back_from_numpy_at_the_end_are_a_fallback():
    stock = wrapping(lambda one, image: torch.from_numpy(one(image).numpy() * 2))
    assert outcome(accelerate(stock), IMAGES[0])[1] == ["it has no plan for numpy()"]


def test_a_named_tuple_in_a_result_is_left_as_it_is():
    class Size(collections.namedtuple("Size", "width height")):
        def __new__(cls, size):
            return super().__new__(cls, *size)

    assert_as_stock(wrapping(lambda one, it: [one(it), Size(it.size)]), lambda: IMAGES[0])


@pytest.mark.parametrize(
    ("side", "count", "is_traced"), [(32, 128, False), (32, 9, True), (224, 128, True)]
)
def test_many_tiny_pictures_are_traced_only_if_they_become_large(
    side, count, is_traced, monkeypatch
):
    stock, runs, run = transformers.ViTImageProcessor(size=side), [], _cpu.run
    monkeypatch.setattr(_cpu, "run", lambda *args: runs.append(run(*args)))
    images = [noise_image(20, 20, seed) for seed in range(count)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same_output(accelerate(stock)(images, **TENSORS), stock(images, **TENSORS))
    assert bool(runs) == is_traced
    assert_same_output(natively(accelerate(stock, strict=True), images), stock(images))


def test_the_collector_is_left_as_it_was():
    ours = accelerate(transformers.ViTImageProcessor())
    with pytest.raises(ValueError, match=r"(?i)size"):
        ours(IMAGES[0], size={"sides": 3})
    natively(ours, IMAGES[0], size=11)
    assert gc.isenabled()
    gc.disable()
    try:
        natively(ours, IMAGES[0], size=12)
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.parametrize(("name", "resample"), [("Siglip", 0), ("Siglip", 2), ("LlavaNext", 3)])
def test_what_was_learnt_from_one_size_holds_for_the_next(name, resample):
    stock = getattr(transformers, f"{name}ImageProcessor")(resample=resample)
    ours = accelerate(stock, strict=True)
    for width, height in [(90, 60), (91, 60), (60, 700), (224, 100), (224, 224), (5, 6)]:
        image = noise_image(width, height)
        planes = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        for given in (image, planes, planes.contiguous(), planes[:, 1:, 1:]):
            assert_same_output(ours(given, **TENSORS), stock(given, **TENSORS))
