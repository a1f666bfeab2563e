"""The CUDA back end. All memory is torch's, and all work is queued on torch's current stream."""

import collections
import functools
import importlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from pyvlpre.backends import staging, streams
from pyvlpre.backends.base import Stack
from pyvlpre.backends.constants import for_stream
from pyvlpre.backends.self_test import agrees_with_cpu
from pyvlpre.media.pixels import Coded, Pixels
from pyvlpre.plan.stages import Plan
from pyvlpre.runtime import cancellation, memory

# Uploads and scratch memory of one group of launches. A larger batch is cut into several, so that
# the host fills one upload while the last one travels.
_CHUNK_BYTES = 64 << 20
# Beyond this many uploaded bytes that the GPU has not yet used, a call waits for it to catch up.
_BYTES_IN_FLIGHT = 512 << 20

_tested: set[torch.device] = set()
# For each device, oldest first: an event after which an upload has been used, and its size.
_uploads = collections.defaultdict[torch.device, collections.deque[Any]](collections.deque)
_uploads_lock = threading.Lock()


class NoKernelsError(RuntimeError):
    """The GPU is there, but pyvlpre cannot compute on it."""


@functools.cache
def _extension() -> Any:
    try:
        return importlib.import_module("pyvlpre._cuda")
    except ImportError as error:
        raise NoKernelsError(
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
            raise NoKernelsError(
                f"pyvlpre's kernels give different results on {device} than on the CPU, so they "
                "are not used. Please report this with the GPU's name and the CUDA version."
            )
        _tested.add(device)
    return CudaBackend(device)


def _indexed(device: torch.device) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


@functools.cache
def _shared_bytes(device: torch.device) -> int:
    return _extension().prepare_device(device.index)


class _Resident(NamedTuple):
    program: Any
    constants: torch.Tensor
    scratch_bytes: int


@functools.lru_cache(maxsize=128)
def _copies_of(*key: Hashable) -> dict[Any, Any]:
    return {}


def _compiled(plan: Plan, dtype: torch.dtype, device: torch.device) -> _Resident:
    program = _extension().Program(plan, str(dtype), _shared_bytes(device))
    host = memory.pinned(program.constant_bytes, device)
    constants = torch.empty(program.constant_bytes, dtype=torch.uint8, device=device)
    program.write_constants(host, constants)
    return _Resident(program, constants.copy_(host, non_blocking=True), program.scratch_bytes)


_Chunk = list[tuple[_Resident, Pixels, Sequence[tuple[int, ...]]]]


class CudaBackend:
    name, reason = "cuda", "as `device` says"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.launches = 0
        self._in_flight = _uploads[device]

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def constant(self, copies: dict[Any, Any], make: Callable[[], torch.Tensor]) -> torch.Tensor:
        with torch.cuda.device(self.device):
            stream = torch.cuda.current_stream(self.device)
            return for_stream(
                copies, self.device, stream, lambda: make().to(self.device, non_blocking=True)
            )

    def run(self, work: Sequence[Stack], tensors: Sequence[torch.Tensor]) -> None:
        with torch.cuda.device(self.device):
            stream = torch.cuda.current_stream(self.device)
            for chunk in self._chunks(work, tensors[0].dtype, stream):
                cancellation.check()
                self._run_chunk(chunk, tensors, stream)

    def _chunks(self, work: Sequence[Stack], dtype: torch.dtype, stream: Any) -> Iterator[_Chunk]:
        chunk: _Chunk = []
        size = 0
        for plan, pixels, offsets in work:
            make = functools.partial(_compiled, plan, dtype, self.device)
            resident = for_stream(_copies_of(plan, dtype), self.device, stream, make)
            each = resident.scratch_bytes + staging.room_for(pixels)
            most = max(1, _CHUNK_BYTES // max(1, each))
            for first in range(0, len(offsets), most):
                part = offsets[first : first + most]
                more = each * len(part) + resident.constants.nbytes
                if chunk and size + more > _CHUNK_BYTES:
                    yield chunk
                    chunk, size = [], 0
                chunk.append((resident, pixels.part(first, len(part)), part))
                size += more
        if chunk:
            yield chunk

    def _run_chunk(self, chunk: _Chunk, tensors: Sequence[torch.Tensor], stream: Any) -> None:
        residents, pictures, offsets = zip(*chunk, strict=True)
        is_captured = torch.cuda.is_current_stream_capturing()
        if not (staged := staging.in_place(pictures, self.device)):
            if is_captured:
                raise RuntimeError(f"a CUDA graph can take only pixels that are on {self.device}")
            staged = staging.stage(pictures, self.device, stream)
        work = list(zip([it.program for it in residents], staged.pictures, offsets, strict=True))
        size = sum([resident.scratch_bytes * len(places) for resident, _, places in chunk])
        scratch = self.empty((size,), torch.uint8) if size else None  # freed in stream order
        coded = [(it, planes, self._tables(it), rgb) for it, planes, rgb in staged.coded]
        job = (extension := _extension()).Job(coded, work, tensors, scratch)
        self.launches += extension.launch(job, self.device.index, stream.cuda_stream)
        if not is_captured:  # whoever replays a graph keeps its tensors
            streams.keep_until_used([*staged.tensors, *tensors], stream)
        if staged.uploaded_bytes:
            self._keep_pace(stream.record_event(), staged.uploaded_bytes)

    def _tables(self, coded: Coded) -> list[torch.Tensor] | None:
        return coded.tables and [
            self.constant(_copies_of(coded.tables, n), functools.partial(torch.from_numpy, it))
            for n, it in enumerate(coded.tables)
        ]

    def _keep_pace(self, used: Any, uploaded_bytes: int) -> None:
        with _uploads_lock:
            pending = self._in_flight
            pending.append((used, uploaded_bytes))
            while pending and pending[0][0].query():
                pending.popleft()
            while len(pending) > 1 and sum(size for _, size in pending) > _BYTES_IN_FLIGHT:
                pending.popleft()[0].synchronize()
