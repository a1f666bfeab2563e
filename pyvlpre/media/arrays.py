"""Arrays and tensors as pixels, without a copy."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre.errors import MediaError, one_of
from pyvlpre.pixels import Pixels, strided

Array = NDArray[Any] | torch.Tensor

_CHANNELS = (1, 3, 4)


def array_pixels(array: Array, layout: str | None, name: str) -> Pixels:
    """Grey, RGB or RGBA. Only RGBA is copied, to put it on white."""
    if array.dtype not in (np.dtype(np.uint8), torch.uint8):
        raise MediaError(f"{name}: pixels must be uint8, not {array.dtype}")
    shape = tuple(array.shape)
    if 0 in shape:
        raise MediaError(f"{name}: the image is empty: its shape is {shape}")
    channels_first = _is_channels_first(shape, layout, isinstance(array, torch.Tensor), name)
    view = array.cpu().numpy() if isinstance(array, torch.Tensor) else array
    if view.ndim == 2:
        view = view[..., None]
    elif channels_first:
        view = view.transpose(1, 2, 0)
    if view.shape[2] == 4:
        view = _on_white(view)
    height, width, channels = view.shape
    y_stride, x_stride, channel_stride = view.strides
    offset = -sum(min(0, (n - 1) * step) for n, step in zip(view.shape, view.strides, strict=True))
    strides = (y_stride, x_stride, channel_stride if channels == 3 else 0)
    return strided(view, (width, height), strides, offset)


def _is_channels_first(shape: tuple[int, ...], layout: str | None, tensor: bool, name: str) -> bool:
    if layout is not None:
        allowed = [one_of("layout", layout, ("HWC", "CHW"))]
    else:
        allowed = ["HWC", "CHW"] if tensor else ["HWC"]
    if len(shape) == 2:
        return False
    fitting = [it for it in allowed if len(shape) == 3 and shape[it.index("C")] in _CHANNELS]
    if not fitting:
        raise MediaError(
            f"{name}: the shape {shape} is not {' or '.join(allowed)} with 1, 3 or 4 channels"
        )
    if len(fitting) > 1:
        raise MediaError(f"{name}: the shape {shape} reads both ways; pass layout='HWC' or 'CHW'")
    return fitting == ["CHW"]


def _on_white(rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
    alpha = rgba[..., 3:].astype(np.uint16)
    return ((rgba[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255).astype(np.uint8)
