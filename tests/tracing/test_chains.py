"""Random programs give the same tensors on lazy stand-ins as on real ones."""

import random

import numpy as np
import pytest
import torch
from torch.nn import functional

from pyvlpre.backends import backend_for
from pyvlpre.media.image.pictures import open_images
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.tracing.lazy import Lazy, Trace
from pyvlpre.tracing.lowering import lower
from tests.support.helpers import assert_same, noise


def axis(draw, x):
    return draw.randrange(x.ndim)


def window(draw, x):
    def part(length):
        start = draw.randrange(length) * draw.randrange(2)
        return slice(
            start, draw.choice([length, draw.randint(start + 1, length)]), draw.choice([1, 1, 2])
        )

    return tuple(part(it) if it > 3 or draw.random() < 0.1 else slice(None) for it in x.shape)


def split(draw, x):
    at = axis(draw, x)
    factor = draw.choice([it for it in range(1, x.shape[at] + 1) if x.shape[at] % it == 0])
    return x.unflatten(at, (factor, -1))


def unfold(draw, x):
    at = axis(draw, x)
    return x.unfold(at, draw.randint(1, min(5, x.shape[at])), draw.randint(1, 4))


def listed(draw, x):
    length = x.shape[at := axis(draw, x)]
    runs = [range(length)[:: draw.choice([1, -1, 2])][: draw.randint(1, length)] for _ in range(2)]
    return x[(*[slice(None)] * at, [it for run in runs[: draw.randint(1, 2)] for it in run])]


def resize(draw, x):
    if x.shape[-1] == x.stride(-2) == 1 != x.stride(-1):
        raise ValueError("torch reads past the end of a single column that lies in this way")
    mode = draw.choice(["bilinear", "bicubic", "nearest", "nearest-exact"])
    size, antialias = (
        (draw.randint(1, 40), draw.randint(1, 40)),
        "bi" in mode and draw.random() < 0.8,
    )
    return functional.interpolate(x, size, mode=mode, antialias=antialias)


def channelwise(draw, x):
    at = draw.choice([n for n, it in enumerate(x.shape) if it <= 4])
    values = [draw.uniform(0.5, 99) for _ in range(x.shape[at])]
    return torch.tensor(values).view(-1, *[1] * (x.ndim - 1 - at))


def paste(draw, x):
    canvas = torch.full([it + 3 * (it > 3) for it in x.shape], draw.choice([0, 7]), dtype=x.dtype)
    starts = [
        draw.randint(0, big - small) for big, small in zip(canvas.shape, x.shape, strict=True)
    ]
    canvas[tuple(slice(at, at + n) for at, n in zip(starts, x.shape, strict=True))] = x
    return canvas


def overwrite(draw, x):
    x[window(draw, x)] = draw.choice([0, 3, 200])
    return x


VIEWS = [
    lambda draw, x: x[window(draw, x)],
    lambda draw, x: x.permute(draw.sample(range(x.ndim), x.ndim)),
    lambda draw, x: x.transpose(-1, -2),
    lambda draw, x: x.select(axis(draw, x), 0),
    lambda draw, x: x.unsqueeze(axis(draw, x)),
    lambda draw, x: draw.choice(x.chunk(2, axis(draw, x))),
    split,
]
COPIES = [
    lambda draw, x: x.flatten(*sorted([axis(draw, x), axis(draw, x)])),
    lambda draw, x: x.contiguous(),
    lambda draw, x: x.clone(),
    lambda draw, x: x.flip(axis(draw, x)),
    lambda draw, x: x.repeat([draw.choice([1, 1, 2]) for _ in x.shape]),
    lambda draw, x: x[None].expand(2, *x.shape).reshape(-1, *x.shape[1:]),
    lambda draw, x: torch.cat([x, x.flip(-1)], axis(draw, x)),
    lambda draw, x: torch.stack([x, x], axis(draw, x)),
    lambda draw, x: functional.pad(
        x, [draw.randint(0, 3) for _ in range(4)], value=draw.choice([0, 9])
    ),
    lambda draw, x: unfold(draw, x).clone(),
    paste,
    listed,
    resize,
    resize,
]
ARITHMETIC = [
    lambda draw, x: x.to(draw.choice([torch.float32, torch.float16, torch.bfloat16])),
    lambda draw, x: x.float(),
    lambda draw, x: x * draw.choice([1 / 255, 2, 0.5]),
    lambda draw, x: (x - channelwise(draw, x)) / draw.uniform(1, 9),
    lambda draw, x: x / channelwise(draw, x),
    lambda draw, x: 255 - x.clamp(10, 240),
]
IN_PLACE = [
    overwrite,
    lambda draw, x: x[window(draw, x)].mul_(2),
    lambda draw, x: x[window(draw, x)].zero_(),
    lambda draw, x: x.sub_(channelwise(draw, x).to(x.dtype)),
    lambda draw, x: x.copy_(x.flip(axis(draw, x))),
    lambda draw, x: x.transpose(-1, -2)[..., :1].fill_(5),
]
NEED_PIXELS = [
    lambda draw, x: x - x.max(),
    lambda draw, x: x + x.flip(-1),
    lambda draw, x: x[torch.tensor([[0, 0]])],
    lambda draw, x: x[window(draw, x)].masked_fill_(torch.tensor(True), 1),
    lambda draw, x: x.unsqueeze_(0),
    lambda draw, x: torch.from_numpy(x.float().numpy() + 1),
    lambda draw, x: x.double().int(),
]


def program(seed, tensors, operations):
    """Each step takes an earlier tensor. All are returned, so a write shows in every alias."""
    draw, tensors = random.Random(seed), list(tensors)
    for _ in range(draw.randint(2, 9)):
        operation, x = draw.choice(operations), draw.choice([*tensors[-1:] * 6, *tensors])
        own = random.Random(draw.random())
        try:
            if x.numel() < 50_000 and x.ndim < 7:
                tensors.append(operation(own, x))
        except (RuntimeError, IndexError, ValueError):
            tensors.append(tensors[-1])  # the same must then happen on both sides
    return tensors


def sources(seed):
    draw = random.Random(-seed)
    frames, size = draw.randint(1, 2), (draw.choice([6, 12, 17, 32]), draw.choice([5, 8, 24]))
    clip = torch.from_numpy(np.stack([noise(*size, seed + n) for n in range(frames)]))
    clip = clip.permute(0, 3, 1, 2)
    return clip.contiguous() if seed % 2 else clip


def traced(seed, operations, backend):
    """The tensors, and whether all were left for the kernels."""
    recording, clip = Recording(Runner(backend)), sources(seed)
    root = recording.add(open_images(clip, "CHW"))
    with (trace := Trace(recording.midway)):
        tensors = program(seed, [trace.input(root, clip.to("meta"), "TCHW")], operations)
    tensors = [it.unwrapped() if type(it) is Lazy else it for it in tensors]
    buffers = list(dict.fromkeys(it.buffer for it in tensors if type(it) is Lazy))
    flat = recording.run(lower([it.contents for it in buffers]), backend)
    results = [
        flat[buffers.index(it.buffer)].cpu().as_strided(*it.place) if type(it) is Lazy else it
        for it in tensors
    ]
    return results, not trace.obstacles


def check(seeds, operations, backend):
    """Returns the share of programs that never needed a pixel."""
    lazy = 0
    for seed in seeds:
        results, is_lazy = traced(seed, operations, backend)
        expected = program(seed, [sources(seed)], operations)
        for step, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            assert_same(ours, theirs, f"seed {seed}, step {step}")
            long = [n for n, it in enumerate(theirs.shape) if it > 1]
            assert [ours.stride(n) for n in long] == [theirs.stride(n) for n in long], (seed, step)
        lazy += is_lazy
    return lazy / len(seeds)


def test_movement_and_arithmetic(backend, emulated):
    seeds = range(30 if emulated else 250)
    assert check(seeds, VIEWS + COPIES + ARITHMETIC, backend) > 0.75


def test_writes_through_views():
    assert (
        check(range(400), VIEWS + COPIES[:6] + ARITHMETIC[:2] + IN_PLACE * 2, backend_for("cpu"))
        > 0.75
    )


def test_views_still_share_memory_after_an_operation_that_needs_pixels():
    operations = VIEWS + COPIES[:4] + IN_PLACE + NEED_PIXELS
    assert check(range(400), operations, backend_for("cpu")) < 0.5


@pytest.mark.slow
def test_everything_at_once():
    operations = VIEWS + COPIES + ARITHMETIC + IN_PLACE + NEED_PIXELS[:4]
    assert check(range(1000, 4000), operations, backend_for("cpu")) > 0.3


def test_a_stack_of_like_parts_is_not_taken_for_one_of_unlike_parts():
    def strips(x, modes):
        resized = [functional.interpolate(x, (8, 12), mode=it, antialias=True) for it in modes]
        return torch.stack([it.float()[..., 4 * n : 4 * n + 4] for n, it in enumerate(resized)])

    for modes in (["bicubic"] * 3, ["bicubic", "bilinear", "bicubic"]):
        recording, clip = Recording(Runner(backend := backend_for("cpu"))), sources(1)[:1]
        root = recording.add(open_images(clip, "CHW"))
        with (trace := Trace(recording.midway)):
            lazy = strips(trace.input(root, clip.to("meta"), "TCHW"), modes)
        (flat,) = recording.run(lower([lazy.buffer.contents]), backend)
        assert_same(flat.as_strided(*lazy.place), strips(clip, modes))
