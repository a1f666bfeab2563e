"""Image files that a processor is given by name. transformers' own loader decides what they are."""

import functools
import io
import os
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from pyvlpre.errors import LimitError, MediaError
from pyvlpre.media.download import is_url
from pyvlpre.media.image import formats, internals, pillow
from pyvlpre.media.image.pictures import AS_STORED, open_image, plain_rgb
from pyvlpre.media.source import Source, as_source, path_source
from pyvlpre.processors.calls import is_on_torch, is_stock, manner
from pyvlpre.runtime.workers import in_parallel

Stock = functools.partial[Any]  # the method that a hook stands in front of

_PROBE = Image.fromarray(np.random.default_rng(0).integers(256, size=(7, 5, 3), dtype=np.uint8))
_agreeing: dict[Callable[..., Any], bool] = {}


def fetch_images(stock: Stock, images: Any) -> Any:
    """The files load side by side."""

    def names(value: Any) -> list[str]:
        if isinstance(value, list | tuple):
            return [name for it in value for name in names(it)]
        return [value] if isinstance(value, str) else []

    def replaced(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [replaced(it) for it in value]
        return loaded[value] if isinstance(value, str) else stock(value)

    if not (distinct := dict.fromkeys(names(images))):
        return stock(images)
    fetch = functools.partial(_unread if manner.get().counts else _loaded, stock)
    loaded = dict(in_parallel(fetch, distinct))
    return replaced(images)


def _loaded(stock: Stock, name: str) -> Any:
    """Our codecs take the files that leave a loader no choice, if it gives what they give."""
    if stock.func not in _agreeing:
        _agreeing[stock.func] = all(_agrees(stock, it) for it in (".jpg", ".png"))
    ours = _tensor(name) if _agreeing[stock.func] else None
    if ours is None:
        _check_size(name)
    return stock(name) if ours is None else ours


def _check_size(name: str) -> None:
    """Before the stock loader decodes it. Any other fault is for that to report."""
    try:
        is_text = not (is_url(name) or name.startswith("data:") or os.path.isfile(name))  # noqa: PTH113
        source = as_source(f"data:;base64,{name}" if is_text else name, "the image")
        with source.open() as file, pillow.reporting(source.name):
            formats.open_header(file, source)
    except LimitError:
        raise
    except MediaError:
        pass


def _tensor(name: str) -> torch.Tensor | None:
    is_file = os.path.isfile(name)  # noqa: PTH113 - it may be far too long for a path
    rgb = plain_rgb(path_source(name)) if is_file else None
    return None if rgb is None else torch.from_numpy(np.ascontiguousarray(rgb)).permute(2, 0, 1)


def _agrees(stock: Stock, suffix: str) -> bool:
    with tempfile.NamedTemporaryFile(suffix=suffix) as file:
        _PROBE.copy().save(file.name)  # saving puts its settings on the image, which threads share
        ours, theirs = _tensor(file.name), stock(file.name)
    if ours is None:
        return True  # that codec has not been built
    return type(theirs) is torch.Tensor and ours.stride() == theirs.stride() and ours.equal(theirs)


def _unread(stock: Stock, name: str) -> Any:
    """An image of the size in the file's header, which the stock loader fills if it is read.

    A Pillow class always reads it. None of transformers' own looks at the values to decide how many
    tokens there are, so those get a blank.
    """

    def load() -> Image.Image:
        if is_stock(processor := stock.args[0]) and not is_on_torch(type(processor)):
            return Image.new("RGB", size, "grey")
        it = stock(name)
        return it if isinstance(it, Image.Image) else Image.fromarray(it.permute(1, 2, 0).numpy())

    try:
        shown, stored = (
            open_image(name, style=AS_STORED._replace(exif=it)) for it in (True, False)
        )
    except LimitError:
        raise
    except MediaError:  # a URL, say
        return stock(name)
    if not stored.jpeg and shown.size != stored.size:
        return stock(name)
    is_turned = stored.jpeg and _turns(stock, stored.jpeg[0])
    size = (stored.size[1], stored.size[0]) if is_turned else stored.size
    return internals.Deferred(size, load)


def _turns(stock: Stock, jpeg: Source) -> bool:
    """Loaders differ in where they look for an orientation. So this one is given a tiny picture
    with the file's own EXIF and XMP."""
    with jpeg.open() as file, pillow.reporting(jpeg.name):
        segments = formats.open_header(file, jpeg).applist
    if not (metadata := [data for marker, data in segments if marker == "APP1"]):
        return False
    extra = b"".join(b"\xff\xe1" + (len(it) + 2).to_bytes(2, "big") + it for it in metadata)
    _PROBE.copy().save(probe := io.BytesIO(), "JPEG", extra=extra)
    with tempfile.NamedTemporaryFile(suffix=".jpg", buffering=0) as temporary:
        temporary.write(probe.getvalue())
        it = stock(temporary.name)
    return (it.width if isinstance(it, Image.Image) else it.shape[-1]) != _PROBE.width
