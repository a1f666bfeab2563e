"""Runs the CUDA back end without a GPU.

The extension is built from the same sources by the host compiler (see emulator.cpp). Its launches
wait in the streams of streams.py, and its memory is that of the tensors of tensors.py.
"""

import contextlib
import ctypes
import fcntl
import functools
import importlib.util
import os
import re
import subprocess
import sys
import weakref

import torch

from pyvlpre.backends import cuda
from pyvlpre.media.gpu.dali import pipelines
from pyvlpre.tracing import arithmetic
from pyvlpre.tracing.lazy import HANDLERS
from tests.emulation import streams, tensors
from tests.support.helpers import ROOT


def make(target):
    environment = {name: it for name, it in os.environ.items() if name != "LD_PRELOAD"}
    command = ["make", "-sj2", "-f", "tests/native/Makefile", f"PYTHON={sys.executable}", target]
    with (ROOT / "tests/native/Makefile").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        subprocess.run(command, cwd=ROOT, env=environment, check=True)
    return ROOT / target


@functools.cache
def extension():
    """With sanitizers, if this process was started with their runtime."""
    variant = "address" if "asan" in os.environ.get("LD_PRELOAD", "") else "plain"
    path = make(f"build/native/{variant}/_cuda.{sys.implementation.cache_tag}.so")
    spec = importlib.util.spec_from_file_location("_cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    emulator = ctypes.CDLL(path)
    emulator.emulated_run.restype = ctypes.c_char_p

    def run(grid):
        if failure := emulator.emulated_run(ctypes.c_void_p(grid)):
            raise RuntimeError(f"a kernel failed: {failure.decode()}")

    @ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)
    def enqueue(stream, grid):
        streams.traffic["launches"] += 1
        work = functools.partial(run, grid)
        weakref.finalize(work, emulator.emulated_free, ctypes.c_void_p(grid)).atexit = False
        streams.by_handle[stream].enqueue(work)

    emulator.emulated_defer_launches(enqueue)
    module.callback = enqueue  # to keep it alive
    return module


def install(monkeypatch):
    for name, value in {
        "device_count": lambda: 1,
        "get_device_capability": lambda _: (9, 0),
        "current_device": lambda: 0,
        "device": lambda _: contextlib.nullcontext(),
        "set_device": lambda _: None,
        "is_current_stream_capturing": lambda: streams.current().graph is not None,
        "CUDAGraph": streams.Graph,
        "graph": streams.capturing,
        "Stream": streams.Stream,
        "Event": streams.Event,
        "current_stream": streams.current,
        "default_stream": lambda _=None: streams.DEFAULT,
        "stream": streams.using,
        "synchronize": streams.synchronize,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    for name in ("as_tensor", "empty", "tensor", "zeros"):
        monkeypatch.setattr(torch, name, tensors.factory(getattr(torch, name)))
    # torch tells a trace of whatever function has that name at the moment.
    monkeypatch.setitem(HANDLERS, tensors.to, arithmetic._cast)
    monkeypatch.setattr(torch.Tensor, "to", tensors.to)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda it, _=0: it.to("cuda"))
    monkeypatch.setattr(cuda, "_extension", extension)
    for module in _modules_that_ask_for_a_tensors_type():
        monkeypatch.setattr(module, "type", tensors.Type, raising=False)

    def decode_on_the_cpu(self, samples, run=pipelines.Decoder.run):
        if self._device.type == "cpu":
            return run(self, samples)
        decoded = run(_cpu_decoder(self._batch_size), samples)
        return [tensors.upload(it, late=True, foreign=True) for it in decoded]

    monkeypatch.setattr(pipelines.Decoder, "run", decode_on_the_cpu)
    monkeypatch.setattr("pyvlpre.media.gpu.nvdec.driver_fault", lambda: None)


@functools.cache
def _modules_that_ask_for_a_tensors_type():
    asking = re.compile(r"\btype\(\w+\) (is|is not|in|not in) .*torch\.Tensor")
    paths = [it for it in (ROOT / "pyvlpre").rglob("*.py") if asking.search(it.read_text())]
    return [
        importlib.import_module(".".join(it.relative_to(ROOT).with_suffix("").parts))
        for it in paths
    ]


@functools.cache
def _cpu_decoder(batch_size):
    return pipelines.Decoder(torch.device("cpu"), batch_size)
