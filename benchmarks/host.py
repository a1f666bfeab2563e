"""Times the host's share of the CUDA path: a repeated call, and the packing of an upload.

It needs the CUDA extension, but no GPU. The tensors lie on the host, torch's CUDA calls do nothing,
and the extension describes the job but does not launch it.
"""

import argparse
import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

import pyvlpre
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre import _cpu
from pyvlpre.backends import cuda
from pyvlpre.runtime.threads import num_threads

_MOST_MILLISECONDS = {"one tensor": 0.1, "a list": 0.25, "Phi": 0.3}


@contextlib.contextmanager
def without_a_gpu() -> Iterator[None]:
    extension, device, empty = cuda._extension(), torch.device("cuda", 0), torch.empty
    stream = SimpleNamespace(cuda_stream=0)

    @functools.cache  # as torch's allocator would have it at hand
    def allocated(size: Any, dtype: torch.dtype) -> torch.Tensor:
        return empty(size, dtype=dtype)

    stubbed = SimpleNamespace(Program=extension.Program, Job=extension.Job, launch=lambda *_: 1)
    stubs: dict[Any, dict[str, Any]] = {
        torch: {"empty": lambda size, dtype, **_: allocated(size, dtype)},
        torch.Tensor: {
            "is_cuda": True,
            "is_cpu": False,
            "device": device,
            "record_stream": lambda *_: None,
            "to": lambda tensor, *_, **__: tensor,
            "copy_": lambda tensor, *_, **__: tensor,
        },
        torch.cuda: {
            "device_count": lambda: 1,
            "device": contextlib.nullcontext,
            "is_current_stream_capturing": lambda: False,
            "current_stream": lambda _: stream,
        },
        cuda: {
            "_extension": lambda: stubbed,
            "_shared_bytes": lambda _: 75 << 10,
            "_tested": {device},
        },
    }
    with contextlib.ExitStack() as stack:
        for owner, replacements in stubs.items():
            stack.enter_context(mock.patch.multiple(owner, **replacements))
        yield


def packing(frames: int) -> dict[str, Any]:
    """Of frames as Pillow holds them."""
    sources = [np.full(4 * 1080 * 1920, number, np.uint8) for number in range(frames)]
    target = np.ones((frames, len(sources[0])), np.uint8)
    placed = [(it, number * len(it)) for number, it in enumerate(sources)]

    def check(name: str, _: Any) -> None:
        require(bool((np.arange(frames) == target.T).all()), name)
        target.fill(255)

    contenders: dict[str, Any] = {
        "on the pool": lambda: _cpu.pack(placed, target, num_threads()),
        "one by one": lambda: list(map(np.copyto, target, sources)),
    }
    times = interleaved(contenders, check, 9)
    return summarise(f"Packing {frames} frames", times, {"one by one": "on the pool"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("build/host.json"))
    arguments = parser.parse_args()
    frames = torch.empty(24, 1920, 1080, 3, dtype=torch.uint8)
    listed = [it.clone() for it in frames]
    pre = functools.partial(pyvlpre.Preprocessor, device="cuda:0", dtype=torch.bfloat16)
    with without_a_gpu():
        internvl, phi = pre("internvl2"), pre("phi-4-multimodal")
        calls = {
            "one tensor": lambda: internvl.images(frames),
            "a list": lambda: internvl.images(listed),
            "Phi": lambda: phi.images(frames),
        }
        times = interleaved(calls, lambda name, it: require(it.backend == "cuda", name), 1000)
    row = summarise("24 resident frames", times, {"a list": "one tensor"})
    del row["times_ms"]
    write_report(arguments.json, ["torch"], {"call": row, "packing": packing(24)})
    for name, most in _MOST_MILLISECONDS.items():
        if row["median_ms"][name] > most:
            raise SystemExit(f"{name} takes over {most} ms")


if __name__ == "__main__":
    main()
