"""Arrays and tensors as pixels, without a copy."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre import limits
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
    view: Any = array[..., None] if len(shape) == 2 else array
    if channels_first:
        view = view.swapaxes(0, 1).swapaxes(1, 2)
    limits.check_size((view.shape[1], view.shape[0]), name)
    if view.shape[2] == 4:
        view = _on_white(view)
    height, width, channels = view.shape
    steps = view.stride() if isinstance(view, torch.Tensor) else view.strides
    runs = [(n - 1) * step for n, step in zip(view.shape, steps, strict=True)]
    memory = view.as_strided((1 + sum(runs),), (1,)) if isinstance(view, torch.Tensor) else view
    strides = (steps[0], steps[1], steps[2] if channels == 3 else 0)
    return strided(memory, (width, height), strides, -sum(min(0, run) for run in runs))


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


def _on_white(rgba: Array) -> Array:
    wide: Any = rgba.int() if isinstance(rgba, torch.Tensor) else rgba.astype(np.uint16)
    alpha = wide[..., 3:]
    blended = (wide[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255
    return blended.byte() if isinstance(rgba, torch.Tensor) else blended.astype(np.uint8)
