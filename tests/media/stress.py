"""Long runs that need a process of their own: python -m tests.media.stress fuzz|soak ROUNDS

Each prints its counts as JSON.
"""

import collections
import contextlib
import faulthandler
import gc
import json
import os
import random
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

import pyvlpre
from tests.support.clips import write_clip
from tests.support.helpers import encoded, noise_image

VIDEOS = {
    "libx264": "mp4 ts mkv avi flv",
    "libx265": "mp4 ts",
    "libvpx": "webm",
    "libvpx-vp9": "webm",
    "libsvtav1": "mp4",
    "mpeg4": "avi",
    "mpeg2video": "mpg",
}
IMAGES = ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "JPEG2000")
TILES = pyvlpre.Preprocessor("internvl2", dtype=torch.uint8)


def make_media(folder):
    videos = [
        write_clip(folder / f"{codec}.{suffix}", codec, ticks=range(15), group=6)
        for codec, suffixes in VIDEOS.items()
        for suffix in suffixes.split()
    ]
    images = [folder / format for format in IMAGES]
    for path in images:
        path.write_bytes(encoded(noise_image(40, 30), path.name))
    return videos, images


def mutated(data, choose):
    data = bytearray(data)
    for _ in range(choose.choice([1, 1, 2, 8])):
        near_an_end = int(choose.expovariate(1 / 400)) * choose.choice([1, -1])  # the headers
        at = choose.choice([near_an_end, choose.getrandbits(30)]) % max(1, len(data))
        elsewhere, length = choose.randint(0, len(data)), choose.choice([1, 4, 300])
        start, end, new = choose.choice(
            [
                (at, at + 1, bytes(it ^ 1 << choose.randrange(8) for it in data[at : at + 1])),
                (at, at + length, choose.randbytes(length)),
                (
                    at,
                    at + 4,
                    choose.choice([b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff"]),
                ),
                (at, at + length, data[elsewhere : elsewhere + length]),
                (at, at + length, b""),
                (elsewhere, len(data), b""),
            ]
        )
        data[start:end] = new
    return bytes(data)


def megabytes(field):
    """VmRSS is the resident memory and VmHWM its peak. getrusage's peak includes the parent's."""
    gc.collect()
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) >> 10


def fuzz(folder, rounds):
    """Anything but a result or a MediaError ends the run; so does a case that takes a minute."""
    videos, images = make_media(folder)
    counts, slowest, before = collections.Counter(), 0, megabytes("VmRSS")
    pyvlpre.set_limits(pixels=1 << 24)
    warnings.simplefilter("ignore")
    for seed in range(rounds):
        choose = random.Random(seed)
        original = choose.choice(videos + images)
        data = mutated(original.read_bytes(), choose)
        (path := folder / "mutated").write_bytes(data)
        source, started = choose.choice([path, data]), time.monotonic()
        faulthandler.dump_traceback_later(60, exit=True)
        try:
            if original in images:
                TILES.images(source, max_tiles=2)
            else:
                sampling = choose.choice([{"num_frames": 4}, {"fps": 5, "end": 2}])
                TILES.video(source, on_damage=choose.choice(["raise", "skip"]), **sampling)
            counts["results"] += 1
        except pyvlpre.MediaError:
            counts["errors"] += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}, from {original.name}") from error
        slowest = max(slowest, time.monotonic() - started)
    peak = megabytes("VmHWM") - before
    return {**counts, "slowest_s": round(slowest, 2), "peak_growth_mb": peak}


def soak(folder, rounds):
    videos, images = make_media(folder)
    bad = [it.read_bytes()[: it.stat().st_size * 2 // 3] for it in videos + images]
    choose, marks = random.Random(0), []
    calls = [
        lambda: TILES.video(choose.choice(videos), num_frames=2),
        lambda: TILES.images(choose.choices(images, k=2), max_tiles=1),
        lambda: pyvlpre.read_frames(choose.choice(videos), [choose.randrange(20)]),
        lambda: pyvlpre.resize(choose.choice(images), (choose.randint(1, 99), 9)),
        lambda: next(TILES.videos(choose.choices(videos, k=3), num_frames=1)),
        lambda: TILES.video(choose.choice(bad), num_frames=2, on_damage="skip"),
        lambda: TILES.images([images[0], choose.choice(bad)], max_tiles=1),
    ]
    for number in range(1, rounds + 1):
        with contextlib.suppress(pyvlpre.MediaError):
            choose.choice(calls)()
        if number % (rounds // 5) == 0:
            time.sleep(0.5)  # for abandoned work to stop
            files, threads = (len(os.listdir(f"/proc/self/{it}")) for it in ("fd", "task"))  # noqa: PTH208
            marks.append({"mb": megabytes("VmRSS"), "files": files, "threads": threads})
    return marks


if __name__ == "__main__":
    faulthandler.enable()
    pyvlpre.set_num_threads(2)
    with tempfile.TemporaryDirectory() as temporary:
        run = {"fuzz": fuzz, "soak": soak}[sys.argv[1]]
        print(json.dumps(run(Path(temporary), int(sys.argv[2]))))
