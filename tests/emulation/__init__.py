"""Runs the CUDA back end without a GPU.

The extension is built from the same sources by the host compiler (see emulator.cpp). "Device"
tensors are CPU tensors, and torch's streams are replaced by ones that log what is asked of them.
"""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import threading

import torch

from pyvlpre.backends import cuda, staging
from pyvlpre.media import nvdec
from tests.helpers import ROOT

DEVICE = torch.device("cpu")


def make(target):
    environment = {name: it for name, it in os.environ.items() if name != "LD_PRELOAD"}
    command = ["make", "-sj2", "-f", "tests/native/Makefile", f"PYTHON={sys.executable}", target]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    return ROOT / target


@functools.cache
def extension():
    """With sanitizers, if this process was started with their runtime."""
    variant = "address" if "asan" in os.environ.get("LD_PRELOAD", "") else "plain"
    spec = importlib.util.spec_from_file_location("_cuda", make(f"build/native/{variant}/_cuda.so"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Stream:
    cuda_stream = 0

    def __init__(self, log, name):
        self.log, self.name = log, name

    def wait_stream(self, other):
        self.log.append(f"{self.name} waits for {other.name}")

    def record_event(self):
        return self

    def synchronize(self):
        self.log.append(f"host waits for {self.name}")

    def query(self):
        return False  # as if the GPU were busy


def install(monkeypatch):
    """Returns the log."""
    log, local = [], threading.local()
    default, upload = Stream(log, "default"), Stream(log, "upload")

    @contextlib.contextmanager
    def on_stream(stream):
        before, local.stream = getattr(local, "stream", default), stream
        try:
            yield
        finally:
            local.stream = before

    for name, value in {
        "device_count": lambda: 1,
        "device": lambda _: contextlib.nullcontext(),
        "set_device": lambda _: None,
        "is_current_stream_capturing": lambda: False,
        "current_stream": lambda _: getattr(local, "stream", default),
        "default_stream": lambda _: default,
        "stream": on_stream,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda it, on: log.append((it.data_ptr(), on.name))
    )
    monkeypatch.setattr(staging, "pinned", lambda size: torch.empty(size, dtype=torch.uint8))
    monkeypatch.setattr(staging, "_upload_stream", lambda _: upload)
    cuda._uploads.clear()
    monkeypatch.setattr(cuda, "_extension", extension)
    monkeypatch.setattr(cuda, "_indexed", lambda _: DEVICE)
    monkeypatch.setattr(nvdec, "serves", lambda _: True)
    return log
