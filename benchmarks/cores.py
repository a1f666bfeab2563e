"""Measures what bounds a call on many cores, and the rows in which pyvlpre's lead is smallest."""

import argparse
import functools
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, require, summarise, write_report

PACKAGES = ("cykooz.resizer", "pillow", "py-spy", "torch", "torchvision", "transformers")
LEAST = {"files": 20, "traced": 4, "resizer": 1.15, "large": 0.7, "tiny": 0.9, "draft": 1}
_SAMPLES = 500  # in a second
_SECONDS = 4
_MANY_THREADS = (16, 64)


def parts_of(photo: Path, count: int, size: tuple[int, int], first: int = 0) -> list[Image.Image]:
    """Each has a size of its own, near that one."""
    image, numbers = Image.open(photo).convert("RGB"), range(first, first + count)
    return [image.crop((0, 0, size[0] + n % 61, size[1] + n // 61)) for n in numbers]


def small_files(photo: Path, folder: Path) -> Callable[[], Any]:
    """Every call has other sizes than the three before it, which is more than are remembered."""
    ours, calls = pyvlpre.Preprocessor("internvl2"), []
    for first in range(0, 1024, 256):
        calls.append([folder / f"{first + n}.jpg" for n in range(256)])
        for path, image in zip(calls[-1], parts_of(photo, 256, (620, 462), first), strict=True):
            image.save(path, quality=90)
    turns = itertools.cycle(calls)
    return lambda: ours.images(next(turns), max_tiles=1)


def new_sizes(photo: Path, _: Path) -> Callable[[], Any]:
    fast = pyvlpre.accelerate(transformers.LlavaNextImageProcessor(), strict=True)
    pixels = np.asarray(Image.open(photo).convert("RGBX"))
    sizes = itertools.cycle(itertools.product(range(600, 700), range(440, 500)))

    def image(size: tuple[int, int]) -> Image.Image:
        return Image.fromarray(pixels[: size[1], : size[0], :3])

    images = [image(it) for it in itertools.islice(sizes, 0, 6000, 3)]
    turns = itertools.cycle([images[n::125] for n in range(125)])
    return lambda: fast(next(turns), return_tensors="pt")


WATCHED = {"files": small_files, "traced": new_sizes}


def be_watched(name: str, photo: Path) -> None:
    """In a process of its own. It waits for a line before it begins, and before it ends."""
    with tempfile.TemporaryDirectory() as folder:
        (call := WATCHED[name](photo, Path(folder)))()
        input("ready\n")
        started, used = time.perf_counter(), time.process_time()
        while time.perf_counter() - started < _SECONDS:
            call()
        input(f"{time.process_time() - used}\n")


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
        samples = sum(int(it.rpartition(" ")[2]) for it in Path(file.name).read_text().splitlines())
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

    fast = pyvlpre.accelerate(stock, strict=True)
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
    }
    results = {name: rows[name]() for name in arguments.rows.split(",")}
    write_report(arguments.json, PACKAGES, {"rows": results})
    if slow := [
        it for it in results.keys() & LEAST if min(results[it]["speedup"].values()) < LEAST[it]
    ]:
        raise SystemExit(f"under their bounds: {', '.join(sorted(slow))}")


if __name__ == "__main__":
    main()
