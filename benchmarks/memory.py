"""Measures how far a long video's peak memory lies above its output. Linux only."""

import argparse
import re
from pathlib import Path

import pyvlpre
from benchmarks import media
from benchmarks.harness import write_report


def megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "long")
    parser.add_argument("--frames", type=int, default=320)
    parser.add_argument("--json", type=Path, default=Path("build/memory.json"))
    arguments = parser.parse_args()
    clip = media.input_file(arguments, "long")

    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = megabytes("VmRSS")
    batch = pyvlpre.Preprocessor("internvl2").video(clip, num_frames=arguments.frames)
    output = batch.pixel_values.nbytes / 1e6
    extra = megabytes("VmHWM") - before - output
    print(f"{arguments.frames} frames: {output:.0f} MB of output, and {extra:.0f} MB more at peak")
    result = {"frames": arguments.frames, "output_mb": round(output), "extra_mb": round(extra)}
    write_report(arguments.json, ("av", "torch"), result)


if __name__ == "__main__":
    main()
