"""Image files that a processor is given by name. transformers' own loader decides what they are."""

import base64
import functools
import io
import os
from typing import Any

import cachetools
import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from pyvlpre.errors import LimitError, MediaError
from pyvlpre.media.download import is_url
from pyvlpre.media.image import formats, internals, pillow, rows
from pyvlpre.media.image.pictures import AS_STORED, open_image, plain_rgb
from pyvlpre.media.source import Source, as_source, path_source
from pyvlpre.processors.call import is_on_torch, is_stock
from pyvlpre.runtime.workers import in_parallel

Method = functools.partial[Any]  # the method that a hook stands in front of

_PROBE = Image.fromarray(np.random.default_rng(0).integers(256, size=(7, 5, 3), dtype=np.uint8))


def fetch_images(stock: Method, images: Any) -> Any:
    """The files load side by side."""
    if not (names := dict.fromkeys(it for it in tree_leaves(images) if isinstance(it, str))):
        return stock(images)
    fetch = _unread if stock.args[0]._pyvlpre_settings.counts else _loaded
    loaded = dict(in_parallel(functools.partial(fetch, stock), names))
    return rows.replaced(images, lambda it: loaded[it] if isinstance(it, str) else stock(it))


def _loaded(stock: Method, name: str) -> Any:
    """Our codecs take the files that leave a loader no choice, if it gives what they give."""
    is_file = os.path.isfile(name)  # noqa: PTH113 - it may be far too long for a path
    if is_file and _agrees(stock) and (ours := _tensor(path_source(name))) is not None:
        return ours
    _check_size(name)
    return stock(name)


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


def _tensor(source: Source) -> torch.Tensor | None:
    rgb = plain_rgb(source)
    return None if rgb is None else torch.from_numpy(np.ascontiguousarray(rgb)).permute(2, 0, 1)


def _probe(stock: Method, format: str, **options: Any) -> tuple[Source, Any]:
    """A tiny file, and what the loader makes of it."""
    _PROBE.copy().save(file := io.BytesIO(), format, **options)  # saving changes the image
    return Source("the probe", file.getvalue()), stock(base64.b64encode(file.getvalue()).decode())


@cachetools.cached({}, lambda stock: stock.func)
def _agrees(stock: Method) -> bool:
    """A codec that has not been built is never used, and so cannot disagree."""
    pairs = [(_tensor(file), it) for file, it in (_probe(stock, "JPEG"), _probe(stock, "PNG"))]
    return all(
        type(theirs) is torch.Tensor and ours.stride() == theirs.stride() and ours.equal(theirs)
        for ours, theirs in pairs
        if ours is not None
    )


def _unread(stock: Method, name: str) -> Any:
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


def _turns(stock: Method, jpeg: Source) -> bool:
    """Loaders differ in where they look for an orientation. So this one is given a tiny picture
    with the file's own EXIF and XMP."""
    with jpeg.open() as file, pillow.reporting(jpeg.name):
        segments = formats.open_header(file, jpeg).applist
    if not (metadata := [data for marker, data in segments if marker == "APP1"]):
        return False
    extra = b"".join(b"\xff\xe1" + (len(it) + 2).to_bytes(2, "big") + it for it in metadata)
    _, it = _probe(stock, "JPEG", extra=extra)
    return (it.width if isinstance(it, Image.Image) else it.shape[-1]) != _PROBE.width
