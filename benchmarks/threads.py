"""Times rows A, C and K on more and more threads."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import pyvlpre
from benchmarks import media
from benchmarks.gpu import finished
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre.runtime.threads import num_threads

FRAMES, FILES, MAX_TILES = 24, 256, 12


def by_threads(title: str, call: Callable[[], Any], counts: Sequence[int], rounds: int) -> Any:
    def on(count: int) -> Any:
        pyvlpre.set_num_threads(count)
        return call()

    def check(name: str, batch: pyvlpre.Batch) -> None:
        require(torch.equal(batch.pixel_values, expected), f"{name} in {title}")

    expected = call().pixel_values
    calls = {f"{it} threads": functools.partial(on, it) for it in counts}
    names = list(calls)
    return summarise(title, interleaved(calls, check, rounds), {names[0]: names[-1]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--devices", default="cpu", help="such as cpu,cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("build/threads.json"))
    arguments = parser.parse_args()
    clip, photo = (media.input_file(arguments, it) for it in ("clip", "photo"))
    counts = [1 << it for it in range(num_threads().bit_length())]
    frames = [Image.fromarray(it) for it in pyvlpre.read_frames(clip, range(FRAMES)).numpy()]
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        files = media.small_photos(photo, Path(folder), FILES)
        for device in arguments.devices.split(","):
            pre = pyvlpre.Preprocessor("internvl2", device)
            calls = {
                "A": functools.partial(pre.images, frames, max_tiles=MAX_TILES),
                "C": functools.partial(pre.video, clip, num_frames=FRAMES, max_tiles=MAX_TILES),
                "K": functools.partial(pre.images, files, max_tiles=1),
            }
            for row, call in calls.items():
                whole, title = call if device == "cpu" else finished(call), f"{row} on {device}"
                rows[title] = by_threads(title, whole, counts, arguments.rounds)
    write_report(arguments.json, ["av", "pillow", "torch"], {"rows": rows})


if __name__ == "__main__":
    main()
