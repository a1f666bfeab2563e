"""Arrays and tensors as pixels, without a copy."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard, Union

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import MediaError, one_of
from pyvlpre.media.pixels import Apart, Pixels, strided_planes
from pyvlpre.plan import Size
from pyvlpre.runtime import limits
from pyvlpre.runtime.tensors import dtype_named, is_tensor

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
    if array.dtype != (dtype_named("uint8") if of_torch else np.uint8):
        raise MediaError(f"{name}: pixels must be uint8, not {array.dtype}")
    if layout is not None:
        one_of("layout", layout, ("HWC", "CHW"))
    view: Any = array
    try:
        found = _arrangement(
            view.shape, view.stride() if of_torch else view.strides, layout, of_torch, stacked
        )
    except _ShapeError as error:
        raise MediaError(f"{name}: {error}") from None
    limits.check_size(found.size, name)
    if found.channels == 4:
        last = view.swapaxes(-3, -2).swapaxes(-2, -1) if found.is_channels_first else view
        return array_pixels(_on_white(last), "HWC", name, stacked)
    needs_a_view = of_torch and not view.is_contiguous()
    memory = view.as_strided((found.extent,), (1,)) if needs_a_view else view
    planes = strided_planes(memory, found.strides, found.offset)
    return Pixels(found.size, planes, None, found.stack_height, found.stack_stride)


class _ShapeError(Exception):
    pass


class _Arrangement(NamedTuple):
    size: Size
    channels: int
    is_channels_first: bool
    strides: tuple[int, int, int]  # between rows, pixels and channels
    stack_height: int
    stack_stride: int
    offset: int  # of the first value from the lowest
    extent: int  # from the lowest to the highest


@functools.lru_cache(maxsize=256)
def _arrangement(
    whole: tuple[int, ...],
    strides: tuple[int, ...],
    layout: str | None,
    tensor: bool,
    stacked: bool,
) -> _Arrangement:
    axes = list(zip(whole, strides, strict=True))
    count, stack_stride = axes.pop(0) if stacked else (1, 0)
    if 0 in (shape := tuple(length for length, _ in axes)):
        raise _ShapeError(f"the image is empty: its shape is {shape}")
    is_first = _is_channels_first(shape, layout, tensor)
    channels, channel_stride = (1, 0) if len(axes) == 2 else axes.pop(0 if is_first else 2)
    (height, y_stride), (width, x_stride) = axes
    steps = y_stride, x_stride, channel_stride * (channels > 1)
    runs = [(length - 1) * it for length, it in zip(whole, strides, strict=True)]
    offset, extent = -sum(it for it in runs if it < 0), 1 + sum(map(abs, runs))
    return _Arrangement(
        (width, height), channels, is_first, steps, count, stack_stride, offset, extent
    )


def stack_on_a_gpu(values: Any, layout: str | None, name: str) -> Pixels | None:
    """Of a tensor with an axis of pictures, or of a list of tensors that lie alike."""
    if is_tensor(values):
        is_batch = values.is_cuda and values.ndim == 4 and values.shape[0]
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


def _is_channels_first(shape: tuple[int, ...], layout: str | None, tensor: bool) -> bool:
    allowed = [layout] if layout else ["HWC", "CHW"] if tensor else ["HWC"]
    if len(shape) == 2:
        return False
    fitting = [it for it in allowed if len(shape) == 3 and shape[it.index("C")] in _CHANNELS]
    if not fitting:
        raise _ShapeError(
            f"the shape {shape} is not {' or '.join(allowed)} with 1, 3 or 4 channels"
        )
    if len(fitting) > 1:
        raise _ShapeError(f"the shape {shape} reads both ways; pass layout='HWC' or 'CHW'")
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
