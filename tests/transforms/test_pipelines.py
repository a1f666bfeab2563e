"""The pipelines that people use, and the options of `accelerate`."""

import copy
import functools
import io
import logging
import pickle
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2

import pyvlpre
from pyvlpre.transforms.race import Race
from tests.support.helpers import assert_same, default_dtype, encoded, noise, noise_image
from tests.support.transforms import MEAN, STD, assert_alike, check, seed_all

BICUBIC = v1.InterpolationMode.BICUBIC
TAIL = [v1.ToTensor(), v1.Normalize(MEAN, STD)]
V2_TAIL = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
IMAGE = noise_image(301, 203)
TENSOR = torch.from_numpy(noise(301, 203)).permute(2, 0, 1)


def to_rgb(image):
    return image.convert("RGB")


def on_a_square(image, colour):
    side = max(image.size)
    ground = Image.new(image.mode, (side, side), colour)
    ground.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return ground


class SquarePad(torch.nn.Module):
    def __init__(self, fill):
        super().__init__()
        self.fill = fill

    def forward(self, image):
        width, height = image.size
        return F.pad(image, [0, 0, max(height - width, 0), max(width - height, 0)], self.fill)


CLIP = v1.Compose([v1.Resize(96, BICUBIC), v1.CenterCrop(96), to_rgb, *TAIL])
OF_IMAGES = {
    "CLIP": CLIP,
    "InternVL": [
        lambda it: it.convert("RGB") if it.mode != "RGB" else it,
        v1.Resize((64, 64)),
        *TAIL,
    ],
    "LLaVA": [v1.Lambda(lambda it: on_a_square(it, (122, 116, 104))), v1.Resize(56), *TAIL],
    "ImageNet": [v1.RandomResizedCrop(64), v1.RandomHorizontalFlip(), *TAIL],
    "CIFAR": [v1.RandomCrop(200, padding=9, fill=(1, 2, 3)), v1.RandomVerticalFlip(), *TAIL],
    "a flip first": [v1.RandomHorizontalFlip(1), v1.Resize(50), v1.PILToTensor()],
    "a module": [SquarePad(7), v1.Resize(40), v1.PILToTensor(), v1.ConvertImageDtype(torch.half)],
    "a partial": [functools.partial(F.pad, padding=3), F.to_tensor, lambda it: 2 * it - 1],
    "a box": [lambda it: ImageOps.fit(it, (50, 70)), v1.CenterCrop(80), *TAIL],
    "all in a lambda": [lambda it: F.normalize(F.to_tensor(F.resize(it, [40])), MEAN, STD)],
    "ten crops": [v1.TenCrop(40), lambda crops: torch.stack([v1.ToTensor()(it) for it in crops])],
    "choices": [v1.RandomApply([v1.Pad(2)]), v1.RandomChoice([v1.Resize(30), v1.Pad(1)]), *TAIL],
    "an image": [v1.Resize(77), v1.RandomCrop(50)],
    "v2 late": [v2.RandomResizedCrop(64), v2.Pad(3, 9), v2.RGB(), v2.ToImage(), *V2_TAIL],
    "v2 early": [v2.ToImage(), v2.Resize(60), v2.CenterCrop(70), *V2_TAIL, v2.ToPureTensor()],
    "v2's lambda": [v2.ToImage(), v2.Lambda(lambda it: torch.cat([it / 2, it.float()], 1))],
    "a fill by class": [v2.Pad(3, {Image.Image: 5, "others": 9})] * 2,
}
OF_TENSORS = {
    "v1": [v1.RandomCrop(99, 4), v1.RandomHorizontalFlip(), v1.ConvertImageDtype(torch.float)],
    "v2": [v2.RandomResizedCrop(64), v2.RandomVerticalFlip(), *V2_TAIL],
    "a crop first": [v2.CenterCrop(120), v2.Resize(50, BICUBIC), v2.ToImage(), *V2_TAIL],
    "a lambda": [lambda it: v2.functional.resize(it, [40]).flip(-1) / 255],
    "modules": torch.nn.Sequential(v2.Resize(33), torch.nn.Identity(), *V2_TAIL),
}


def composed(steps):
    return v1.Compose(steps) if isinstance(steps, list) else steps


@pytest.mark.parametrize("name", OF_IMAGES)
def test_a_pipeline_on_images(name, device, emulated):
    stock = composed(OF_IMAGES[name])
    if emulated:  # whose tensors have a class of their own
        stock = v1.Compose([stock, v2.ToPureTensor()])
    for seed in range(3):
        check(stock, IMAGE, seed=seed, device=device)


@pytest.mark.parametrize("name", OF_TENSORS)
@pytest.mark.parametrize("form", ["planar", "interleaved", "an Image", "a Video"])
def test_a_pipeline_on_tensors(name, form):
    forms = {
        "planar": TENSOR.contiguous(),
        "interleaved": TENSOR,
        "an Image": tv_tensors.Image(TENSOR.contiguous()),
        "a Video": tv_tensors.Video(torch.stack([TENSOR, 255 - TENSOR])),
    }
    for seed in range(3):
        check(composed(OF_TENSORS[name]), forms[form], seed=seed)


@pytest.mark.parametrize(
    "name", ["CLIP", "LLaVA", "ImageNet", "CIFAR", "a flip first", "v2 late", "v2 early"]
)
def test_it_takes_one_pass(name, monkeypatch):
    passes, run = [], pyvlpre._cpu.run
    monkeypatch.setattr(pyvlpre._cpu, "run", lambda *it: passes.append(run(*it)))
    pyvlpre.accelerate(composed(OF_IMAGES[name]))(IMAGE)
    assert len(passes) == 1


@pytest.mark.needs("timm", "open_clip")
@pytest.mark.parametrize("mode", ["RGB", "L", "P"])
def test_timm_and_open_clip(mode):
    from open_clip import image_transform
    from timm.data import create_transform

    image = IMAGE.convert(mode)
    native = [
        *(create_transform(64, crop_mode=it) for it in ("center", "squash", "border")),
        create_transform(64, is_training=True, color_jitter=None, interpolation="random"),
        create_transform(64, use_prefetcher=False, normalize=False),
    ] * (mode == "RGB")
    native += [
        image_transform(64, False, resize_mode=it) for it in ("shortest", "longest", "squash")
    ]
    for seed, stock in enumerate([*native, image_transform(64, True)]):
        check(stock, image, seed=seed, native=mode != "P")
    augmenting = create_transform(64, is_training=True, auto_augment="rand-m9", re_prob=0.5)
    for seed in range(6):
        assert "RandAugment" in check(augmenting, IMAGE, seed=seed, native=False)


def test_what_follows_another_step_is_traced_again(monkeypatch):
    stock = v1.Compose([v1.Resize(80), v1.ColorJitter(0.4), v1.Resize(40), *TAIL])
    assert "no plan for ColorJitter" in check(stock, IMAGE, native=False)
    with pytest.raises(pyvlpre.FallbackWarning, match="ColorJitter"):
        pyvlpre.accelerate(stock, strict=True)(IMAGE)
    monkeypatch.setattr(Image.Image, "resize", None)
    monkeypatch.setattr(torch, "from_numpy", None)
    with pytest.warns(pyvlpre.FallbackWarning) as caught:
        pyvlpre.accelerate(stock)(IMAGE)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("image", [IMAGE, tv_tensors.Image(TENSOR.contiguous())])
def test_boxes_and_masks(image):
    sample = {
        "image": image,
        "mask": tv_tensors.Mask(TENSOR[0] // 64),
        "boxes": tv_tensors.BoundingBoxes(
            [[9, 20, 200, 90]], format="XYXY", canvas_size=(203, 301)
        ),
        "labels": torch.tensor([3]),
        "name": "a cat",
    }
    steps = [
        v2.RandomZoomOut({tv_tensors.Image: (1, 2, 3), "others": 0}, (1, 1.5), p=1),
        v2.RandomResizedCrop(64),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(
            {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, True
        ),
        v2.Normalize(MEAN, STD),
    ]
    for seed in range(3):
        check(v2.Compose(steps), sample, seed=seed)
        check(v2.Compose(steps), *list(sample.values())[:3], seed=seed)
    result = pyvlpre.accelerate(v2.Compose(steps), dtype=torch.bfloat16)(sample)
    assert [result[it].dtype for it in ("image", "mask")] == [torch.bfloat16, torch.int64]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_file_is_decoded_by_our_codecs_and_stays_loaded(format, mode, tmp_path, caplog):
    IMAGE.convert(mode).save(path := tmp_path / "it", format)
    with Image.open(path) as theirs, Image.open(path) as ours, caplog.at_level(logging.DEBUG):
        file = ours.fp
        assert_same(pyvlpre.accelerate(CLIP, strict=True)(ours), CLIP(theirs))
        assert file.closed
    assert "decoded by our own codec" in caplog.text
    for image in (ours, theirs):
        image.load()[0, 0] = 9
    assert_alike(ours, theirs)
    assert vars(ours).keys() >= {it for it in vars(theirs) if "__" not in it}
    assert getattr(ours, "text", None) == getattr(theirs, "text", None)


def test_a_file_that_is_drafted_or_broken():
    data, fast = encoded(IMAGE, "JPEG"), pyvlpre.accelerate(CLIP, strict=True)
    drafted = [Image.open(io.BytesIO(data)) for _ in range(2)]
    for it in drafted:
        it.draft("RGB", (120, 100))
    assert_same(fast(drafted[0]), CLIP(drafted[1]))
    for whole in (data, encoded(IMAGE)):
        with pytest.raises(OSError, match="truncated"):
            fast(Image.open(io.BytesIO(whole[:9000])))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("last", [torch.nn.Identity(), v1.GaussianBlur(3, 1)])
def test_a_dtype_equals_a_cast(dtype, last):
    stock = v1.Compose([*CLIP.transforms, last])
    fast = pyvlpre.accelerate(stock, dtype=dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(4):  # in both ways
            assert_same(fast(IMAGE), stock(IMAGE).to(dtype))
        assert pyvlpre.accelerate(v1.Compose([fast]))(IMAGE).dtype == dtype
    with pytest.raises(ValueError, match="dtype must be"):
        pyvlpre.accelerate(stock, dtype=torch.uint8)


def test_it_follows_the_process_and_the_steps():
    resize, normalise = v1.Resize(40), v1.Normalize(torch.tensor(MEAN), [*STD])
    stock = v1.Compose([resize, v1.ToTensor(), normalise])
    fast = pyvlpre.accelerate(stock, strict=True)
    assert_same(fast(IMAGE), stock(IMAGE))
    normalise.mean[1] += 1e-6
    assert_same(fast(IMAGE), stock(IMAGE))
    resize.size = 50
    with default_dtype(torch.bfloat16):
        assert_same(fast(IMAGE), stock(IMAGE))
    del fast.transforms[1:]
    assert (fast(IMAGE).height, len(stock.transforms)) == (50, 3)


@pytest.mark.parametrize("stock", [CLIP, v2.Compose(OF_IMAGES["v2 late"]), v1.ToTensor()])
def test_it_is_of_the_same_kind_and_can_be_copied(stock):
    fast = pyvlpre.accelerate(stock, strict=True)
    assert (isinstance(fast, type(stock)), repr(fast)) == (True, repr(stock))
    again = pyvlpre.accelerate(fast, strict=True)
    for it in (pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast), copy.copy(fast), again):
        assert type(it) is type(fast)
        (_, result), (_, expected) = ((seed_all(1), run(IMAGE)) for run in (it, stock))
        assert_alike(result, expected)


@pytest.mark.parametrize("value", [np.asarray(IMAGE).copy(), TENSOR / 255, IMAGE.convert("RGBA")])
def test_other_inputs_go_to_the_stock_code(value):
    assert check(v2.Compose([v2.Resize(50), v2.ToImage()]), value, native=False)


@pytest.mark.parametrize(("seconds", "traces"), [(1e-4, True), (1e-3, False), (1e-2, True)])
def test_the_quicker_way_is_taken(seconds, traces):
    """The stock code takes 0.5 ms. Beside a long time, that of tracing cannot be the cause."""
    race, ways = Race(), []
    for _ in range(2000):
        way, is_a_trial = race.next()
        ways.append(way)
        if is_a_trial:
            race.record(way, seconds if way else 5e-4)
    assert ways.count(traces) > 1980
