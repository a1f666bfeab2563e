"""The forms in which frames are handed over. They are decord's own where it is installed."""

import contextlib
import ctypes
import importlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import one_of
from pyvlpre.media.video.stock import Decord
from pyvlpre.runtime import memory

decord: Any = importlib.import_module("decord") if Decord.is_installed() else None


class _Context(NamedTuple):
    device_id: int = 0
    device_type: int = 1


class FrameArray:
    def __init__(self, values: NDArray[np.uint8]) -> None:
        self._values, self.shape, self.dtype, self.ctx = values, values.shape, "uint8", _Context()

    def asnumpy(self) -> NDArray[np.uint8]:
        return self._values.copy()


class _Bridge(threading.local):
    """As in decord, the choice holds only for the thread that makes it."""

    kind = "native"

    def set_bridge(self, new_bridge: str) -> None:
        self.kind = one_of("the bridge", new_bridge, ("native", "torch"))

    def reset_bridge(self) -> None:
        self.kind = "native"

    @contextlib.contextmanager
    def use_torch(self) -> Iterator[None]:
        before, self.kind = self.kind, "torch"
        try:
            yield
        finally:
            self.kind = before


bridge: Any = decord.bridge if decord else _Bridge()


def cpu(dev_id: int = 0) -> Any:
    return decord.cpu(dev_id) if decord else _Context(dev_id)


def filled(shape: tuple[int, ...], fill: Callable[[Any], None]) -> Any:
    """`fill` is given its memory."""
    if decord:
        array = decord.nd.empty(shape, "uint8")
        fill(
            memoryview((ctypes.c_uint8 * math.prod(shape)).from_address(array.handle.contents.data))
        )
        return bridge.bridge_out(array)
    fill(values := memory.allocate(math.prod(shape)).reshape(shape))
    if bridge.kind == "torch":
        import torch

        return torch.from_numpy(values)
    return FrameArray(values)
