"""Getting pixels onto a GPU, as they are: YUV stays YUV, and strides stay strides."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre import _cpu
from pyvlpre.backends.streams import side_stream
from pyvlpre.backends.tensors import as_one
from pyvlpre.media.pixels import Apart, Coded, Pixels, Plane, moved
from pyvlpre.plan.counts import starts
from pyvlpre.runtime.memory import pinned
from pyvlpre.runtime.threads import num_threads

_ALIGNMENT = 256


class Staged(NamedTuple):
    pictures: Sequence[Pixels]  # each plane's memory is now on the device
    tensors: list[torch.Tensor]  # these own that memory
    uploaded_bytes: int = 0
    # What must first be converted: with its planes on the device, and its target.
    coded: Sequence[tuple[Coded, Sequence[Plane], torch.Tensor]] = ()


def _on_host(memory: Any) -> bool:
    return memory.is_cpu if isinstance(memory, torch.Tensor) else type(memory) not in (Apart, Coded)


def room_for(pixels: Pixels) -> int:
    """Roughly, the bytes that staging one of these pictures takes on the device."""
    if isinstance(memory := pixels.planes[0].memory, Coded):
        return 2 * memory.nbytes
    return pixels.size[0] * pixels.size[1] * (2 if pixels.matrix else 4) if _on_host(memory) else 0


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


def in_place(pictures: Sequence[Pixels], device: torch.device) -> Staged | None:
    """If the kernels can read them all where they lie."""
    tensors: list[torch.Tensor] = []
    for memory in _memories(pictures).values():
        own = memory.tensors if isinstance(memory, Apart) else (memory,)
        if not isinstance(own[0], torch.Tensor) or own[0].device != device:
            return None
        tensors += own
    return Staged(pictures, tensors)


def _memories(pictures: Sequence[Pixels | Coded]) -> dict[int, Any]:
    return {id(plane.memory): plane.memory for it in pictures for plane in it.planes}


def stage(pictures: Sequence[Pixels], device: torch.device, stream: Any) -> Staged:
    """Makes the pictures readable by work that is queued on `stream` afterwards."""
    pictures = [_compacted(it) if _on_host(it.planes[0].memory) else it for it in pictures]
    memories = _memories(pictures)
    coded = [memories.pop(key) for key, it in memories.copy().items() if isinstance(it, Coded)]
    loose = {key: _flat(it) for key, it in memories.items() if _on_host(it)}
    planes = _memories(coded)
    pinned_planes = {key: it for key, it in planes.items() if it.is_cpu}
    copies = _upload(loose, pinned_planes, device, stream)
    uploaded_bytes = sum(it.nbytes for it in copies.values())
    others = {key: as_one(it) for key, it in (memories | planes).items() if key not in copies}
    copies |= {key: it.to(device) for key, it in others.items()}
    copies |= {id(it): torch.empty(it.nbytes, dtype=torch.uint8, device=device) for it in coded}
    conversions = [(it, moved(it.planes, copies), copies[id(it)]) for it in coded]
    tensors = [*copies.values(), *others.values()]
    return Staged([it.moved(copies) for it in pictures], tensors, uploaded_bytes, conversions)


def _upload(
    loose: dict[int, NDArray[np.uint8]],
    ready: dict[int, torch.Tensor],
    device: torch.device,
    stream: Any,
) -> dict[int, torch.Tensor]:
    """On a stream of its own, which overlaps whatever `stream` is still computing. `ready` is
    pinned already. The others are first packed together, and travel as one."""
    if not (loose or ready):
        return {}
    uploads = side_stream(device, "uploads")
    with torch.cuda.stream(uploads):
        copies = {key: it.to(device, non_blocking=True) for key, it in ready.items()}
        if loose:
            lengths = [len(it) for it in loose.values()]
            room = [-(-it // _ALIGNMENT) * _ALIGNMENT for it in lengths]
            host, places = pinned(sum(room), device), starts(room)
            _cpu.pack(list(zip(loose.values(), places, strict=True)), host.numpy(), num_threads())
            packed = host.to(device, non_blocking=True)
            for key, start, length in zip(loose, places, lengths, strict=True):
                copies[key] = packed[start : start + length]
    stream.wait_stream(uploads)
    return copies
