"""Compares `select="changes"` with even sampling at equal tokens, and times work on long videos."""

import argparse
import asyncio
import contextlib
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import av

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, require, summarise, write_report
from tests.support.scenes import KINDS, write_scene

PRE, BUDGET = pyvlpre.Preprocessor("internvl2"), 4096


def recall(folder: Path, kind: str, clips: int) -> dict[str, float]:
    rows = []
    for seed in range(clips):
        scene = write_scene(folder / f"{kind} {seed}.mp4", kind, 120, seed=seed)
        even = PRE.estimate_video(scene.path, max_tokens=BUDGET).timestamps
        chosen = PRE.video(scene.path, max_tokens=BUDGET, select="changes").timestamps or []
        rows.append((scene.recall(even), scene.recall(chosen), len(chosen)))
    means = (round(statistics.mean(map(float, it)), 2) for it in zip(*rows, strict=True))
    print(kind, result := dict(zip(("even", "changes", "frames"), means, strict=True)))
    return result


def cost(title: str, clip: Path, rounds: int) -> dict[str, Any]:
    def decode() -> None:
        with av.open(str(clip)) as container:
            container.streams.video[0].thread_type = "AUTO"
            for _ in container.decode(video=0):
                pass

    contenders = {
        "plain decode": decode,
        "changes": lambda: PRE.video(clip, max_tokens=BUDGET, select="changes"),
    }
    return summarise(
        title, interleaved(contenders, lambda *_: None, rounds), {"changes": "plain decode"}
    )


def ranges(clip: Path, rounds: int) -> dict[str, Any]:
    step = pyvlpre.probe(clip).duration / 20

    def apart() -> list[int]:
        batches = (
            PRE.video(clip, start=n * step, end=(n + 1) * step, num_frames=2) for n in range(20)
        )
        return [frame for it in batches for frame in it.frame_indices or []]

    frames = apart()
    contenders = {"twenty calls": apart, "one call": lambda: PRE.video(clip, indices=frames)}
    times = interleaved(contenders, lambda *_: None, rounds)
    return summarise("Twenty ranges of one file", times, {"twenty calls": "one call"})


def cancelling(title: str, call: Callable[[], Awaitable[Any]], rounds: int) -> dict[str, float]:
    """How long after its time limit a call has stopped."""

    async def lateness(limit: float) -> float:
        started = time.perf_counter()
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(call(), limit)
        return round(1000 * (time.perf_counter() - started - limit), 1)

    times = [asyncio.run(lateness(0.1 + 0.013 * n)) for n in range(3 * rounds)]
    require(min(times) >= 0, f"{title} ended before it was cancelled")
    print(title, result := {"median_ms": statistics.median(times), "worst_ms": max(times)})
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "long", "photo")
    parser.add_argument("--clips", type=int, default=5, help="of each kind")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, default=Path("build/changes.json"))
    arguments = parser.parse_args()
    long, rounds = media.input_file(arguments, "long"), arguments.rounds
    with tempfile.TemporaryDirectory() as name:
        results: dict[str, Any] = {it: recall(Path(name), it, arguments.clips) for it in KINDS}
        costs = {"long": cost("The long clip", long, rounds)}
        for kind in ("event", "lecture"):  # without B-frames, none can be skipped
            settings = {"size": (1280, 720), "encoder": {"x264-params": "bframes=0"}}
            scene = write_scene(Path(name, f"{kind}.mp4"), kind, 40, **settings)
            costs[kind] = cost(f"720p without B-frames: {kind}", scene.path, rounds)
        large = media.camera_photo(media.input_file(arguments, "photo"), Path(name, "large.jpg"))
        calls = {
            "video": lambda: PRE.video_async(long, num_frames=300),
            "12 MP photos": lambda: PRE.images_async([Path(large) for _ in range(40)]),
        }
        stops = {title: cancelling(title, it, rounds) for title, it in calls.items()}
    rows = {"recall": results, "cost": costs, "cancelling": stops, "ranges": ranges(long, rounds)}
    write_report(arguments.json, ("av",), rows)


if __name__ == "__main__":
    main()
