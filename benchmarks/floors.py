"""The work that no implementation can avoid, to time beside the real thing."""

import contextlib
import functools
import mmap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyvlpre.media.image.loading import load_all
from pyvlpre.media.image.pictures import open_images
from pyvlpre.media.video.reading import open_video
from pyvlpre.media.video.runs import runs_for
from pyvlpre.media.video.seeking import RunDecoder
from pyvlpre.runtime.threads import num_threads
from pyvlpre.runtime.workers import arrivals, idle_threads, in_parallel


def memory(source_bytes: int, output_bytes: int) -> Callable[[], None]:
    """Reads as many bytes as the source has, and fills an output that is already mapped."""
    source, output = torch.ones(source_bytes // 4), torch.ones(output_bytes // 4)

    def run() -> None:
        source.sum()
        output.zero_()

    return run


def new_memory(output_bytes: int) -> Callable[[], Any]:
    """Has the system supply an output's pages, on every thread, and writes one byte to each."""

    def run() -> Any:
        block = mmap.mmap(-1, output_bytes, mmap.MAP_PRIVATE)
        block.madvise(mmap.MADV_HUGEPAGE)
        parts = np.array_split(np.frombuffer(block, np.uint8)[:: mmap.PAGESIZE], num_threads())
        return list(in_parallel(lambda it: it.fill(1), parts))  # so it is freed off the clock

    return run


def image_decoding(paths: Sequence[Path]) -> Callable[[], None]:
    """Decodes the files on every thread, with their headers already read."""
    pictures = open_images(paths)

    def run() -> None:
        for _ in load_all(pictures):
            pass

    return run


def decoding(clip: Path, frames: Sequence[int]) -> Callable[[], None]:
    """Decodes the wanted frames and those that they may refer to, with the index already made."""
    index = open_video(clip)
    if not (packets := index.packets):
        return lambda: None

    def run() -> None:
        with contextlib.closing(RunDecoder(index.source, packets)) as decoder:
            runs = runs_for(packets, sorted(set(frames)), idle_threads())
            for _ in arrivals([functools.partial(decoder.decode, it) for it in runs]):
                pass

    return run
