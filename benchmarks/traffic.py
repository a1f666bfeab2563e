"""Counts what a call on the GPU copies, uploads and launches. It runs on the emulator."""

import argparse
import asyncio
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch

import pyvlpre
from benchmarks.harness import require, write_report
from examples.sample_media import scenery
from pyvlpre import _cpu
from tests import emulation
from tests.emulation.streams import traffic

_COUNT, _SIZE = 16, (640, 480)


def counted(title: str, call: Callable[[], pyvlpre.Batch], expected: torch.Tensor) -> Any:
    call()  # uploads the weights
    traffic.clear()
    require(torch.equal(call().pixel_values.cpu(), expected), title)
    row = {name: traffic[name] for name in ("packed", "uploaded", "launches")}
    print(f"{title}\n    {row}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("build/traffic.json"))
    arguments = parser.parse_args()
    scenery(*_SIZE).save(file := io.BytesIO(), "JPEG", subsampling="4:2:0")
    files = [file.getvalue() + bytes(n) for n in range(_COUNT)]  # each is a file of its own
    arrays = [pyvlpre.read_image(it).numpy() for it in files]
    expected = pyvlpre.Preprocessor("internvl2").images(files, max_tiles=1).pixel_values

    def pack(sources: Any, *others: Any, stock: Any = _cpu.pack) -> None:
        traffic["packed"] += sum(len(it) for it, _ in sources)
        stock(sources, *others)

    pyvlpre.set_num_threads(2)
    with pytest.MonkeyPatch.context() as patch:
        emulation.install(patch)
        patch.setattr(_cpu, "pack", pack)
        pre = pyvlpre.Preprocessor("internvl2", "cuda")
        calls = {
            "JPEG files": lambda: pre.images(files, max_tiles=1),
            "arrays": lambda: pre.images(arrays, max_tiles=1),
            "arrays, awaited": lambda: asyncio.run(pre.images_async(arrays, max_tiles=1)),
        }
        rows = {title: counted(title, call, expected) for title, call in calls.items()}
    write_report(arguments.json, ["torch"], {"rows": rows})


if __name__ == "__main__":
    main()
