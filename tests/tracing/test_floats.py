"""Resampling in floating point, and indexing with lists: equal to torch, and native."""

import random

import pytest
import torch
from torch.nn import functional

from pyvlpre.media.image.pictures import open_images
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.plan import agreement
from pyvlpre.tracing.lazy import Lazy, Trace
from pyvlpre.tracing.lowering import lower
from tests.support.helpers import assert_same, noise, random_sizes

MEAN, SPREAD = (torch.tensor(it)[:, None, None] for it in ([0.4, 120, -3], [0.2, 60, 7.0]))
BEFORE = [lambda x: x.float(), lambda x: x * (1 / 255), lambda x: (x - MEAN) / SPREAD]
AFTER = [
    lambda x: x,
    lambda x: x.sub(MEAN).div_(SPREAD)[:, [2, 1, 0]],
    lambda x: x.round(),
    lambda x: x.clamp(0, 255) / SPREAD,
]


@pytest.fixture(autouse=True)
def _two_threads_in_torch():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def is_native(program, size, backend, planar=False):
    """The result and its strides must be torch's in any case."""
    clip = torch.stack([torch.from_numpy(noise(*size, it)) for it in range(2)]).permute(0, 3, 1, 2)
    clip, recording = clip.contiguous() if planar else clip, Recording(Runner(backend))
    with (trace := Trace(recording.midway)):
        result = program(
            trace.input(recording.add(open_images(clip, "CHW")), clip.to("meta"), "TCHW")
        )
    result, leftovers = result.unwrapped() if type(result) is Lazy else result, []
    if type(result) is Lazy:
        (flat,) = recording.run(lowered := lower([result.buffer.contents]), backend)
        result, leftovers = flat.cpu().as_strided(*result.place), lowered.leftovers
    assert_same(result, expected := program(clip), size)
    assert result.stride() == expected.stride()
    return not (trace.obstacles or leftovers)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_random_sizes(backend, emulated, mode, antialias):
    draw, (count, longest) = random.Random(0), (4, 150) if emulated else (25, 700)
    for source, target in zip(
        random_sizes(1, count, longest, 2), random_sizes(2, count, longest, 2), strict=True
    ):
        before, after, target = (
            draw.choice(BEFORE),
            draw.choice(AFTER),
            (target[0] + 127, target[1]),
        )
        target = target[:: draw.choice([1, -1])]

        def program(x, before=before, after=after, target=target):
            return after(functional.interpolate(before(x), target, mode=mode, antialias=antialias))

        assert is_native(program, source, backend, draw.random() < 0.5)


def test_rounded_to_bytes_it_is_a_picture_again(backend):
    def program(x):
        levels = functional.interpolate(x.float(), (70, 90), mode="bicubic").round().clamp(0, 255)
        return ((levels.to(torch.uint8) - MEAN) / SPREAD).unfold(3, 40, 25).contiguous()

    assert is_native(program, (131, 57), backend)


def test_what_is_left_to_torch(backend, monkeypatch):
    def resized(x, size=(70, 90)):
        return functional.interpolate(x.float(), size, mode="bilinear")

    programs = [lambda x: resized(x, (40, 50)), lambda x: resized(x, (200, 1))]
    programs += [lambda x: resized(x) / SPREAD - MEAN, lambda x: resized(x).byte()]
    programs += [lambda x: (resized(x) - MEAN).round(), lambda x: resized(x) - MEAN.double()]
    programs += [lambda x: resized(x / 2).round().byte(), lambda x: resized(x).clamp(1, 255)]
    assert not any(is_native(it, (31, 57), backend) for it in programs)
    assert is_native(resized, (31, 57), backend)
    torch.set_num_threads(1)
    assert not is_native(resized, (31, 57), backend)
    torch.set_num_threads(2)
    monkeypatch.setattr(agreement, "_agrees", lambda *_: False)
    assert not is_native(resized, (31, 57), backend)


def test_the_probe_notices_a_last_bit(monkeypatch):
    stock = functional.interpolate
    assert agreement._agrees.__wrapped__("bicubic", True, False)
    monkeypatch.setattr(
        functional, "interpolate", lambda x, *it, **more: stock(x.double(), *it, **more).float()
    )
    assert not agreement._agrees.__wrapped__("bicubic", True, False)


@pytest.mark.parametrize("planar", [False, True])
def test_indices_with_a_pattern(backend, planar):
    rows, columns = torch.tensor([*range(12), 11, 10, 9]), torch.tensor([2, 1, 0, *range(18)])
    order = torch.arange(24).view(2, 2, 3, 2).transpose(1, 2).reshape(1, 24, 1)

    def merged(x):
        patches = x.view(2, 3, 4, 3, 6, 3).permute(0, 2, 4, 3, 5, 1).reshape(2, 24, 27)
        return patches.gather(1, order.expand_as(patches))

    programs = [
        lambda x: x[:, [2, 1, 0]],
        lambda x: x[0][[-1, 1, 0], 2:, :],
        lambda x: x[[1, 1, 0]],
    ]
    programs += [lambda x: x[..., rows[:, None], columns[None]], lambda x: x[..., columns], merged]
    assert [is_native(it, (18, 12), backend, planar) for it in programs] == [True] * 6
    others = [lambda x: x[..., [0, 5, 1, 9, 3, 4, 17, 2, 2, 8, 1]], lambda x: x[[0, 1], [2, 1]]]
    others += [lambda x: x[0, :, [1, 2]], lambda x: x[:, [True, False, True]]]
    assert not any(is_native(it, (18, 12), backend, planar) for it in others)
