"""Where a processor's inputs become tensors, they become lazy ones instead."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import cachetools
import numpy as np
import torch
from PIL import Image

from pyvlpre.backends.levels import as_levels
from pyvlpre.errors import Unsupported
from pyvlpre.media.arrays import array_pixels, copied
from pyvlpre.media.image.pictures import Picture, detached, open_images
from pyvlpre.processors.call import Call, current
from pyvlpre.processors.fetching import Method, fetch_images
from pyvlpre.processors.shortcuts import center_crop, rescale_and_normalize, resize
from pyvlpre.processors.stand_ins import is_unread, plain_picture
from pyvlpre.processors.videos import fetch_videos
from pyvlpre.runtime import limits

_MODES = ("RGB", "RGBA", "L", "LA", "P", "CMYK")
_PROBE = Image.frombytes("RGB", (5, 7), bytes(it * 37 % 251 for it in range(105)))


def _stand_in(call: Call, value: Any, ndim: int, stated: Any = None) -> Any:
    """For an array or a tensor. A wrong guess at its channels would cost only time."""
    is_tensor = type(value) is torch.Tensor
    if not is_tensor and type(value) is not np.ndarray:
        return value
    shape = tuple(value.shape)
    fits = len(shape) == ndim and 3 in (shape[-3], shape[-1]) and 0 not in shape
    in_floats = ndim == 4 and _is_plain_float(value)
    if not fits or not (in_floats or value.dtype == (torch.uint8 if is_tensor else np.uint8)):
        call.refusals.append("arrays must be uint8 with three channels")
        return value
    layout = "HWC" if shape[-3] != 3 or (stated == "channels_last" and shape[-1] == 3) else "CHW"
    if call.copies_inputs and layout == "CHW" and (not is_tensor or value.is_cpu):
        return _borrowed(call, value)
    return _lazy_copy(call, value, layout)


def _lazy_copy(call: Call, value: Any, layout: str) -> Any:
    shape, in_floats = tuple(value.shape), _is_plain_float(value)
    meta = (
        torch.empty_strided(shape, value.stride(), dtype=torch.uint8, device="meta").clone()
        if type(value) is torch.Tensor
        else torch.empty(shape, dtype=torch.uint8, device="meta")
    )
    open = functools.partial(_open_levels if in_floats else open_images, layout=layout)
    own = copied(value) if call.copies_inputs and not in_floats else value  # as_levels copies
    try:
        lazy = call.stand_in(own, open, meta, "T" * (len(shape) - 3) + layout)
    except Unsupported as error:
        call.refusals.append(str(error))
        return value
    return lazy.float() if in_floats else lazy


def _borrowed(call: Call, value: Any) -> Any:
    """With its channels first, the stock code goes on in the caller's own memory. So it stays real
    up to the first operation that copies it. See Note [Inputs are values]."""
    call.borrowed.append(value)
    call.trace.copy_of = _copy_if_borrowed
    return value


def _copy_if_borrowed(value: Any) -> Any:
    call = current.get()
    if not call or type(value) is not torch.Tensor or value.requires_grad:
        return value
    is_picture = value.ndim in (3, 4) and value.shape[-3] == 3 and value.numel()
    if not (is_picture and value.is_cpu and value.dtype in (torch.uint8, torch.float32)):
        return value
    is_input = any(np.may_share_memory(value.numpy(), np.asarray(it)) for it in call.borrowed)
    return _lazy_copy(call, value, "CHW") if is_input else value


def _is_plain_float(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype == np.float32
    return value.dtype == torch.float32 and value.is_cpu and not value.requires_grad


def _open_levels(frames: Any, layout: str) -> list[Picture]:
    """qwen-vl-utils gives bytes as floats. A remembered call checks its own frames here too."""
    return open_images(as_levels(np.asarray(frames)), layout)


@functools.cache
def _parameters(method: Callable[..., Any]) -> list[str]:
    """Those with a name. It is given all of a call's options, and ignores the rest."""
    return list(inspect.signature(method).parameters)


def _probe_key(stock: Method, mode: str, args: Any, options: Any) -> Any:
    read = [options.get(it) for it in _parameters(stock.func)]
    return type(stock.args[0]), mode, repr((args, read))


@cachetools.cached({}, _probe_key)
def _probed(stock: Method, mode: str, args: Any, options: Any) -> tuple[bool, bool] | None:
    """What the method makes of a small image of that mode. None unless that is three planes of
    bytes; else whether they are the image's own, and whether they lie one after the other."""
    result = stock(probe := _PROBE.convert(mode), *args, **options)
    if type(result) is not torch.Tensor or (result.shape, result.dtype) != ((3, 7, 5), torch.uint8):
        return None
    return np.array_equal(result.permute(1, 2, 0), np.asarray(probe)), result.is_contiguous()


def _open_plain(image: Image.Image) -> list[Picture]:
    return [plain_picture(image)]


def _open_detached(image: Image.Image) -> list[Picture]:
    if is_unread(image):
        return _open_plain(image)
    image.load()  # with Pillow's own errors
    return [detached(plain_picture(image))]


def process_image(stock: Method, image: Any, *args: Any, **options: Any) -> Any:
    def converted(image: Any) -> Any:
        return stock(image, *args, **options)

    if not (call := current.get()):
        return converted(image)
    if not isinstance(image, Image.Image):
        return converted(_stand_in(call, image, 3, options.get("input_data_format")))
    name = str(getattr(image, "filename", "") or "the image")
    limits.check_size(image.size, name)
    is_usual = image.mode in _MODES and min(image.size) > 4
    found = _probed(stock, image.mode, args, options) if is_usual else None
    is_plain = bool(found and found[0]) and not image.has_transparency_data
    if not found or (call.copies_inputs and not is_plain):
        return _stand_in(call, converted(image), 3)
    is_planar = found[1]

    def open_converted(image: Image.Image) -> list[Picture]:  # on our threads, by the stock code
        return [
            Picture(name, image.size, lambda: array_pixels(converted(image), "CHW", name), False)
        ]

    width, height = image.size
    strides = (width * height, width, 1) if is_planar else (1, 3 * width, 3)
    meta = torch.empty_strided((3, height, width), strides, dtype=torch.uint8, device="meta")
    call.is_repeatable &= is_plain
    open_plain = _open_detached if call.copies_inputs else _open_plain
    return call.stand_in(image, open_plain if is_plain else open_converted, meta, "CHW")


@cachetools.cached({}, lambda stock, _: stock.func)
def _turns_tensors(stock: Method, options: Any) -> bool:
    """Older versions put the channels of a video's array first, but leave those of a tensor."""
    probe = torch.zeros(1, 5, 7, 3, dtype=torch.uint8)
    return stock([probe], **options | {"input_data_format": None})[0].shape != probe.shape


def prepare_input_videos(stock: Method, videos: Any, **options: Any) -> Any:
    from transformers.image_utils import infer_channel_dimension_format

    if not (call := current.get()):
        return stock(videos, **options)
    stated, lazy = options.get("input_data_format"), []
    turns_tensors = _turns_tensors(stock, options)
    for video in videos:
        lazy.append(_stand_in(call, video, 4, stated))
        is_ours = type(video) is np.ndarray and lazy[-1] is not video and not turns_tensors
        if is_ours and (stated or infer_channel_dimension_format(video)) == "channels_last":
            lazy[-1] = lazy[-1].permute(0, 3, 1, 2).contiguous()
    return stock(lazy, **options)


FOR_ALL: dict[str, Callable[..., Any]] = {"fetch_images": fetch_images}
FOR_TORCH: dict[str, Callable[..., Any]] = {
    "process_image": process_image,
    "_process_image": process_image,
    "_prepare_input_videos": prepare_input_videos,
    "fetch_videos": fetch_videos,
    "resize": resize,
    "center_crop": center_crop,
    "rescale_and_normalize": rescale_and_normalize,
}
