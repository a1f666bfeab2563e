"""The CUDA back end. All memory is torch's, and all work is queued on torch's current stream."""

import collections
import functools
import importlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pyvlpre.backends import staging
from pyvlpre.backends.base import Work
from pyvlpre.backends.self_test import agrees_with_cpu
from pyvlpre.plan import Plan

# Uploads and scratch memory of one group of launches. A larger batch is cut into several, so that
# the host fills one upload while the last one travels.
_CHUNK_BYTES = 64 << 20
# Beyond this many uploaded bytes that the GPU has not yet used, a call waits for it to catch up.
_BYTES_IN_FLIGHT = 512 << 20

_tested: set[torch.device] = set()
# For each device, oldest first: an event after which an upload has been used, and its size.
_uploads: dict[torch.device, collections.deque[tuple[Any, int]]] = collections.defaultdict(
    collections.deque
)
_uploads_lock = threading.Lock()


@functools.cache
def _extension() -> Any:
    try:
        return importlib.import_module("pyvlpre._cuda")
    except ImportError as error:
        raise RuntimeError(
            "device='cuda' needs pyvlpre's CUDA extension, which was not built. Install the CUDA "
            f"toolkit (nvcc), then reinstall pyvlpre with PYVLPRE_CUDA=1. ({error})"
        ) from error


def check_available(device: torch.device) -> None:
    if not (count := torch.cuda.device_count()):
        raise RuntimeError(f"device='cuda' needs a GPU, and torch {torch.__version__} finds none")
    if (device.index or 0) >= count:
        raise RuntimeError(f"there is no {device}: torch finds {count} GPU(s)")
    _extension()


def open_backend(device: torch.device) -> "CudaBackend":
    device = _indexed(device)
    if device not in _tested:
        if not agrees_with_cpu(CudaBackend(device)):
            raise RuntimeError(
                f"pyvlpre's kernels give different results on {device} than on the CPU, so they "
                "are not used. Please report this with the GPU's name and the CUDA version."
            )
        _tested.add(device)
    return CudaBackend(device)


def _indexed(device: torch.device) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


@functools.lru_cache(maxsize=128)
def _program(plan: Plan, dtype: torch.dtype) -> Any:
    return _extension().Program(plan, str(dtype))


class CudaBackend:
    name = "cuda"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.launches = 0
        self._in_flight = _uploads[device]

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def run(self, work: Work, tensors: Sequence[torch.Tensor]) -> None:
        with torch.cuda.device(self.device):
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError("pyvlpre cannot be captured in a CUDA graph")
            for chunk in self._chunks(work, tensors[0].dtype):
                self._run_chunk(chunk, tensors)

    def _chunks(self, work: Work, dtype: torch.dtype) -> Iterator[list[Any]]:
        chunk: list[Any] = []
        size = 0
        for (plan, offsets), pixels in work:
            program = _program(plan, dtype)
            more = program.workspace_bytes + staging.upload_bytes(pixels, self.device)
            if chunk and size + more > _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
            chunk.append((program, pixels, offsets))
            size += more
        if chunk:
            yield chunk

    def _run_chunk(self, chunk: list[Any], tensors: Sequence[torch.Tensor]) -> None:
        stream = torch.cuda.current_stream(self.device)
        programs, pictures, offsets = zip(*chunk, strict=True)
        staged = staging.stage(pictures, self.device, stream)
        work = list(zip(programs, staged.pictures, offsets, strict=True))
        job = _extension().Job(work, [staging.span(tensor) for tensor in tensors])

        # torch keeps pinned memory until its copy is done, and frees the workspace in stream order.
        description = staging.pinned(job.description_bytes)
        workspace = self.empty((job.workspace_bytes,), torch.uint8)
        job.describe(staging.span(description), staging.span(workspace))
        workspace[: len(description)].copy_(description, non_blocking=True)
        self.launches += job.run(self.device.index or 0, stream.cuda_stream)

        for tensor in (*staged.tensors, *tensors):
            tensor.record_stream(stream)
        if staged.uploaded_bytes:
            self._keep_pace(stream.record_event(), staged.uploaded_bytes)

    def _keep_pace(self, used: Any, uploaded_bytes: int) -> None:
        with _uploads_lock:
            pending = self._in_flight
            pending.append((used, uploaded_bytes))
            while pending and pending[0][0].query():
                pending.popleft()
            while len(pending) > 1 and sum(size for _, size in pending) > _BYTES_IN_FLIGHT:
                pending.popleft()[0].synchronize()
