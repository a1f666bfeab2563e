"""Measures what bounds a call on many cores, and the rows in which pyvlpre's lead is smallest."""

import argparse
import functools
import gc
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image

import pyvlpre
from benchmarks import bounds, media
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre import _cpu
from pyvlpre.media.video import reading
from pyvlpre.media.video.runs import runs_for

PACKAGES = ("cykooz.resizer", "pillow", "py-spy", "torch", "torchvision", "transformers")
LEAST: bounds.Bounds = {
    "files": {"gil": 20},
    "traced": {"gil": 4},
    "resizer": {"peer": 1.15},
    "large": {"array": 0.7},
    "tiny": {"stock": 0.9},
    "draft": {"stock": 1.0},
    "tasks": {},
}
_SAMPLES = 200  # in a second; more would slow the work that is watched
_SECONDS = 24
_MANY_THREADS = (16, 64)


def parts_of(photo: Path, count: int, size: tuple[int, int], first: int = 0) -> list[Image.Image]:
    """Each has a size of its own, near that one."""
    image, numbers = Image.open(photo).convert("RGB"), range(first, first + count)
    return [image.crop((0, 0, size[0] + n % 61, size[1] + n // 61)) for n in numbers]


def small_files(photo: Path, folder: Path) -> Iterator[Callable[[], Any]]:
    """Every call has other sizes than the three before it, which is more than are remembered."""
    ours, calls = pyvlpre.Preprocessor("internvl2"), []
    for first in range(0, 1024, 256):
        calls.append([folder / f"{first + n}.jpg" for n in range(256)])
        for path, image in zip(calls[-1], parts_of(photo, 256, (620, 462), first), strict=True):
            image.save(path, quality=90)
    return (functools.partial(ours.images, it, max_tiles=1) for it in itertools.cycle(calls))


def new_sizes(photo: Path, folder: Path) -> Iterator[Callable[[], Any]]:
    """Most of the photo, in sizes of which none comes twice."""
    fast = pyvlpre.accelerate(transformers.LlavaNextImageProcessor(), strict=True)
    image = Image.open(photo).convert("RGB")
    heights, widths = (range(it, it - 150, -1) for it in image.size[::-1])
    images = (image.crop((0, 0, x, y)) for y, x in itertools.product(heights[::3], widths))
    while True:
        yield functools.partial(fast, list(itertools.islice(images, 16)), return_tensors="pt")


WATCHED = {"files": small_files, "traced": new_sizes}


def be_watched(name: str, photo: Path) -> None:
    """In a process of its own. It waits for a line before it begins, and before it ends."""
    with tempfile.TemporaryDirectory() as folder:
        next(calls := WATCHED[name](photo, Path(folder)))()
        gc.collect()  # which the imports have made due
        input("ready\n")
        end, used = time.perf_counter() + _SECONDS, 0.0
        while time.perf_counter() < end:
            call, before = next(calls), time.process_time()
            call()
            used += time.process_time() - before
        input(f"{used}\n")


def share_of_the_gil(title: str, name: str, photo: Path) -> dict[str, Any]:
    """CPU time over the time for which py-spy finds the GIL held."""
    command = [sys.executable, "-m", "benchmarks.cores", f"--photo={photo}", f"--watched={name}"]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as work, tempfile.NamedTemporaryFile("r") as file:
        assert work.stdout
        work.stdout.readline()
        spy = [str(Path(sys.executable).with_name("py-spy")), "record", f"--pid={work.pid}"]
        spy += ["--gil", "--nonblocking", f"--rate={_SAMPLES}", f"--duration={_SECONDS + 2}"]
        with subprocess.Popen([*spy, "--format=raw", f"--output={file.name}"], **pipes) as watcher:
            assert watcher.stdout
            watcher.stdout.readline()
            print(file=work.stdin, flush=True)
            used, told = float(work.stdout.readline()), watcher.stdout.read()
        print(file=work.stdin, flush=True)
        stacks = Path(file.name).read_text().splitlines()
    own = (it for it in stacks if "pyvlpre/" in it)  # and not the making and freeing of inputs
    samples = sum(int(it.rpartition(" ")[2]) for it in own)
    require(watcher.returncode == 0 and samples > 0, f"py-spy has seen nothing: {told}")
    # A sample that it fails to read is one in which Python was running.
    held = (samples + int(told.rpartition("Errors:")[2].split()[0])) / _SAMPLES
    print(f"{title}\n    {used:.2f} s of CPU, {held:.2f} s with the GIL: {used / held:.1f}")
    return {"title": title, "cpu_s": used, "gil_s": held, "speedup": {"gil": round(used / held, 1)}}


def against_the_resizer(title: str, photo: Path, rounds: int) -> dict[str, Any]:
    """fast_image_resize is not exact, so it is only checked for being near."""
    import cykooz_resizer as peer

    image, resizer = Image.open(photo).convert("RGB"), peer.Resizer()
    options = peer.ResizeOptions(peer.ResizeAlg.convolution(peer.FilterType.catmull_rom))
    expected = np.asarray(image.resize((448, 448))).astype(int)

    def theirs() -> Image.Image:
        resizer.resize_pil(image, result := Image.new("RGB", (448, 448)), options)
        return result

    def check(name: str, result: Any) -> None:
        error = np.abs(np.asarray(result) - expected).max()
        require(error <= (0 if name == "pyvlpre" else 16), f"{name} in {title}")

    pyvlpre.set_num_threads(1)
    contenders = {"peer": theirs, "pyvlpre": lambda: pyvlpre.resize(image, (448, 448))}
    times = interleaved(contenders, check, 30 * rounds)
    pyvlpre.set_num_threads(None)
    return summarise(title, times, {"peer": "pyvlpre"})


def compared(title: str, contenders: dict[str, Any], rounds: int, exact: bool = True) -> Any:
    """The first is the baseline."""
    results: dict[str, Any] = {}
    times = interleaved(contenders, results.__setitem__, rounds)
    theirs, ours = results.values()
    is_right = torch.equal(ours, theirs) if exact else (ours - theirs).abs().mean() < 0.02
    require(bool(is_right), title)
    return summarise(title, times, {next(iter(contenders)): "pyvlpre"})


def large_image(title: str, photo: Path, rounds: int) -> dict[str, Any]:
    image = Image.open(photo).convert("RGB").resize((4032, 3024))
    ours = pyvlpre.Preprocessor("internvl2")
    given: dict[str, Any] = {"array": np.array(image), "pyvlpre": image}
    calls = {name: functools.partial(ours.images, it, max_tiles=1) for name, it in given.items()}
    return compared(
        title, {n: lambda it=it: it().pixel_values for n, it in calls.items()}, 9 * rounds
    )


def tiny_images(title: str, photo: Path, rounds: int) -> dict[str, Any]:
    """Each call has another number of them, so that none is remembered."""
    image, stock = Image.open(photo).convert("RGB"), transformers.ViTImageProcessor(size=32)
    images = [image.crop((n % 900, n // 9, n % 900 + 20, n // 9 + 20)) for n in range(4000)]

    def calls(processor: Any) -> Callable[[], Any]:
        counts = itertools.count(len(images), -1)
        return lambda: processor(images[: next(counts)], return_tensors="pt").pixel_values

    fast = pyvlpre.accelerate(stock)
    return compared(title, {"stock": calls(stock), "pyvlpre": calls(fast)}, rounds)


def draft(title: str, photo: Path, rounds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        (stock := transformers.SiglipImageProcessor()).save_pretrained(folder)
        transformers.SiglipConfig().save_pretrained(folder)
        ours = pyvlpre.Preprocessor.from_pretrained(folder)
        path = media.camera_photo(photo, Path(folder, "photo.jpg"))

        def theirs() -> torch.Tensor:
            (image := Image.open(path)).draft("RGB", (224, 224))
            return stock(image, return_tensors="pt").pixel_values

        contenders = {
            "stock": theirs,
            "pyvlpre": lambda: ours.images(path, draft=True).pixel_values,
        }
        return compared(title, contenders, 5 * rounds, exact=False)


def tasks_of(call: Callable[[], Any], threads: int) -> dict[str, Any]:
    """What the threads can share: a video's runs, and the bands of each step of the kernels."""
    bands, decoders, run = list[int](), list[int](), _cpu.run

    def counted_runs(*args: Any) -> Any:
        runs = runs_for(*args)
        decoders.extend(it.threads for it in runs)
        return runs

    pyvlpre.set_num_threads(threads)
    with (
        mock.patch.object(_cpu, "run", lambda *args: bands.extend(run(*args))),
        mock.patch.object(reading, "runs_for", counted_runs),
    ):
        call()
    pyvlpre.set_num_threads(None)
    return {"threads of each decoder": decoders, "bands of each step": bands}


def tasks(photo: Path, clip: Path) -> dict[str, Any]:
    ours, found = pyvlpre.Preprocessor("internvl2"), {}
    frames = list(pyvlpre.read_frames(clip, range(24)))
    with tempfile.TemporaryDirectory() as folder:
        path = media.camera_photo(photo, Path(folder, "photo.jpg"))
        calls = {
            "A": lambda: ours.images(frames),
            "C": lambda: ours.video(clip, num_frames=24, max_tiles=12),
            "G": lambda: ours.images(path),
        }
        for (name, call), threads in itertools.product(calls.items(), _MANY_THREADS):
            print(title := f"Row {name} on {threads} threads", counts := tasks_of(call, threads))
            found[title] = counts
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--rows", default=",".join(LEAST))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, default=Path("build/cores.json"))
    parser.add_argument("--watched", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    photo, rounds = media.input_file(arguments, "photo"), arguments.rounds
    if arguments.watched:
        return be_watched(arguments.watched, photo)
    rows: dict[str, Callable[[], dict[str, Any]]] = {
        "files": lambda: share_of_the_gil("256 JPEG files", "files", photo),
        "traced": lambda: share_of_the_gil("LLaVA-NeXT on 16 new sizes", "traced", photo),
        "resizer": lambda: against_the_resizer("Row E against fast_image_resize", photo, rounds),
        "large": lambda: large_image("A 12 MP PIL image against an array", photo, rounds),
        "tiny": lambda: tiny_images("4,000 images of 20 x 20", photo, rounds),
        "draft": lambda: draft("A draft of a 12 MP JPEG for SigLIP", photo, rounds),
        "tasks": lambda: tasks(photo, media.input_file(arguments, "clip")),
    }
    results = {name: rows[name]() for name in arguments.rows.split(",")}
    write_report(arguments.json, PACKAGES, {"rows": results})
    bounds.hold(results, LEAST)


if __name__ == "__main__":
    main()
