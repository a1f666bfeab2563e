"""The float kernels, against torchvision's first API."""

import numpy as np
import pytest
import torch

from pyvlpre import LimitError, _cpu, set_limits, set_num_threads
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.backends.levels import as_levels
from pyvlpre.errors import Unsupported
from pyvlpre.media.arrays import array_pixels
from pyvlpre.plan.items import Item
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample_in_floats
from pyvlpre.plan.stages import Canvas, Finish, Plan, Window
from tests.support.helpers import assert_same, noise, random_sizes
from tests.support.plans import run_items
from tests.support.qwen import assert_within_the_bound

pytestmark = pytest.mark.needs("torchvision")


@pytest.fixture(params=sorted({_cpu.instruction_sets()[0], "scalar"}))
def kernels(request, monkeypatch):
    monkeypatch.setenv("PYVLPRE_ISA", request.param)


def stage_for(size, antialias=True):
    stage = resample_in_floats(size, "bicubic", antialias, Window(tiles(size, size)))
    return stage._replace(finish=Finish(clamps=antialias, rounds=antialias))


def run(frames, stage, backend=None):
    pixels = [array_pixels(it, "HWC", "a frame") for it in frames]
    item = Item([Plan(pixels[0].size, (stage,))], {"frames": (1, 3, *stage.size[::-1])}, [1])
    return run_items(backend or CpuBackend(), [item] * len(frames), pixels, torch.float32)[0].cpu()


def ours(frames, size, backend=None):
    return run(frames, stage_for(size), backend)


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
        with pytest.raises(LimitError, match="the test"):
            ours([noise(*source)], size)


def test_every_back_end_gives_the_same_bits(backend):
    for source, target in zip(random_sizes(3, 6, 150), random_sizes(4, 6, 90, 2), strict=True):
        picture = noise(*source)
        frames = [picture, np.ascontiguousarray(picture.swapaxes(0, 1)).swapaxes(0, 1)[::-1]]
        assert_same(ours(frames, target, backend), ours(frames, target))
        assert_within_the_bound(ours(frames, target, backend), theirs(frames, target))


@pytest.mark.parametrize("factors", [(1, 2), (2, 3), (4, 1), (5, 6)])
def test_without_antialiasing(backend, factors):
    frames = [noise(13 * factors[0], 21 * factors[1])]
    given = torch.from_numpy(frames[0]).permute(2, 0, 1)[None].float().contiguous()
    expected = torch.nn.functional.interpolate(given, (21, 13), mode="bicubic")
    assert_same(run(frames, stage_for((13, 21), antialias=False), backend), expected)


def test_what_a_float_stage_cannot_do_is_refused(backend):
    stage = stage_for((4, 4))
    for changed, message in [
        (stage._replace(filter="lanczos"), "is bilinear or bicubic"),
        (stage._replace(finish=Finish(spread=(1, 0, 1))), "must not be zero"),
        (stage._replace(canvas=Canvas((6, 4))), "neither cropped nor padded"),
        (stage._replace(region=(0, 0, 4, 4)), "neither cropped nor padded"),
    ]:
        with pytest.raises(ValueError, match=message):
            run([noise(8, 8)], changed, backend)
    with pytest.raises(ValueError, match="one level"):
        _cpu.to_levels(np.zeros(4, np.float32), np.zeros(5, np.uint8), "scalar", 1)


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
