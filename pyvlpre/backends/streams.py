"""CUDA streams of our own, and keeping memory for as long as a stream needs it."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_keeper = ThreadPoolExecutor(1, "pyvlpre-keep")  # its thread starts when it is first needed


@functools.cache
def side_stream(device: torch.device, purpose: str) -> Any:
    """Always the same one, because torch caches freed memory for each stream apart."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def made_aside(
    device: torch.device, make: Callable[[], T], values_of: Callable[[T], Iterable[Any]]
) -> Callable[[], T]:
    """Makes a result on a stream of its own, so that it overlaps the caller's work on the GPU.
    The function that is returned hands it over, with its tensors, to the stream then current."""
    if device.type != "cuda":
        result = make()
        return lambda: result
    # Alone, the stream's guard would end by creating a context on this thread's first device.
    with torch.cuda.device(device), torch.cuda.stream(aside := side_stream(device, "ahead")):
        result, complete = make(), aside.record_event()

    def take() -> T:
        (stream := torch.cuda.current_stream(device)).wait_event(complete)
        for value in values_of(result):
            if isinstance(value, torch.Tensor) and value.device == device:
                value.record_stream(stream)
        return result

    return take


def keep_until_used(tensors: Iterable[torch.Tensor], stream: Any) -> None:
    """Keeps their memory from other use until the work now queued on `stream` is done.

    torch can do that for memory of its own. Memory from DLPack goes back to its owner as soon as
    the last tensor on it is dropped, so a thread holds such tensors and waits.
    """
    foreign = []
    for tensor in tensors:
        if tensor.untyped_storage().resizable():  # torch can resize only what it allocated
            tensor.record_stream(stream)
        else:
            foreign.append(tensor)
    if foreign:
        used = stream.record_event(torch.cuda.Event(blocking=True))  # type: ignore[no-untyped-call]
        try:
            _keeper.submit(_hold, foreign, used)
        except RuntimeError:  # the main thread has ended, and executors take no more work
            used.synchronize()


def _hold(tensors: list[torch.Tensor], used: Any) -> None:
    torch.cuda.set_device(tensors[0].device)  # or this thread might start up the first GPU
    used.synchronize()
