"""How time and peak memory grow at ten times the usual size, and how soon a limit refuses."""

import argparse
import contextlib
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, peak_megabytes, write_report
from examples.sample_media import scenery, write_clip
from pyvlpre.media.video.reading import forget_indexes

TILES = pyvlpre.Preprocessor("internvl2")


def repeated(clip: Path, times: int, path: Path) -> Path:
    with av.open(str(clip)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [it for it in source.demux(video=0) if it.size]
        length = sum(it.duration or 0 for it in packets)
        for number in range(times):
            for original in packets:
                packet: Any = av.Packet(bytes(original))
                packet.stream, packet.time_base = stream, original.time_base
                packet.pts = (original.pts or 0) + number * length
                packet.dts = (original.dts or 0) + number * length
                packet.is_keyframe = original.is_keyframe
                target.mux(packet)
    return path


def growth(title: str, usual: Callable[[], Any], tenfold: Callable[[], Any]) -> dict[str, Any]:
    contenders = {"usual": usual, "tenfold": tenfold}
    times = interleaved(contenders, lambda *_: None, rounds=5)
    row = {
        name: {"ms": round(statistics.median(times[name])), "peak_mb": round(peak_megabytes(call))}
        for name, call in contenders.items()
    }
    print(title, row)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "long")
    parser.add_argument("--json", type=Path, default=Path("build/scaling.json"))
    arguments = parser.parse_args()
    long = media.input_file(arguments, "long")
    os.environ["PYVLPRE_REUSE_MB"] = "0"  # so that every output counts
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        photos = [folder / f"{n}.jpg" for n in range(3)]
        for path, size in zip(photos, [(4000, 3000), (12650, 9490), (1000, 750)], strict=True):
            scenery(4000, 3000).resize(size).save(path, quality=90)
        longer = repeated(long, 10, folder / "longer.mp4")
        small, large = (write_clip(folder / f"{n}.mp4", n * 16, n * 9, 24) for n in (120, 380))
        pairs: dict[str, tuple[Callable[[Any], Any], Any, Any]] = {
            "photo, 12 and 120 MP": (TILES.images, photos[0], photos[1]),
            "images, 16 and 160": (
                lambda n: TILES.images([Path(photos[2]) for _ in range(n)], max_tiles=1),
                16,
                160,
            ),
            "frames taken, 32 and 320": (lambda n: TILES.video(long, num_frames=n), 32, 320),
            "video length, for the index": (pyvlpre.probe, long, longer),
            "video length, for 32 frames": (TILES.video, long, longer),
            "frame size, 2 and 21 MP": (lambda it: TILES.video(it, num_frames=8), small, large),
        }
        rows = {
            title: growth(title, functools.partial(call, usual), functools.partial(call, tenfold))
            for title, (call, usual, tenfold) in pairs.items()
        }
    refusals: list[Callable[[], Any]] = [
        lambda: TILES.images(b"P6 60000 60000 255 "),
        lambda: TILES.video(long, fps=1e6),
        lambda: TILES.video(long, num_frames=65536, max_tiles=12),
        lambda: TILES.video(long, num_frames=30000),
    ]
    slowest = max(map(refusal_seconds, refusals))
    print(f"the slowest refusal took {slowest:.2f} s")
    write_report(arguments.json, ("av", "pillow"), {"rows": rows, "slowest_refusal_s": slowest})


def refusal_seconds(call: Callable[[], Any]) -> float:
    forget_indexes()
    started = time.perf_counter()
    with contextlib.suppress(pyvlpre.LimitError):
        call()
        raise SystemExit("a call over the limits was not refused")
    return round(time.perf_counter() - started, 3)


if __name__ == "__main__":
    main()
