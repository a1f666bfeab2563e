"""Times a wheel against this checkout's own build, each in a process of its own."""

import argparse
import contextlib
import hashlib
import multiprocessing
import sys
import tempfile
import zipfile
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

# pyvlpre is imported late, since each of the two processes must first choose where it is from.

_last: list[Any] = []  # the result, which is checked off the clock


def _take_pyvlpre_from(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    from pyvlpre import _cpu

    assert Path(_cpu.__file__).is_relative_to(folder)


@cache
def _frames(clip: Path) -> Any:
    import pyvlpre

    return pyvlpre.read_frames(clip, range(24))


def _preprocess(path: Path, max_tiles: int) -> None:
    import pyvlpre

    images = list(_frames(path)) if path.suffix == ".mp4" else path
    _last.append(pyvlpre.Preprocessor("internvl2").images(images, max_tiles=max_tiles))


def _digest() -> str:
    return hashlib.sha256(_last.pop().pixel_values.numpy()).hexdigest()


def _row(title: str, builds: dict[str, Executor], rounds: int, *job: Any) -> dict[str, Any]:
    from benchmarks.harness import interleaved, require, summarise

    digests = set()

    def call(build: Executor) -> None:
        build.submit(_preprocess, *job).result()

    def check(name: str, _: None) -> None:
        digests.add(builds[name].submit(_digest).result())
        require(len(digests) == 1, f"{name} in {title}")

    times = interleaved({name: partial(call, it) for name, it in builds.items()}, check, rounds)
    return summarise(title, times, {"local build": "wheel"})


def main() -> None:
    from benchmarks import media
    from benchmarks.harness import write_report

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="from scripts/wheel, for the Python in .venv")
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--json", type=Path, default=Path("build/wheel.json"))
    arguments = parser.parse_args()
    photo, clip = (media.input_file(arguments, it) for it in ("photo", "clip"))
    with contextlib.ExitStack() as stack:
        at = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(zipfile.ZipFile(arguments.wheel)).extractall(at)
        folders = {"wheel": at, "local build": Path(__file__).parent.parent}
        spawning = multiprocessing.get_context("spawn")
        builds: dict[str, Executor] = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawning, _take_pyvlpre_from, (it,)))
            for name, it in folders.items()
        }
        jobs = {
            "A": ("24 decoded frames, 9 tiles each", clip, 12),
            "B": ("24 decoded frames, 1 tile each", clip, 1),
            "G": ("12 MP JPEG", media.camera_photo(photo, at / "plain.jpg"), 12),
            "I": ("PNG page", media.page(photo, at / "page.png"), 12),
        }
        rows = {
            name: _row(title, builds, arguments.rounds, *job)
            for name, (title, *job) in jobs.items()
        }
    write_report(arguments.json, ["torch"], {"rows": rows})


if __name__ == "__main__":
    main()
