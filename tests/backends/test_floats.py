"""The float kernels, against torchvision's first API."""

import numpy as np
import pytest
import torch

from pyvlpre import LimitError, _cpu, set_limits, set_num_threads
from pyvlpre.backends.floats import as_levels, resized_in_floats
from pyvlpre.errors import Unsupported
from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.pixels import strided
from tests.support.helpers import assert_same, noise, random_sizes
from tests.support.qwen import assert_within_the_bound

pytestmark = pytest.mark.needs("torchvision")


@pytest.fixture(params=sorted({_cpu.instruction_sets()[0], "scalar"}))
def kernels(request, monkeypatch):
    monkeypatch.setenv("PYVLPRE_ISA", request.param)


def ours(frames, size):
    groups = ([(n, array_pixels(it, "HWC", "a frame"))] for n, it in enumerate(frames))
    return resized_in_floats(groups, len(frames), size, "the clip")


def theirs(frames, size):
    from torchvision.transforms import InterpolationMode, functional

    stack = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
    return functional.resize(stack, size[::-1], InterpolationMode.BICUBIC, antialias=True).float()


@pytest.mark.parametrize(
    ("seed", "count", "longest"), [(0, 40, 200), pytest.param(1, 150, 1500, marks=pytest.mark.slow)]
)
def test_random_sizes_and_strides(kernels, seed, count, longest):
    sources, targets = random_sizes(seed, count, longest), random_sizes(seed + 9, count, longest, 2)
    actual, expected = [], []
    for number, (source, target) in enumerate(zip(sources, targets, strict=True)):
        set_num_threads([1, 2, 7][number % 3])
        picture = noise(*source, seed)
        turned = np.ascontiguousarray(picture.swapaxes(0, 1)).swapaxes(0, 1)
        planar = np.ascontiguousarray(picture.transpose(2, 0, 1)).transpose(1, 2, 0)
        frames = [picture, turned[::-1], planar[:, ::-1, ::-1]]
        actual.append(ours(frames, target).flatten())
        expected.append(theirs(frames, target).flatten())
    assert_within_the_bound(torch.cat(actual), torch.cat(expected))


@pytest.mark.parametrize(
    "size", [(84, 56), (168, 112), (112, 84), (252, 56), (252, 168), (420, 280)]
)
def test_drawings_at_simple_ratios(kernels, size):
    """Their sums repeat, so one that is rounded the other way would be so all over the picture."""
    blocks = np.random.default_rng(0).choice(np.array([0, 17, 255], np.uint8), (56, 84, 3))
    frames = [blocks.repeat(3, 0).repeat(3, 1), blocks.repeat(4, 0).repeat(4, 1)[:168, :252]]
    assert_within_the_bound(ours(frames, size), theirs(frames, size))


def test_the_limits_hold():
    set_limits(pixels=5000, output_bytes=50000)
    for source, size in [((9, 9), (80, 80)), ((9, 9), (70, 70)), ((2, 900), (90, 2))]:
        with pytest.raises(LimitError, match="the clip"):
            ours([noise(*source)], size)


def test_the_binding_checks_every_size():
    good = strided(memory := np.zeros(8 * 6 * 3, np.uint8), (8, 6), (24, 3, 1))
    tensor = np.zeros((2, 3, 4, 4), np.float32)

    def call(frames=((0, good),), size=(4, 4), tensor=tensor, threads=1):
        _cpu.resize_in_floats(frames, size, tensor, "scalar", threads)

    call()
    for changes, message in [
        ({"frames": [(2, good)]}, "outside its tensor"),
        ({"frames": [(-1, good)]}, "outside its tensor"),
        ({"frames": [(0, strided(memory, (8, 6), (25, 3, 1)))]}, "outside its buffer"),
        ({"frames": [(0, good), (1, good._replace(size=(4, 6)))]}, "one size"),
        ({"frames": [(0, good._replace(stack_height=2))]}, "stack"),
        ({"size": (0, 4)}, "a side must be"),
        ({"size": (1 << 24, 1 << 24)}, "outside its tensor"),
        ({"tensor": tensor[..., ::2]}, "contiguous"),
        ({"tensor": tensor.view(np.uint8).ravel()[1:]}, "aligned"),
        ({"threads": 0}, "threads"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(**changes)
    with pytest.raises(ValueError, match="one level"):
        _cpu.to_levels(tensor, memory, "scalar", 1)


def test_whole_floats_become_bytes_in_any_layout(kernels):
    levels = noise(400, 900).reshape(2, 450, 400, 3)
    for view in (np.s_[:], np.s_[::-1, 5:, ::3], np.s_[:1, :1]):
        for axes in ((0, 1, 2, 3), (0, 3, 1, 2)):
            values = levels.astype(np.float32)[view].transpose(axes)
            assert_same(as_levels(values), levels[view].transpose(axes))
    for bad in (-1, 256, 0.5, np.nan, np.inf):
        (values := levels.astype(np.float32))[-1, -1, -1, -1] = bad
        with pytest.raises(Unsupported, match="whole numbers"):
            as_levels(values)
