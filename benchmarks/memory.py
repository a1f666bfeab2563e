"""Measures how far a long video's peak memory lies above its output. Linux only."""

import argparse
from pathlib import Path

import pyvlpre
from benchmarks import media
from benchmarks.harness import peak_megabytes, write_report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "long")
    parser.add_argument("--frames", type=int, default=320)
    parser.add_argument("--json", type=Path, default=Path("build/memory.json"))
    arguments = parser.parse_args()
    clip = media.input_file(arguments, "long")

    preprocessor, frames = pyvlpre.Preprocessor("internvl2"), arguments.frames
    peak = peak_megabytes(lambda: preprocessor.video(clip, num_frames=frames))
    output = preprocessor.estimate_video(clip, num_frames=frames).num_bytes / 1e6
    extra = peak - output
    print(f"{arguments.frames} frames: {output:.0f} MB of output, and {extra:.0f} MB more at peak")
    result = {"frames": arguments.frames, "output_mb": round(output), "extra_mb": round(extra)}
    write_report(arguments.json, ("av", "torch"), result)


if __name__ == "__main__":
    main()
