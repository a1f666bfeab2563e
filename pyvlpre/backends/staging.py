"""Getting pixels onto a GPU, as they are: YUV stays YUV, and strides stay strides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.backends.streams import side_stream
from pyvlpre.media.pixels import Pixels, Plane
from pyvlpre.runtime.threads import num_threads

_ALIGNMENT = 256


class Staged(NamedTuple):
    pictures: Sequence[Pixels]  # each plane's memory is now a tensor on the device
    tensors: list[torch.Tensor]  # these own that memory
    uploaded_bytes: int


def pinned(size: int) -> torch.Tensor:
    """torch keeps such memory from being used again until its copies are done."""
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


def _on_host(memory: Any) -> bool:
    return not isinstance(memory, torch.Tensor) or memory.is_cpu


def upload_bytes(pixels: Pixels) -> int:
    """Roughly."""
    if not _on_host(pixels.planes[0].memory):
        return 0
    return pixels.size[0] * pixels.size[1] * (2 if pixels.matrix else 4)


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


def stage(pictures: Sequence[Pixels], device: torch.device, stream: Any) -> Staged:
    """Makes the pictures readable by work that is queued on `stream` afterwards."""
    pictures = [_compacted(it) if _on_host(it.planes[0].memory) else it for it in pictures]
    memories = {id(plane.memory): plane.memory for it in pictures for plane in it.planes}
    hosted = {key: _flat(it) for key, it in memories.items() if _on_host(it)}
    resident = {key: it for key, it in memories.items() if key not in hosted}
    copies = {key: it.to(device) for key, it in resident.items() if it.device != device}
    if hosted:
        copies.update(zip(hosted, _upload(list(hosted.values()), device, stream), strict=True))
    if copies:
        pictures = [it.moved(copies) for it in pictures]
    return Staged(pictures, list((resident | copies).values()), sum(map(len, hosted.values())))


def _upload(
    arrays: list[NDArray[np.uint8]], device: torch.device, stream: Any
) -> list[torch.Tensor]:
    """One copy on a stream of its own, which overlaps whatever `stream` is still computing."""
    starts = np.cumsum([0, *(-(-len(it) // _ALIGNMENT) * _ALIGNMENT for it in arrays)]).tolist()
    host, placed = pinned(starts.pop()), list(zip(arrays, starts, strict=True))
    _cpu.pack(placed, host.numpy(), num_threads())
    uploads = side_stream(device, "uploads")
    with torch.cuda.stream(uploads):
        uploaded = host.to(device, non_blocking=True)
    stream.wait_stream(uploads)
    return [uploaded[start : start + len(array)] for array, start in placed]
