"""Times `pyvlpre run` over a mixed folder against the same work through the API, plus writing."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import pyvlpre
from benchmarks.harness import interleaved, require, summarise, write_report
from examples.sample_media import scenery, write_clip

_IMAGES_IN_A_CALL = 16


def make_inputs(folder: Path, count: int) -> None:
    """A quarter are videos, and a twentieth are broken."""
    folder.mkdir()
    clip = write_clip(folder.with_name("clip.mp4"), 640, 360, 50).read_bytes()
    scenery(1280, 960).save(photo := folder.with_name("photo.jpg"), quality=90)
    for number in range(count):
        suffix, data = ("jpg", photo.read_bytes()) if number % 4 else ("mp4", clip)
        (folder / f"{number:05}.{suffix}").write_bytes(data[:100] if number % 20 == 7 else data)


def through_the_api(inputs: Path, folder: Path) -> None:
    def write(path: Path, pixels: torch.Tensor) -> None:
        safetensors.torch.save_file(
            {"pixel_values": pixels}, target := folder / f"{path.name}.safetensors"
        )
        with target.open("rb+") as file:
            os.fsync(file)

    folder.mkdir()
    preprocessor = pyvlpre.Preprocessor("internvl2", dtype=torch.bfloat16)
    videos, images = (sorted(inputs.glob(f"*.{it}")) for it in ("mp4", "jpg"))
    for path, video in zip(videos, preprocessor.videos(videos, num_frames=4), strict=True):
        write(path, video.pixel_values)
    for start in range(0, len(images), _IMAGES_IN_A_CALL):
        paths = images[start : start + _IMAGES_IN_A_CALL]
        batch = preprocessor.images(paths, max_tiles=1, on_error="report")
        good = [it for n, it in enumerate(paths) if n not in batch.errors]
        for path, pixels in zip(good, batch.split(batch.pixel_values), strict=True):
            write(path, pixels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("build/dataset.json"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        inputs, out = Path(temporary, "in"), Path(temporary, "out")
        make_inputs(inputs, arguments.files)
        command = [sys.executable, "-m", "pyvlpre", "run", str(inputs), "-o", str(out)]
        command += ["--frames", "4", "--max-tiles", "1", "--dtype", "bfloat16"]
        expected = sum(it.stat().st_size > 100 for it in inputs.iterdir())

        def check(name: str, _: Any) -> None:
            require(len(list(out.glob("*.safetensors"))) == expected, name)
            shutil.rmtree(out)

        contenders = {
            "API and writing": lambda: through_the_api(inputs, out),
            "run": lambda: subprocess.run(command, capture_output=True),
        }
        times = interleaved(contenders, check, arguments.rounds)
    row = summarise(f"{arguments.files} files", times, {"API and writing": "run"})
    write_report(arguments.json, ("av", "pillow", "safetensors"), row)


if __name__ == "__main__":
    main()
