"""Turns a video into InternVL2's tiles. Without a file, it makes a sample clip."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import pyvlpre
from examples.sample_media import write_clip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        video = parser.parse_args().video or write_clip(Path(folder, "sample.mp4"), 1080, 1920, 105)
        preprocessor = pyvlpre.Preprocessor("internvl2")
        try:
            print(pyvlpre.probe(video))
            started = time.perf_counter()
            batch = preprocessor.video(video, num_frames=24, max_tiles=12)
        except pyvlpre.MediaError as error:
            sys.exit(f"error: {error}")
        elapsed = time.perf_counter() - started
    print(f"pixel_values {list(batch.pixel_values.shape)}, {batch.num_tokens} tokens")
    print(f"{elapsed * 1000:.0f} ms on {batch.backend}")


if __name__ == "__main__":
    main()
