"""Encoded images, as bytes or as the rows of the `datasets` library, decoded as it does."""

import functools
import inspect
import io
import sys
from collections.abc import Callable, Mapping
from typing import Any

from PIL import ExifTags, Image, ImageOps

from pyvlpre.errors import MediaError
from pyvlpre.media.image import native, pillow
from pyvlpre.media.source import path_source
from pyvlpre.media.urls import public_name
from pyvlpre.runtime import limits
from pyvlpre.runtime.workers import in_parallel


def with_decoded_images(
    function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments for a function that calls one of them `images`."""
    if "images" in options:
        return args, options | {"images": _decoded(options["images"])}
    if (n := _position_of_images(function)) < len(args):
        args = (*args[:n], _decoded(args[n]), *args[n + 1 :])
    return args, options


@functools.cache
def _position_of_images(function: Callable[..., Any]) -> int:
    names = list(inspect.signature(function).parameters)
    return names.index("images") if "images" in names else sys.maxsize


def _decoded(images: Any) -> Any:
    """An image or nested lists of them, with a PIL image for each that is encoded."""
    if not (found := _encoded(images)):
        return images
    loaded = dict(in_parallel(lambda n: _load(found[n], f"image {n}"), range(len(found))))
    in_order = (loaded[n] for n in range(len(found)))
    return replaced(images, lambda it: next(in_order) if _encoded(it) else it)


def replaced(images: Any, change: Callable[[Any], Any]) -> Any:
    """For an image, or nested lists of them."""
    if isinstance(images, list | tuple):
        return [replaced(it, change) for it in images]
    return change(images)


def _encoded(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [it for part in value for it in _encoded(part)]
    is_row = isinstance(value, Mapping) and ("bytes" in value or "path" in value)
    return [value] if is_row or isinstance(value, bytes | bytearray | memoryview) else []


def _load(value: Any, label: str) -> Image.Image:
    row = value if isinstance(value, Mapping) else {"bytes": value}
    data, path = row.get("bytes"), str(row.get("path") or "")
    name = public_name(path) or label
    if data is None and (not path or "://" in path):
        raise MediaError(f"{name}: the row has neither bytes nor the path of a local file")
    opened = path_source(path).open() if data is None else io.BytesIO(data)
    with opened as file, pillow.reporting(name):
        image = Image.open(file)
        limits.check_size(image.size, name)
        native.load(image)
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
        return ImageOps.exif_transpose(image) if is_turned else image
