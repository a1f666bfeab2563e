"""Our codecs, behind vLLM's own checks of an image's format and size."""

import functools
import io
from collections.abc import Callable
from typing import Any

from PIL import Image
from vllm.multimodal import parse
from vllm.multimodal.media import image as stock_module

from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.image import internals, native, pillow
from pyvlpre.media.image.pictures import at_hand, plain_rgb
from pyvlpre.media.pixels import Pixels
from pyvlpre.media.source import Source
from pyvlpre.processors.stand_ins import Opened, is_unread
from pyvlpre.runtime import logger
from pyvlpre.runtime.rebinding import calling_instead


def replacements() -> list[tuple[Any, str, Any]]:
    stock = stock_module.ImageMediaIO.load_bytes
    if not (faster := calling_instead(stock, stock_module.normalize_image, _upright)):
        raise RuntimeError("pyvlpre's hooks do not fit the way in which this vLLM loads images")

    @functools.wraps(stock)
    def load_bytes(self: Any, data: bytes) -> Any:
        if self.image_mode not in ("RGB", None):
            return stock(self, data)
        result = faster(self, data)
        result.media = getattr(result.media, "pyvlpre_image", result.media)
        return result

    return [
        (stock_module.ImageMediaIO, "load_bytes", load_bytes),
        (parse, "normalize_image", _upright_again),
    ]


def _upright_again(image: Image.Image) -> Image.Image:
    """The parser would copy each image in order to turn it, but ours have no orientation left."""
    return image if is_unread(image) else stock_module.normalize_image(image)


def _upright(normalize: Callable[[Any], Image.Image], image: Image.Image) -> Image.Image:
    """vLLM goes on to load what this returns, which would copy our pixels. So it gets one pixel,
    with the real image attached."""
    if not (pixels := _decoded(normalize, image)):
        return normalize(image)
    logger.debug("the image: decoded by our own codec")
    carrier: Any = Image.new("RGB", (1, 1))
    carrier.pyvlpre_image = Opened(at_hand("the image", pixels))
    return carrier


def _decoded(normalize: Callable[[Any], Image.Image], image: Image.Image) -> Pixels | None:
    if image.mode != "RGB" or image.format not in ("JPEG", "MPO", "PNG"):
        return None
    data = internals.file_of(image).getvalue()
    if image.format == "PNG":
        rgb = plain_rgb(Source("the image", data))
        return None if rgb is None else array_pixels(rgb, "HWC", "the image")
    # vLLM leaves a photo as it is stored if it cannot rewrite the metadata.
    probe = Image.frombytes("L", (2, 2), bytes(range(4)))
    probe.info = dict(image.info)
    is_turned = normalize(probe).tobytes() != probe.tobytes()
    pixels = native.decode_jpeg(io.BytesIO(data), image.size)
    return pixels.oriented(pillow.exif_orientation(image)) if pixels and is_turned else pixels
