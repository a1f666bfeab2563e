"""Random plans, against a plain evaluation with Pillow, torchvision and numpy's own reshaping."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre.media.image.pictures import open_image
from pyvlpre.plan.items import Fill, Item
from pyvlpre.plan.layouts import Layout, tiles
from pyvlpre.plan.resampling import FILTERS, resample
from pyvlpre.plan.stages import SOURCE, Canvas, Plan, Window
from pyvlpre.plan.tables import Table, normalisation
from tests.support.helpers import DTYPES, assert_same, noise
from tests.support.plans import resizing, run_items


class Case:
    """A random item. Its values are worked out as it is made, in two flat tensors."""

    def __init__(self, seed, dtype):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.image = noise(self.between(1, 150), self.between(1, 150), seed)
        self.values, self.fills, stages, canvases = [[], []], [], [], {SOURCE: self.image}
        for number in range(self.between(1, 3)):
            stage, canvases[number] = self.stage(self.between(SOURCE, number - 1), canvases)
            stages.append(stage)
        for tensor in (0, 1):
            self.add_fills(tensor)
        self.expected = [torch.from_numpy(np.concatenate(it))[None].to(dtype) for it in self.values]
        shapes = {name: tuple(it.shape) for name, it in zip("ab", self.expected, strict=True)}
        plan = Plan(self.image.shape[1::-1], tuple(stages))
        self.item = Item([plan], shapes, [1], fills=self.fills)

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def box_in(self, picture):
        height, width = (self.between(1, it) for it in picture.shape[:2])
        top, left = (
            self.between(0, len(picture) - height),
            self.between(0, picture.shape[1] - width),
        )
        return (left, top, width, height), picture[top : top + height, left : left + width]

    def stage(self, input, canvases):
        region, picture = (
            self.box_in(canvases[input]) if self.between(0, 1) else (None, canvases[input])
        )
        source = picture.shape[1::-1]
        size = tuple(it if self.between(0, 3) == 0 else self.between(2, 150) for it in source)
        filter, like, antialias, picture = self.resized(picture, size)

        sides = tuple(max(1, it + self.between(-40, 20)) for it in size)
        left, top = (self.between(-it // 2, 20) for it in size)
        fill = tuple(self.random.integers(0, 256, 3).tolist())
        canvas = Image.new("RGB", sides, fill)
        canvas.paste(Image.fromarray(picture), (left, top))
        canvas = np.asarray(canvas)
        windows = [self.window(canvas) for _ in range(self.between(0, 4))]
        options = {"input": input, "region": region, "antialias": antialias}
        placed = Canvas(sides, (left, top), fill)
        return resample(source, size, filter, like, *windows, canvas=placed, **options), canvas

    def resized(self, picture, size):
        filter = FILTERS[self.between(0, len(FILTERS) - 1)]
        if filter in ("box", "hamming", "lanczos") or min(size) == 1 or self.between(0, 1):
            mode = Image.Resampling[filter.removesuffix("-exact").upper()]
            return filter, "pillow", True, np.asarray(Image.fromarray(picture).resize(size, mode))
        antialias = filter.startswith("bi") and bool(self.between(0, 1))
        planes = torch.tensor(picture).permute(2, 0, 1)[None]
        planes = torch.nn.functional.interpolate(
            planes, size[::-1], mode=filter, antialias=antialias
        )
        return filter, "torchvision", antialias, planes[0].permute(1, 2, 0).contiguous().numpy()

    def factors(self, length):
        found = []
        for _ in range(self.between(0, 2)):
            found.append(math.gcd(length, self.between(1, 32) * 2))
            length //= found[-1]
        return [length, *found]

    def window(self, canvas):
        whole = (0, 0, *canvas.shape[1::-1]), canvas
        (left, top, width, height), levels = self.box_in(canvas) if self.between(0, 2) else whole
        table = normalisation((0.4, 0.5, 0.6), (0.2, 0.3, 0.4), "pillow")
        if self.between(0, 1):
            table = Table(self.random.normal(size=768).astype(np.float32).tobytes())
        values = np.frombuffer(table.data, np.float32).reshape(3, 256)[np.arange(3), levels]
        values = levels.astype(np.float32) if self.dtype == torch.uint8 else values

        # Axes: the digits of y and of x, highest first, then the channels and the copies.
        ys, xs, colours = self.factors(height), self.factors(width), self.random.permutation(3)
        values = values[..., colours].reshape(*ys, *xs, 3, 1).repeat(self.between(1, 2), -1)
        order = self.random.permutation(values.ndim).tolist()
        for lowest in (len(ys) - 1, values.ndim - 3, values.ndim - 2):  # as models have them
            if self.between(0, 1):
                order.append(order.pop(order.index(lowest)))
        flips = tuple(n for n in range(values.ndim) if self.between(0, 7) == 0)
        stored = np.ascontiguousarray(np.flip(values, flips).transpose(order))

        tensor = self.between(0, 1)
        places = np.arange(stored.size).reshape(stored.shape) + sum(map(len, self.values[tensor]))
        places = np.flip(places.transpose(np.argsort(order)), flips)
        digits = [
            (n, it // places.itemsize) for n, it in zip(places.shape, places.strides, strict=True)
        ]
        channels = (places.flat[0] + np.argsort(colours) * digits[-2][1]).tolist()
        y, x = digits[: len(ys)], digits[len(ys) : -2]
        self.values[tensor].append(stored.ravel())
        layout = Layout(tuple(x[::-1]), tuple(y[::-1]), tuple(channels), digits[-1])
        return Window(layout, table, (left, top), tensor)

    def add_fills(self, tensor):
        """A block whose last axis alternates between two constants."""
        rows, columns, start = (
            self.between(1, 5),
            self.between(1, 9),
            sum(map(len, self.values[tensor])),
        )
        pair = [7, 200] if self.dtype == torch.uint8 else self.random.normal(size=2).tolist()
        self.values[tensor].append(np.tile(np.float32(pair), rows * columns))
        for n, value in enumerate(pair):
            self.fills.append(Fill(value, start + n, (rows, columns), (2 * columns, 2), tensor))


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_plans_equal_the_plain_evaluation(backend, dtype):
    for seed in range(DTYPES.index(dtype), 320, len(DTYPES)):
        case = Case(seed, dtype)
        results = run_items(backend, [case.item] * 2, [open_image(case.image).load()] * 2, dtype)
        for result, expected in zip(results, case.expected, strict=True):
            assert_same(result, torch.cat([expected] * 2), seed)


def test_overlapping_windows_as_channel_last_patches_on_several_threads(backend, threads):
    image, table = noise(1500, 1100), normalisation((0.5,) * 3, (0.5,) * 3, "pillow")
    corners = [(x, y) for y in (0, 280, 560) for x in (0, 280)]
    windows = [
        Window(tiles((336, 336), (14, 14), 576 * n, channels_last=True), table, corner)
        for n, corner in enumerate(corners)
    ]
    plan = Plan((1500, 1100), (resample((1500, 1100), (616, 896), "bilinear", "pillow", *windows),))
    item = Item([plan], {"patches": (6 * 576, 14, 14, 3)}, [1])
    (result,) = run_items(backend, [item], [open_image(image).load()], torch.float32)

    whole = torch.tensor(np.asarray(Image.fromarray(image).resize((616, 896), Image.BILINEAR)))
    crops = torch.stack([whole[y : y + 336, x : x + 336] for x, y in corners])
    patches = crops.view(6, 24, 14, 24, 14, 3).transpose(2, 3).reshape(-1, 14, 14, 3)
    assert_same(result, (patches / 255 - 0.5) / 0.5)


def changed(plan, **changes):
    (stage,) = plan.stages
    window = stage.windows[0]._replace(**changes.pop("window", {}))
    return plan._replace(stages=(stage._replace(windows=(window,), **changes),))


PLAN = resizing((8, 8), (4, 4))
BACKWARDS = PLAN.stages[0].windows[0].layout._replace(x=((4, -3),))


@pytest.mark.parametrize(
    ("plan", "fills", "message"),
    [
        (changed(PLAN, window={"corner": (1, 0)}), [], "a window must lie within its canvas"),
        (changed(PLAN, window={"layout": BACKWARDS}), [], "an output reaches outside"),
        (changed(PLAN, region=(4, 0, 5, 8)), [], "a region must lie within its input"),
        (PLAN, [Fill(0, 40, (3, 3), (3, 1))], "a fill reaches outside"),
    ],
)
def test_a_plan_that_reaches_outside_is_refused(backend, plan, fills, message):
    item = Item([plan], {"image": (1, 4, 4, 3)}, [1], fills=fills)
    with pytest.raises(ValueError, match=message):
        run_items(backend, [item], [open_image(noise(8, 8)).load()], torch.uint8)
