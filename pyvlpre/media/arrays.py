"""Arrays and tensors as pixels, without a copy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import MediaError, one_of
from pyvlpre.media.pixels import Apart, Pixels, strided_planes
from pyvlpre.runtime import limits
from pyvlpre.runtime.tensors import is_tensor

if TYPE_CHECKING:
    import torch

Array: TypeAlias = Union[NDArray[Any], "torch.Tensor"]

_CHANNELS = (1, 3, 4)


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) or is_tensor(value)


def array_pixels(array: Array, layout: str | None, name: str, stacked: bool = False) -> Pixels:
    """Grey, RGB or RGBA. Only RGBA is copied, to put it on white.

    If `stacked`, the first axis counts pictures.
    """
    of_torch = not isinstance(array, np.ndarray)
    if str(array.dtype) != "torch.uint8" if of_torch else array.dtype != np.uint8:
        raise MediaError(f"{name}: pixels must be uint8, not {array.dtype}")
    count, *shape = array.shape if stacked else (1, *array.shape)
    if 0 in shape:
        raise MediaError(f"{name}: the image is empty: its shape is {tuple(shape)}")
    view: Any = array[..., None] if len(shape) == 2 else array
    if _is_channels_first(tuple(shape), layout, of_torch, name):
        view = view.swapaxes(-3, -2).swapaxes(-2, -1)
    *_, height, width, channels = view.shape
    limits.check_size((width, height), name)
    if channels == 4:
        view, channels = _on_white(view), 3
    *outer, y_stride, x_stride, channel_stride = view.stride() if of_torch else view.strides
    stack_stride, channel_stride = sum(outer), channel_stride if channels == 3 else 0
    runs = (
        (count - 1) * stack_stride,
        (height - 1) * y_stride,
        (width - 1) * x_stride,
        2 * channel_stride,
    )
    memory = view.as_strided((1 + sum(runs),), (1,)) if of_torch else view
    offset = 0 if of_torch else -sum([run for run in runs if run < 0])
    planes = strided_planes(memory, (y_stride, x_stride, channel_stride), offset)
    return Pixels((width, height), planes, None, count, stack_stride)


def stack_on_a_gpu(values: Any, layout: str | None, name: str) -> Pixels | None:
    """Of a tensor with an axis of pictures, or of a list of tensors that lie alike."""
    if is_tensor(values):
        is_batch = values.is_cuda and values.ndim == 4 and len(values)
        return array_pixels(values, layout, name, stacked=True) if is_batch else None
    if not (isinstance(values, list | tuple) and len(values) > 1 and _lie_alike(values)):
        return None
    first = array_pixels(values[0], layout, name)
    flat = first.planes[0].memory
    if flat.data_ptr() != values[0].data_ptr():  # it has been put on white
        return None
    stack = first.moved({id(flat): Apart(tuple(values), flat.nbytes)})
    return stack._replace(stack_height=len(values), stack_stride=flat.nbytes)


def _lie_alike(values: Sequence[Any]) -> bool:
    if not (is_tensor(values[0]) and values[0].is_cuda and len(set(map(type, values))) == 1):
        return False
    return len({(it.shape, it.stride(), it.dtype, it.get_device()) for it in values}) == 1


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


def copied(array: Array) -> Array:
    """See Note [torch's threads], as for the next."""
    if isinstance(array, np.ndarray):
        return array.copy()
    import torch

    is_plain = array.is_cpu and array.dtype == torch.uint8
    return torch.from_numpy(array.numpy().copy()) if is_plain else array.clone()


def _on_white(rgba: Any) -> Array:
    if is_tensor(rgba) and rgba.is_cpu:
        import torch

        return torch.from_numpy(_on_white(rgba.numpy()))
    wide: Any = rgba.int() if is_tensor(rgba) else rgba.astype(np.uint16)
    alpha = wide[..., 3:]
    blended = (wide[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255
    return blended.byte() if is_tensor(rgba) else blended.astype(np.uint8)


def overlaps(pixels: Pixels, tensor: Any) -> bool:
    """Whether it is a plain, contiguous tensor that lies partly within an array's pixels."""
    import torch

    is_plain = isinstance(tensor, torch.Tensor) and tensor.ndim and not tensor.requires_grad
    if not (is_plain and tensor.is_contiguous()):
        return False
    memory = pixels.planes[0].memory
    if isinstance(memory, torch.Tensor):
        memory = Apart((memory,), memory.nbytes)
    if not isinstance(memory, Apart):
        return tensor.is_cpu and np.may_share_memory(memory, tensor.view(torch.uint8).numpy())
    low, high = tensor.data_ptr() - memory.each, tensor.data_ptr() + tensor.nbytes
    is_beside = memory.tensors[0].device == tensor.device
    return is_beside and any(low < it.data_ptr() < high for it in memory.tensors)
