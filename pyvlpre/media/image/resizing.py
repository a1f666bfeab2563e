"""Pillow's `resize`, from one real image to another."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from pyvlpre.errors import Unsupported
from pyvlpre.media import writing
from pyvlpre.media.image import internals, native
from pyvlpre.media.image.pillow import pillow_pixels
from pyvlpre.plan import Size, resampling
from pyvlpre.plan.layouts import Layout, tiles
from pyvlpre.plan.refusals import UNUSUAL, refusals, whole_numbers
from pyvlpre.plan.stages import Stage
from pyvlpre.runtime import limits, memory

MODES = ("RGB", "L")  # grey counts as three equal channels
_WORTH_A_PLAN = 1 << 16  # pixels that a resize reads and writes


def checked_size(size: Any) -> Size:
    sides = whole_numbers(size if isinstance(size, list | tuple) else [None])
    if len(sides) != 2 or min(sides) < 1:
        raise Unsupported(UNUSUAL)
    if sides[0] * sides[1] > (Image.MAX_IMAGE_PIXELS or math.inf):  # of which Pillow may warn
        raise Unsupported("the image would be very large")
    return sides[0], sides[1]


def stage_for(
    source: Size, /, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Stage:
    """From the arguments of Pillow's method."""
    size, code = checked_size(size), Image.Resampling.BICUBIC if resample is None else resample
    if not isinstance(code, int) or code not in range(len(resampling.FILTER_CODES)):
        raise Unsupported("it takes another filter")
    with refusals():
        left, top, right, bottom = box = (0, 0, *source) if box is None else box
        edges = resampling.edges_within(source, box)
        shrinking = max((right - left) / size[0], (bottom - top) / size[1])
        if reducing_gap is not None and not (reducing_gap >= 1 and shrinking < 1.99 * reducing_gap):
            raise Unsupported("it takes a reducing gap")
    return resampling.resample(source, size, resampling.FILTER_CODES[code], "pillow", edges=edges)


def resized(
    image: Image.Image,
    args: tuple[Any, ...],
    options: dict[str, Any],
    load: Callable[[Any], Any] = native.load,
) -> Image.Image:
    """By the arguments of Pillow's method. Raises `Unsupported` where that must do it, or would be
    as quick."""
    if image.mode not in MODES:
        raise Unsupported(f"the image has the mode {image.mode}")
    mode, source = image.mode, image.size
    with refusals():
        stage = stage_for(source, *args, **options)
    if math.prod(source) + math.prod(stage.size) < _WORTH_A_PLAN:
        raise Unsupported("the image is small")
    if stage.filter == "pillow-nearest" or (stage.size == source and not stage.edges):
        raise Unsupported("it only copies pixels")
    limits.check_size(source, "the image")
    limits.check_size(stage.size, "the resized image")
    load(image)
    if (image.mode, image.size) != (mode, source):  # as an icon's may
        raise Unsupported("the image has changed as it was decoded")
    pixels, (width, height) = pillow_pixels(image), stage.size
    if mode == "L":
        planes = memory.allocate(3 * width * height)
        writing.write(pixels, stage, tiles(stage.size, stage.size), planes)
        return internals.made_of(image, Image.frombytes("L", stage.size, planes))
    result, block = internals.blank(mode, stage.size)
    if not block:
        raise Unsupported("Pillow has been told to pad its rows")
    rows = Layout(x=((width, 1),), y=((height, width),), channels=(0, 0, 0))
    writing.write(pixels, stage, rows, block, element="rgbx")
    return internals.made_of(image, result)


def agrees_with_pillow() -> bool:
    """For noise, in each of the shapes by which its versions choose the order of the passes."""
    noise = np.random.default_rng(0).integers(256, size=1 << 18, dtype=np.uint8).tobytes()
    shapes = {(300, 220): (97, 101), (230, 290): (220, 90), (20, 3400): (13, 300)}
    for source, size in shapes.items():
        image = Image.frombytes("RGB", source, noise)
        if resized(image, (size,), {}).tobytes() != image.resize(size).tobytes():
            return False
    return True
