"""The graph, and running it. It only decodes: DALI's resize is not Pillow's."""

import collections
import importlib
import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from pyvlpre.media.gpu import nvdec
from pyvlpre.runtime.threads import num_threads

BATCH_SIZE = 32


class DaliError(RuntimeError):
    pass


class Sample(NamedTuple):
    data: bytes  # a JPEG file, or a video file
    frames: Sequence[int] = ()  # those that are wanted of a video


def library() -> Any:
    try:
        return importlib.import_module("nvidia.dali")
    except ImportError as error:
        raise ImportError("this needs NVIDIA DALI: install pyvlpre's dali extra") from error


def define(backend: str, device_id: int | None, batch_size: int, with_video: bool) -> Any:
    """`backend` is DALI's "cpu" or "mixed". Each sample comes out as frames, even a JPEG."""
    dali = library()
    fn, types = dali.fn, dali.types

    def graph() -> Any:
        data = fn.external_source(name="data", dtype=types.UINT8, ndim=1)
        frames = fn.external_source(name="frames", dtype=types.INT32, ndim=1)
        is_video = fn.external_source(name="is_video", dtype=types.BOOL, ndim=0)
        if with_video and is_video:  # DALI turns this into a split of the batch
            # By default a frame that does not exist would come back black.
            decoded = fn.decoders.video(
                data, frames=frames, pad_mode="none", device=backend, affine=False
            )
        else:
            options = {"adjust_orientation": False, "jpeg_fancy_upsampling": True}
            image = fn.decoders.image(data, device=backend, affine=False, **options)
            decoded = fn.expand_dims(image, axes=0, new_axis_names="F")
        return decoded

    return dali.pipeline_def(graph, enable_conditionals=True)(
        batch_size=batch_size,
        num_threads=min(num_threads(), 16),
        device_id=device_id,
        prefetch_queue_depth=1,
    )


class Decoder:
    """One pipeline, which callers use in turn. It is built when it is first needed."""

    def __init__(self, device: torch.device, batch_size: int) -> None:
        self._device, self._batch_size = device, batch_size
        self._pipeline: Any = None
        self._lock = threading.Lock()

    def run(self, samples: Sequence[Sample]) -> list[torch.Tensor]:
        """uint8 [frames, height, width, 3] for each, in DALI's memory, on the current stream."""
        on_gpu = self._device.type == "cuda"
        with self._lock:
            pipeline, self._pipeline = self._pipeline, None  # an error can leave it broken
            if pipeline is None:
                backend, number = ("mixed", self._device.index) if on_gpu else ("cpu", None)
                with_video = not (on_gpu and nvdec.driver_fault())
                pipeline = define(backend, number, self._batch_size, with_video)
            try:
                (batch,) = pipeline.run(
                    torch.cuda.current_stream(self._device) if on_gpu else None,
                    data=[np.frombuffer(it.data, np.uint8) for it in samples],
                    frames=[np.array(it.frames or [0], np.int32) for it in samples],
                    is_video=[np.array(bool(it.frames)) for it in samples],
                )
            except Exception as error:
                lines = [line for line in str(error).splitlines() if line.strip()]
                raise DaliError(" ".join(lines[:6])) from error
            self._pipeline = pipeline
            return [torch.utils.dlpack.from_dlpack(batch[n]) for n in range(len(batch))]


_idle: dict[torch.device, list[Decoder]] = collections.defaultdict(list)
_inherited: list[Any] = []
_MOST_RUNNING = 2  # each keeps its threads, its decoders and the memory of a batch
_running = threading.Semaphore(_MOST_RUNNING)


def _abandon() -> None:
    """In a forked child their threads are gone, so they can be neither run nor destroyed."""
    global _running
    _running = threading.Semaphore(_MOST_RUNNING)
    _inherited.extend(_idle.values())
    _idle.clear()


os.register_at_fork(after_in_child=_abandon)


def run(device: torch.device, samples: Sequence[Sample]) -> list[torch.Tensor]:
    """Up to BATCH_SIZE samples, on one of the pipelines that all callers share."""
    with _running:
        try:
            decoder = _idle[device].pop()
        except IndexError:
            decoder = Decoder(device, BATCH_SIZE)
        decoded = decoder.run(samples)
        _idle[device].append(decoder)
        return decoded
