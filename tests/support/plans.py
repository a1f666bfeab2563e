"""Running plans on a back end, without a family or a file."""

import torch

from pyvlpre.backends.executor import execute
from pyvlpre.plan.items import Item, collate
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Plan, Window


def resizing(source, target, filter="bicubic", like="pillow", **options):
    """To [height, width, 3]."""
    window = Window(tiles(target, target, channels_last=True))
    return Plan(source, (resample(source, target, filter, like, window, **options),))


def run_items(backend, items, pixels, dtype, samples=None):
    arrivals = (it for it in [list(enumerate(pixels))])
    work = collate(items, samples).work
    return execute(work, [dtype] * len(work.shapes), arrivals, backend, "the test")


def resized(backend, pixels, size, *settings, **options):
    plan = resizing(pixels.size, size, *settings, **options)
    item = Item([plan], {"image": (1, size[1], size[0], 3)}, [1])
    return run_items(backend, [item], [pixels], torch.uint8)[0][0]
