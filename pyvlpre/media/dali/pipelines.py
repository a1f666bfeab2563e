"""The two graphs, and running them. They only decode: DALI's resize is not Pillow's."""

import collections
import os
import threading
from typing import Any

import torch

from pyvlpre.threads import num_threads

BATCH_SIZE = 32

# A pipeline serves one caller at a time.
_idle: dict[tuple[str, int | None], list[Any]] = collections.defaultdict(list)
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


class DaliError(RuntimeError):
    pass


def define(kind: str, backend: str, device_id: int | None) -> Any:
    """`kind` is "video" or "jpeg", and `backend` is DALI's "cpu" or "mixed"."""
    try:
        from nvidia.dali import Pipeline, fn, types
    except ImportError as error:
        raise ImportError(
            "decoder='dali' needs NVIDIA DALI: install pyvlpre's dali extra"
        ) from error

    # Each thread feeds one decoder, and a GPU has up to seven.
    threads = min(num_threads(), 8)
    pipeline = Pipeline(BATCH_SIZE, threads, device_id, prefetch_queue_depth=1)
    with pipeline:
        encoded = fn.external_source(name="encoded", dtype=types.UINT8, ndim=1)
        if kind == "video":
            frames = fn.external_source(name="frames", dtype=types.INT32, ndim=1)
            # By default a frame that does not exist would come back black.
            options = {"frames": frames, "pad_mode": "none"}
            output = fn.decoders.video(encoded, device=backend, affine=False, **options)
        else:
            options = {"adjust_orientation": False, "jpeg_fancy_upsampling": True}
            output = fn.decoders.image(encoded, device=backend, affine=False, **options)
        pipeline.set_outputs(output)
    return pipeline


def run(kind: str, device: torch.device, **inputs: Any) -> list[torch.Tensor]:
    """One uint8 tensor for each sample, in DALI's memory, ready on torch's current stream."""
    with _running:
        return _run(kind, device, inputs)


def _run(kind: str, device: torch.device, inputs: dict[str, Any]) -> list[torch.Tensor]:
    on_gpu = device.type == "cuda"
    key = kind, device.index if on_gpu else None
    try:
        pipeline = _idle[key].pop()
    except IndexError:
        pipeline = define(kind, "mixed" if on_gpu else "cpu", key[1])
    stream = torch.cuda.current_stream(device) if on_gpu else None
    try:
        (batch,) = pipeline.run(stream, **inputs)
    except Exception as error:  # an error can leave a pipeline broken, so it is not kept
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise DaliError(" ".join(lines[:6])) from error
    tensors = [torch.utils.dlpack.from_dlpack(batch[n]) for n in range(len(batch))]
    _idle[key].append(pipeline)
    return tensors
