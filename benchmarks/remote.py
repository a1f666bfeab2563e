"""Takes 8 frames from ten seconds of a 24-minute MP4, from an HTTP server on loopback."""

import argparse
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import fsspec
import torch

import pyvlpre
from benchmarks import media
from benchmarks.harness import peak_megabytes, require, write_report
from tests.support.clips import looped
from tests.support.servers import ranges_served

_SECONDS = 24 * 60
_MOST = {"percent": 4, "requests": 20, "extra_mb": 100}
_PART: dict[str, Any] = {"start": 705, "end": 715, "num_frames": 8}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "long")
    parser.add_argument("--json", type=Path, default=Path("build/remote.json"))
    arguments = parser.parse_args()
    clip, pre = media.input_file(arguments, "long"), pyvlpre.Preprocessor("internvl2")
    pre.video(clip, num_frames=1)  # loads FFmpeg
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder, ranges_served(Path(folder)) as server:
        path, batches = Path(folder, "long.mp4"), []
        looped(clip, str(path), math.ceil(_SECONDS / pyvlpre.probe(clip).duration))
        with fsspec.open(f"{server.url}/long.mp4") as file:
            peak = peak_megabytes(lambda: batches.append(pre.video(file, **_PART)))
        require(
            torch.equal(batches[0].pixel_values, pre.video(path, **_PART).pixel_values), "frames"
        )
        size, read = path.stat().st_size, sum(it for _, it in server.requests)
    row = {"file_mb": size / 1e6, "read_mb": read / 1e6, "percent": 100 * read / size}
    row |= {"requests": len(server.requests), "extra_mb": peak - batches[0].num_bytes / 1e6}
    print(row := {name: round(it, 1) for name, it in row.items()})
    write_report(arguments.json, ("av", "fsspec", "torch"), row)
    if over := [name for name, most in _MOST.items() if row[name] > most]:
        raise SystemExit(f"over its bound: {', '.join(over)}")


if __name__ == "__main__":
    main()
