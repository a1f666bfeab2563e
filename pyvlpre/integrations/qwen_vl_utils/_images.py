"""Images, which Pillow's bicubic filter resizes. Like the original, it ignores EXIF orientation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pyvlpre.errors import positive_int
from pyvlpre.functions import resized
from pyvlpre.integrations.qwen_vl_utils._options import Element, naming
from pyvlpre.integrations.qwen_vl_utils._sizes import MERGE, image_size
from pyvlpre.integrations.qwen_vl_utils._sources import fetched
from pyvlpre.media.image import formats, pillow
from pyvlpre.media.image.pictures import AS_STORED, Picture, open_image
from pyvlpre.media.source import as_source, is_source
from pyvlpre.plan import Size
from pyvlpre.runtime.workers import in_parallel


def _flattened(image: Image.Image) -> Image.Image:
    """Only RGBA goes on white. Other modes lose their transparency."""
    return pillow.as_shown(image) if image.mode == "RGBA" else image


_STYLE = AS_STORED._replace(flatten=_flattened)


class Resizing(NamedTuple):
    picture: Picture
    size: Size
    info: dict[Any, Any]  # Pillow hands it on, and a later loader may turn the image by it

    def pixels(self) -> NDArray[np.uint8]:
        return resized(self.picture, self.size).numpy()


def resizings(values: Sequence[Any], options: Sequence[Element], factor: int) -> list[Resizing]:
    result = []
    for number, (value, own) in enumerate(zip(fetched(values), options, strict=True)):
        picture, info = _opened(value, f"image {number}")
        if isinstance(value, Image.Image) and sum(it is value for it in values) > 1:
            picture.load()  # two threads must not load one lazy image
        with naming(picture.name):
            result.append(Resizing(picture, image_size(own, picture.size, factor), info))
    return result


def _opened(value: Any, label: str) -> tuple[Picture, dict[Any, Any]]:
    if not is_source(value):
        picture = open_image(value, style=_STYLE, label=label)
        with pillow.reporting(picture.name):
            return picture, _info(value) if isinstance(value, Image.Image) else {}
    picture = open_image(source := as_source(value, label), style=_STYLE)
    with source.open() as file, pillow.reporting(source.name):
        return picture, _info(formats.open_header(file, source))


def _info(image: Image.Image) -> dict[Any, Any]:
    if image.mode == "RGBA":
        return {}
    if "transparency" in image.info:  # the conversion restates it or drops it
        return image.crop((0, 0, 1, 1)).convert("RGB").info
    return dict(image.info)


def fetch_images(elements: Sequence[Element], image_patch_size: int) -> list[Image.Image]:
    def image(number: int) -> Image.Image:
        result = Image.fromarray(work[number].pixels())
        result.info = work[number].info
        return result

    factor = MERGE * positive_int("image_patch_size", image_patch_size)
    work = resizings([it.get("image", it.get("image_url")) for it in elements], elements, factor)
    images = dict(in_parallel(image, range(len(work))))
    return [images[number] for number in range(len(work))]


def fetch_image(ele: Element, image_patch_size: int = 14) -> Image.Image:
    """The RGB image of one element of a message, at the size that the model takes."""
    return fetch_images([ele], image_patch_size)[0]
