"""Getting pixels onto a GPU, as they are: YUV stays YUV, and strides stay strides."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre.pixels import Pixels, Plane

_ALIGNMENT = 256


class Staged(NamedTuple):
    pictures: list[Pixels]  # each plane's memory is now (address, size)
    tensors: list[torch.Tensor]  # these own that memory
    uploaded_bytes: int


def span(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.nbytes


def pinned(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


@functools.cache
def _upload_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _is_on(memory: Any, device: torch.device) -> bool:
    return isinstance(memory, torch.Tensor) and memory.device == device


def upload_bytes(pixels: Pixels, device: torch.device) -> int:
    """Roughly."""
    resident = _is_on(pixels.planes[0].memory, device)
    return 0 if resident else pixels.size[0] * pixels.size[1] * (2 if pixels.matrix else 4)


def _flat(memory: Any) -> NDArray[np.uint8]:
    """From the lowest byte to the highest."""
    array = memory.numpy() if isinstance(memory, torch.Tensor) else np.asarray(memoryview(memory))
    rising = array[tuple(slice(None, None, -1 if it < 0 else 1) for it in array.strides)]
    extent = 1 + sum((n - 1) * it for n, it in zip(rising.shape, rising.strides, strict=True))
    return np.lib.stride_tricks.as_strided(rising, (extent,), (1,), writeable=False)


def _compacted(pixels: Pixels) -> Pixels:
    """A small view of a large array is gathered first, so that the gaps do not travel."""
    width, height = pixels.size
    if pixels.matrix or len(_flat(pixels.planes[0].memory)) <= 8 * width * height:
        return pixels
    planes = []
    for memory, offset, x_stride, y_stride in pixels.planes:
        view = np.lib.stride_tricks.as_strided(
            _flat(memory)[offset:], (height, width), (y_stride, x_stride), writeable=False
        )
        planes.append(Plane(view.copy(), 0, 1, width))
    return Pixels(pixels.size, tuple(planes))


def _on_host(memory: Any, device: torch.device) -> bool:
    return not isinstance(memory, torch.Tensor) or (memory.is_cpu and memory.device != device)


def stage(pictures: Sequence[Pixels], device: torch.device, stream: Any) -> Staged:
    """Makes the pictures readable by work that is queued on `stream` afterwards."""
    pictures = [_compacted(it) if _on_host(it.planes[0].memory, device) else it for it in pictures]
    memories = {id(plane.memory): plane.memory for it in pictures for plane in it.planes}
    hosted = {key: _flat(it) for key, it in memories.items() if _on_host(it, device)}
    tensors = {key: it.to(device) for key, it in memories.items() if key not in hosted}
    if hosted:
        tensors.update(zip(hosted, _upload(list(hosted.values()), device, stream), strict=True))
    spans = {key: span(tensor) for key, tensor in tensors.items()}
    staged = [
        Pixels(size, tuple([Plane(spans[id(it[0])], *it[1:]) for it in planes]), matrix)
        for size, planes, matrix in pictures
    ]
    return Staged(staged, list(tensors.values()), sum(map(len, hosted.values())))


def _upload(
    arrays: list[NDArray[np.uint8]], device: torch.device, stream: Any
) -> list[torch.Tensor]:
    """One copy on a stream of its own, which overlaps whatever `stream` is still computing."""
    starts = np.cumsum([0, *(-(-len(it) // _ALIGNMENT) * _ALIGNMENT for it in arrays)]).tolist()
    places = [slice(start, start + len(it)) for start, it in zip(starts, arrays, strict=False)]
    host = pinned(starts[-1])
    for place, array in zip(places, arrays, strict=True):
        np.copyto(host.numpy()[place], array)
    with torch.cuda.stream(_upload_stream(device)):
        uploaded = host.to(device, non_blocking=True, copy=True)
    stream.wait_stream(_upload_stream(device))
    return [uploaded[place] for place in places]
