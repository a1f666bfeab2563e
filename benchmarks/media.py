"""The input files: the user's, or else made on first use and kept under build/."""

import argparse
from pathlib import Path

from examples.sample_media import scenery, write_clip

_FOLDER = Path(__file__).parent.parent / "build" / "benchmark-media"
_SAMPLES = {
    "clip": ("portrait.mp4", lambda path: write_clip(path, 1080, 1920, 105)),
    "long": ("long.mp4", lambda path: write_clip(path, 1280, 720, 1800)),
    "photo": ("photo.jpg", lambda path: scenery(1920, 1200).save(path, quality=90)),
}


def add_arguments(parser: argparse.ArgumentParser, *kinds: str) -> None:
    for kind in kinds:
        parser.add_argument(f"--{kind}", type=Path, help=f"instead of a made {_SAMPLES[kind][0]}")


def input_file(arguments: argparse.Namespace, kind: str) -> Path:
    if given := getattr(arguments, kind):
        return Path(given)
    name, make = _SAMPLES[kind]
    if not (path := _FOLDER / name).exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        make(partial := path.with_stem("partial"))  # type: ignore[no-untyped-call]
        partial.rename(path)
    return path
