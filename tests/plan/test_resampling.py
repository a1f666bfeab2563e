import sys

import numpy as np
import PIL
import pytest
import torch
from PIL import Image

import pyvlpre
from pyvlpre.media.image.pictures import open_image
from pyvlpre.plan.resampling import FILTERS, edges_within
from tests.support.helpers import (
    assert_same,
    noise,
    noise_image,
    random_sizes,
    run_python,
    side_install,
)
from tests.support.plans import resized

EXTREMES = [
    ((1, 1), (1, 1)),
    ((1, 1), (70, 33)),
    ((300, 200), (1, 1)),
    ((6000, 2), (3, 50)),
    ((2, 6000), (50, 3)),
    ((3, 900), (2, 400)),  # only Pillow 12.2 and later start with the vertical pass
    ((640, 480), (644, 476)),  # only Pillow 13 does
    ((100, 80), (100, 33)),
    ((100, 80), (33, 80)),
    ((70000, 1), (2, 1)),
]


def size_pairs(seed, count=40):
    sizes = random_sizes(seed, 2 * count, 700)
    return EXTREMES + list(zip(sizes[::2], sizes[1::2], strict=True))


def resize_on(backend, image, size, *settings, layout=None, **options):
    return resized(backend, open_image(image, layout).load(), size, *settings, **options)


def by_pillow(image, size, filter="bicubic"):
    return image.resize(size, Image.Resampling[filter.removesuffix("-exact").upper()])


@pytest.mark.parametrize("filter", FILTERS)
def test_equals_pillow(backend, threads, filter):
    for source, target in size_pairs(threads):
        image = noise_image(*source)
        result = resize_on(backend, image, target, filter)
        assert_same(result, by_pillow(image, target, filter), (source, target))


@pytest.mark.parametrize(
    ("filter", "antialias"),
    [
        *((it, True) for it in FILTERS if it not in ("box", "hamming")),
        *((it, False) for it in ("bilinear", "bicubic", "nearest")),
    ],
)
def test_equals_torchvision(backend, filter, antialias):
    import torchvision
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional

    if filter == "lanczos" and tuple(map(int, torchvision.__version__.split(".")[:2])) < (0, 27):
        pytest.skip("optional package missing: torchvision 0.27, for Lanczos")
    for source, (width, height) in size_pairs(4, 80):
        tensor = torch.from_numpy(noise(*source)).permute(2, 0, 1)
        expected = functional.resize(
            tensor, [height, width], InterpolationMode(filter), antialias=antialias
        )
        options = {"layout": "CHW", "antialias": antialias}
        result = resize_on(backend, tensor, (width, height), filter, "torchvision", **options)
        assert_same(result, expected.permute(1, 2, 0), (source, width, height))


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", True), ("nearest-exact", True), ("bilinear", False), ("bicubic", False)],
)
@pytest.mark.slow
def test_torchs_rounding_of_positions(mode, antialias):
    """Only a few lengths in a thousand tell single from double precision, or fused from not."""
    random = np.random.default_rng(len(mode))
    for _ in range(2500):
        length, width = (
            int(random.integers(2, 3000)),
            int(random.integers(2, 1500) ** random.choice([0.66, 1])),
        )
        width, row = max(width, 2), torch.from_numpy(noise(length, 1)).permute(2, 0, 1)
        expected = torch.nn.functional.interpolate(row[None], (1, width), mode=mode)[0]
        options = {"layout": "CHW", "antialias": antialias}
        result = pyvlpre.resize(row, (width, 1), mode, "torchvision", **options)
        assert_same(result, expected.permute(1, 2, 0), (length, width))


def check_profile(like, version):
    """Runs in a process that has that version of Pillow."""
    assert PIL.__version__ == version
    for filter in FILTERS:
        for source, target in [*size_pairs(5), ((2600, 2000), (300, 200))]:
            image = noise_image(*source)
            expected = by_pillow(image, target, filter)
            for name in (like, "pillow"):
                assert_same(pyvlpre.resize(image, target, filter, name), expected, (source, target))


VERSIONS = {"11.2.1": "12.1", "12.1.1": "12.1", "12.2.0": "12.2", "12.3.0": "12.2"}
if sys.version_info >= (3, 11):
    VERSIONS["13.0.0"] = "13"


@pytest.mark.parametrize(("version", "profile"), VERSIONS.items())
@pytest.mark.slow
def test_profile_equals_that_real_pillow(version, profile):
    code = f"import {__name__} as it; it.check_profile('pillow-{profile}', '{version}')"
    run_python("-c", code, path=side_install(f"pillow=={version}"))


def test_the_profiles_differ_where_their_pass_orders_do():
    def distinct(source, target):
        likes = ("pillow-12.1", "pillow-12.2", "pillow-13")
        results = [pyvlpre.resize(noise(*source), target, like=like) for like in likes]
        return [not torch.equal(results[0], it) for it in results[1:]]

    assert distinct((3, 900), (2, 400)) == [True, True]
    assert distinct((640, 480), (644, 476)) == [False, True]


VIEWS = {
    "packed": lambda a: a[..., :3].copy(),
    "rgbx": lambda a: a[..., :3],
    "xrgb": lambda a: a[..., 1:],
    "bgr": lambda a: a[..., :3].copy()[..., ::-1],
    "planar": lambda a: a[..., :3].transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "cropped": lambda a: a[3:-5, 7:-2, :3],
    "every other": lambda a: a[::2, ::3, :3],
    "upside down": lambda a: a[::-1, :, :3],
    "turned": lambda a: np.rot90(a[..., :3]),
    "fortran": lambda a: np.asfortranarray(a[..., :3]),
    "broadcast": lambda a: np.broadcast_to(a[:1, :, :3], (50, a.shape[1], 3)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_strided_input_is_read_in_place(backend, name):
    view = VIEWS[name](noise(211, 150, channels=4))
    assert all(plane.memory is view for plane in open_image(view).load().planes)
    image = Image.fromarray(np.ascontiguousarray(view))
    for size in [(64, 48), (300, 20), (20, 300), (image.width, 40), (40, image.height), image.size]:
        assert_same(resize_on(backend, view, size), by_pillow(image, size), size)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (((0, 4),), ValueError, "the width must be at least 1"),
        (((4, 2.5),), TypeError, "the height must be an integer"),
        ((4,), TypeError, r"size must be \(width, height\)"),
        (((4, 4), "area"), ValueError, "filter must be one of"),
        (((4, 4), "box", "torchvision"), ValueError, "torchvision has no box filter"),
        (((4, 4), "bicubic", "opencv"), ValueError, "like must be one of"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        pyvlpre.resize(noise(8, 8), *arguments)


@pytest.mark.parametrize("settings", [("bicubic", "pillow"), ("lanczos", "torchvision")])
def test_not_every_filter_can_skip_antialiasing(settings):
    with pytest.raises(ValueError, match="can skip antialiasing"):
        pyvlpre.resize(noise(8, 8), (4, 4), *settings, antialias=False)


@pytest.mark.parametrize("filter", ["bicubic", "bilinear", "lanczos", "box", "hamming", "nearest"])
def test_a_box_equals_pillows(backend, filter):
    random, code = np.random.default_rng(len(filter)), Image.Resampling[filter.upper()]
    for number, (source, target) in enumerate(size_pairs(5, 60)):
        (left, right), (top, bottom) = (sorted(random.uniform(0, it, 2)) for it in source)
        box = left, top, right, bottom
        if number % 3 == 0:
            box = int(left), int(top), int(right) + 1, int(bottom) + 1
        if number % 4 == 0:  # which must not be taken for a copy
            target = source if number % 8 else (int(right) + 1 - int(left), target[1])
        image = noise_image(*source)
        result = resize_on(backend, image, target, filter, edges=edges_within(source, box))
        assert_same(result, image.resize(target, code, box), (source, target, box))


def test_resize_takes_a_box():
    image, box = noise_image(40, 30), (1.5, 2, 30, 29.25)
    assert_same(pyvlpre.resize(image, (9, 7), box=box), image.resize((9, 7), box=box))
    for bad in ((0, 0, 41, 30), (-1, 0, 9, 9), (5, 0, 5, 9), (0, 0, float("nan"), 9)):
        with pytest.raises(ValueError, match="box"):
            pyvlpre.resize(image, (9, 7), box=bad)
    with pytest.raises(TypeError, match="box must be"):
        pyvlpre.resize(image, (9, 7), box=(1, 2))
    with pytest.raises(ValueError, match="takes no box"):
        pyvlpre.resize(image, (9, 7), like="torchvision", box=box)
