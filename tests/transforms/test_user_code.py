"""Random pipelines, and code that does what it likes with a stand-in."""

import collections
import copy
import io
import pickle
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2

import pyvlpre
from pyvlpre.transforms.kinds import Kind, kind_of
from tests.support.helpers import assert_same, encoded, noise, noise_image
from tests.support.transforms import MEAN, STD, check

IMAGE = noise_image(320, 240)


def paints_after_cropping(image):
    part = image.crop((1, 1, 9, 7))
    image.paste("red", (0, 0, 5, 5))
    return part


def holds_a_pen(image):
    pen = ImageDraw.Draw(image)
    part = v1.Resize(9)(image)
    pen.line((0, 0, 30, 30), "white", 9)
    return part


def paints_on_the_crop(image):
    part = image.crop((0, 0, 12, 12))
    smaller = part.resize((5, 6))
    part.putpixel((1, 1), 0)
    image.paste(smaller, (2, 2))
    part.paste(image.resize((4, 4)), (-1, 9))
    return part


def closes_a_copy(image):
    with image.copy() as own:
        turned = own.transpose(random.randrange(7))
    own.close()
    return turned


def makes_a_thumbnail(image):
    before = image.copy()
    image.thumbnail((max(1, image.width * 2 // 3), 99))
    return ImageChops.difference(image, before.resize(image.size))


def makes_a_mosaic(image):
    ground = Image.new(image.mode, (40, 30), "teal")
    for corner in ((-3, -4), (25, 9)):
        ground.paste(image.resize((20, 25), random.randrange(6)), corner)
    return ground


def takes_a_box(image):
    left, right = sorted(random.uniform(0, image.width) for _ in range(2))
    box = left, 0.25, right, image.height
    return image.resize((random.randint(1, 50), image.height), random.randrange(6), box)


def writes_after_resizing(x):
    smaller = v2.functional.resize(x, [7, 9])
    x[..., :2, :] = 3
    return smaller


def writes_through_a_view(x):
    flipped = x.flip(-1)
    x[0].add_(1)
    return flipped


OF_IMAGES = [
    paints_after_cropping,
    holds_a_pen,
    paints_on_the_crop,
    closes_a_copy,
    makes_a_thumbnail,
    makes_a_mosaic,
    takes_a_box,
    ImageOps.mirror,
    lambda it: it.crop((-2.5, 3, it.width - 1.5, it.height + 4)),
    lambda it: ImageOps.pad(it, (33, 21), color=9),
    lambda it: it.convert("L"),
    lambda it: it.convert("RGB"),
    lambda it: it.filter(ImageFilter.BLUR),
    lambda it: Image.fromarray(np.asarray(it)[::-1]),
    lambda it: it if it == it.copy() else None,
    lambda it: pickle.loads(pickle.dumps(it)),
    lambda it: copy.deepcopy(it.resize((300, 260))).rotate(5),
]
OF_TENSORS = [
    writes_after_resizing,
    writes_through_a_view,
    lambda it: it[..., 1:, :],
    lambda it: it[..., ::2],
    lambda it: it.clone().mul_(2),
    lambda it: it.to(it.dtype),
    lambda it: torch.tensor(it),
    lambda it: torch.from_numpy(it.numpy()),
    lambda it: it + torch.tensor([it[0, 0, 0]]),
    lambda it: torch.cat([it.flip(-1), it], -1),
    lambda it: torch.from_dlpack(torch.utils.dlpack.to_dlpack(it)),
]


def hidden(function):
    """The same, where pyvlpre cannot tell what it does."""
    table = {"it": function}
    return lambda it: table["it"](it)


def random_step(chance, own):
    T, size = chance.choice([v1, v2]), lambda: chance.randint(1, 70)
    filter = chance.choice(
        [it for it in v1.InterpolationMode if own is OF_IMAGES or it.value[0] in "bn"]
    )
    makers = [
        lambda: T.Resize(chance.choice([size(), (size(), size())]), filter),
        lambda: T.RandomResizedCrop((size(), size()), interpolation=filter),
        lambda: T.CenterCrop((size(), size())),
        lambda: T.RandomCrop(size(), chance.choice([None, 3]), True, size()),
        lambda: T.Pad(
            [size() // 9 - 1 for _ in range(4)], size(), chance.choice(["constant", "edge"])
        ),
        T.RandomHorizontalFlip,
        T.RandomVerticalFlip,
        lambda: chance.choice([T.ColorJitter(0.3, 0.3), T.RandAugment(), T.RandomRotation(9)]),
        lambda: T.RandomApply([random_step(chance, own)]),
        lambda: T.RandomOrder([random_step(chance, own) for _ in range(2)]),
        lambda: T.Lambda(chance.choice(own)),
        lambda: chance.choice(own),
        lambda: hidden(chance.choice(own)),
    ]
    return chance.choice(makers)()


def random_case(seed):
    chance = random.Random(seed)
    value = noise_image(chance.randint(1, 330), chance.randint(1, 260), seed)
    steps = [random_step(chance, OF_IMAGES) for _ in range(chance.randint(0, 4))]
    leaving = chance.choice([v1.ToTensor(), v1.PILToTensor(), v2.ToImage(), v2.PILToTensor(), None])
    if chance.random() < 0.3:
        steps, value = [], torch.from_numpy(noise(*value.size, seed)).permute(2, 0, 1)
        value = chance.choice([value, value.contiguous(), tv_tensors.Image(value.contiguous())])
    elif leaving:
        steps, value = (
            [*steps, leaving],
            value.convert(chance.choice(["RGB"] * 7 + ["L", "RGBA", "P"])),
        )
    else:
        return v1.Compose(steps), value
    steps += [random_step(chance, OF_TENSORS) for _ in range(chance.randint(0, 3))]
    tail = [v2.ToDtype(torch.float32, True), v1.Normalize(MEAN, STD, chance.random() < 0.5)]
    return v1.Compose(steps + tail[: chance.randint(0, 2)]), value


@pytest.mark.parametrize("first", [0, pytest.param(300, marks=pytest.mark.slow)])
def test_random_pipelines(first):
    seeds = range(first, 4 * first + 300)
    reasons = [check(*random_case(it), seed=it, native=False, may_fail=True) for it in seeds]
    assert 0.25 < reasons.count(None) / len(reasons) < 0.75


@pytest.mark.parametrize("function", OF_IMAGES)
@pytest.mark.parametrize("before", [[], [v1.Resize(250)]])
def test_each_function_of_images(function, before):
    for own in (function, hidden(function)):
        check(v1.Compose([*before, own, v1.PILToTensor()]), IMAGE, native=False)


@pytest.mark.parametrize("function", OF_TENSORS)
@pytest.mark.parametrize("before", [[], [v2.ToImage()], [v2.Resize(50)], [v2.CenterCrop(30)]])
def test_each_function_of_tensors(function, before):
    check(v1.Compose([*before, function]), F.pil_to_tensor(IMAGE), native=False)


def test_the_functions_that_write_are_traced():
    functions = OF_IMAGES[:7] + OF_TENSORS[:2]
    assert {kind_of(it) for it in functions} == {Kind.PLAIN_CODE}
    assert {kind_of(hidden(it)) for it in functions} == {Kind.OTHER}


def test_code_that_reaches_the_input_in_another_way():
    image = IMAGE.copy()

    def paints(it):
        image.paste("red", (0, 0, 99, 99))
        return it

    with pytest.warns(pyvlpre.FallbackWarning, match="paints"):
        result = pyvlpre.accelerate(v1.Compose([v1.Resize(50), paints]))(image)
    assert_same(result, v1.Resize(50)(IMAGE))


def test_code_that_keeps_what_it_is_given_or_changes_the_sample():
    kept, hooked = [], v1.Resize(30)
    hooked.register_forward_hook(lambda _, given, result: kept.append(result))
    stock = v1.Compose([v1.Resize(50), hooked, v1.ToTensor(), lambda it: kept.append(it) or it])
    check(stock, IMAGE, native=False)
    assert [type(it) for it in kept] == [Image.Image, torch.Tensor] * 2
    check(
        v1.Lambda(lambda it: it.update(image=it["image"].resize((9, 9)))),
        {"image": IMAGE},
        native=False,
    )


def test_frames_of_one_file():
    def both(image):
        first = image.resize((20, 20))
        image.seek(1)
        return first, image.resize((20, 20))

    for format in ("TIFF", "WEBP", "PNG"):
        data = encoded(IMAGE, format, save_all=True, append_images=[ImageOps.invert(IMAGE)])
        with pytest.warns(pyvlpre.FallbackWarning):
            ours = pyvlpre.accelerate(v1.Lambda(both))(Image.open(io.BytesIO(data)))
        assert ours == both(Image.open(io.BytesIO(data)))


def test_a_result_that_is_a_view_of_the_input_stays_one():
    x = F.pil_to_tensor(IMAGE)
    assert pyvlpre.accelerate(v2.Resize(240), strict=True)(x) is x
    pyvlpre.accelerate(v2.CenterCrop(10), strict=True)(x).zero_()
    assert not x[:, 115:125, 155:165].any()


def test_nothing_is_patched():
    def state():
        names = [it for it in sys.modules if it.startswith(("PIL.Image", "torchvision.transforms"))]
        owners = [*map(sys.modules.get, names), Image.Image, v2.Transform, v1.ToTensor]
        return [{key: id(it) for key, it in vars(own).items() if callable(it)} for own in owners]

    before = state()
    check(v2.Compose([v2.Pad(3), makes_a_mosaic, v2.ToImage()]), IMAGE)
    assert state() == before


class OwnCompose(v2.Compose):
    def __init__(self, steps):
        super().__init__(steps)
        self.lock = threading.Lock()

    def __getstate__(self):
        return {key: it for key, it in vars(self).items() if key != "lock"}


class RandomSize:
    size = property(lambda _: random.randint(10, 90))

    def __call__(self, image):
        return image.resize((self.size, 20))


class Static:
    @staticmethod
    def __call__(image):
        return image.resize((9, 9))


def resizes_a_list(images):
    images[0] = images[0].resize((300, 300))
    return images


def writes_to_an_alias(pair):
    flipped = pair[0].flip(-1)
    pair[1].zero_()
    return flipped


WHITE = {Image.Image: 255, "others": 0}
RESIZE = v1.Resize(9)
SEQUENCE = torch.nn.Sequential(RESIZE, v1.CenterCrop(12))
PADDING = torch.nn.Sequential(v2.Pad(2, WHITE))


@pytest.mark.parametrize(
    "step",
    [
        OwnCompose([v2.Pad(9, WHITE)]),
        v2.Pad(9, collections.defaultdict(int, WHITE)),
        v2.Compose(
            [v2.ToImage(), v2.ToDtype(collections.OrderedDict({tv_tensors.Image: torch.half}))]
        ),
        lambda it: it.rotate(9) if type(it) is Image.Image else it,
        lambda it: SEQUENCE[1](SEQUENCE[0](it)),
        lambda it: PADDING[0](it),
        lambda it: torch.nn.Sequential(v1.Resize(9), v2.Pad(1, {Image.Image: 9, "others": 0}))(it),
        lambda it: {RESIZE: it}[random.choice([RESIZE])],
        lambda it: [isinstance(own, v1.Resize | v2.Resize) for own in (RESIZE, *SEQUENCE)],
        lambda it: torch.nn.Parameter(F.to_tensor(it)).detach(),
        RandomSize(),
        Static(),
    ],
)
def test_code_that_looks_at_classes_and_steps(step):
    check(v1.Compose([v1.Resize(99), step]), IMAGE, native=False)


def test_changes_to_the_callers_containers_and_tensors():
    x = F.pil_to_tensor(IMAGE)
    check(v1.Lambda(resizes_a_list), [IMAGE], native=False)
    check(v1.Lambda(lambda it: it.unsqueeze_(0)), x, native=False)
    check(v1.Lambda(writes_to_an_alias), (x, x[0]), native=False)


def test_a_stand_in_that_outlives_its_call_records_no_more():
    image = IMAGE.copy()
    (kept,) = pyvlpre.accelerate(v1.Lambda(lambda it: (own for own in [it])))(image)
    part = kept.crop((0, 0, 9, 9))
    image.paste(0, (0, 0, 9, 9))
    assert_same(part, IMAGE.crop((0, 0, 9, 9)))


def test_other_code_gets_our_resize_and_leaves_no_mark(monkeypatch):
    step, image = hidden(lambda it: it.convert("RGB").resize((99, 70))), IMAGE.copy()
    expected = step(image)
    monkeypatch.setattr(Image.Image, "resize", None)
    with pytest.warns(pyvlpre.FallbackWarning):
        result = pyvlpre.accelerate(v1.Lambda(step))(image)
    assert result == expected
    assert vars(image).keys() == vars(result).keys() == vars(expected).keys()


def test_means_that_differ_in_the_fifth_decimal():
    for mean in (0.48501, 0.48504):
        check(v1.Compose([v1.ToTensor(), v2.Normalize(torch.tensor([mean] * 3), STD)]), IMAGE)


@pytest.mark.filterwarnings("ignore")
def test_torchs_own_tracers_see_the_stock_code():
    stock, x = (
        torch.nn.Sequential(v1.ConvertImageDtype(torch.float), v1.Pad(2)),
        F.pil_to_tensor(IMAGE),
    )
    assert_same(torch.jit.trace(pyvlpre.accelerate(stock), x)(255 - x), stock(255 - x))
    assert_same(torch.vmap(pyvlpre.accelerate(stock))(x[None]), stock(x[None]))


@pytest.mark.filterwarnings("ignore")
def test_slices_and_subclasses():
    assert pyvlpre.accelerate(SEQUENCE)[:1](IMAGE) == RESIZE(IMAGE)
    assert pickle.loads(pickle.dumps(pyvlpre.accelerate(OwnCompose([RESIZE]))))(IMAGE) == RESIZE(
        IMAGE
    )


def test_threads_share_a_pipeline():
    stock = v1.Compose([makes_a_thumbnail, v1.Resize(40), v1.ToTensor()])
    fast, images = pyvlpre.accelerate(stock), [noise_image(200 + it, 150) for it in range(40)]
    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for image, result in zip(images, pool.map(fast, [it.copy() for it in images]), strict=True):
            assert_same(result, stock(image))
