"""The size that an image or a frame is given. Every side is a multiple of `factor`."""

import math
import os

from pyvlpre.integrations.qwen_vl_utils._options import Element, number
from pyvlpre.plan import Size
from pyvlpre.runtime import logger

MERGE = 2  # patches along each side of a token

_IMAGE_TOKENS = 4, 16384
_FRAME_TOKENS = 128, 768
_MOST_ASPECT = 200


def smart_resize(
    height: int,
    width: int,
    factor: int,
    min_pixels: float | None = None,
    max_pixels: float | None = None,
) -> tuple[int, int]:
    """The nearest (height, width) in multiples of `factor`, scaled if its area is out of bounds."""
    least = _IMAGE_TOKENS[0] * factor**2 if min_pixels is None else min_pixels
    most = _IMAGE_TOKENS[1] * factor**2 if max_pixels is None else max_pixels
    sides = height, width
    if most < least:
        raise ValueError(f"max_pixels is {most}, which is less than min_pixels, {least}")
    if min(sides) <= 0:
        raise ValueError(f"both sides must be positive, not {width}x{height}")
    if max(sides) / min(sides) > _MOST_ASPECT:
        raise ValueError(f"the aspect ratio of {width}x{height} is over {_MOST_ASPECT}")
    rows, columns = (max(1, round(it / factor)) for it in sides)
    if (area := rows * columns * factor**2) > most:
        divisor = math.sqrt(height * width / most)
        rows, columns = (math.floor(it / divisor / factor) for it in sides)
    elif area < least:
        multiplier = math.sqrt(least / (height * width))
        rows, columns = (math.ceil(it * multiplier / factor) for it in sides)
    return rows * factor, columns * factor


def image_size(element: Element, size: Size, factor: int) -> Size:
    least, most = number(element, "min_pixels"), number(element, "max_pixels")
    return _fitted(element, size, factor, least, most)


def frame_size(element: Element, size: Size, factor: int, num_frames: int) -> Size:
    """Each pair of frames gets a share of `total_pixels`, which `max_pixels` can only lower."""
    least = number(element, "min_pixels", _FRAME_TOKENS[0] * factor**2)
    total = number(element, "total_pixels", _context_length() * factor**2 * 0.9)
    share = max(min(_FRAME_TOKENS[1] * factor**2, total / num_frames * 2), int(least * 1.05))
    if (asked := number(element, "max_pixels", share)) > share:
        logger.warning("max_pixels is %s, but a frame of this video gets at most %s", asked, share)
    return _fitted(element, size, factor, least, min(asked, share))


def _context_length() -> int:
    text = os.environ.get("MODEL_SEQ_LEN", "128000")
    try:
        return int(float(text))
    except (ValueError, OverflowError):
        raise ValueError(f"MODEL_SEQ_LEN must be a number, not {text!r}") from None


def _fitted(
    element: Element, size: Size, factor: int, least: float | None, most: float | None
) -> Size:
    height, width = number(element, "resized_height"), number(element, "resized_width")
    if height is not None and width is not None:
        size, least, most = (width, height), None, None
    height, width = smart_resize(size[1], size[0], factor, least, most)
    if not (height and width):
        raise ValueError(f"with at most {most} pixels, {size[0]}x{size[1]} would lose a whole side")
    return width, height
