"""Measures `stream` on a pipe: how late each batch comes, and its memory over an hour of video."""

import argparse
import contextlib
import io
import math
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av

import pyvlpre
from benchmarks import media
from benchmarks.harness import resident_megabytes, write_report
from examples.sample_media import write_clip
from tests.support.clips import looped

_FORMATS = ("mpegts", "mp4", "matroska")
_FRAME_BY_FRAME = {"mp4": {"movflags": "empty_moov+frag_every_frame"}, "matroska": {"live": "1"}}
_FOR_AN_HOUR = {"mp4": {"movflags": "empty_moov+frag_keyframe"}, "matroska": {"live": "1"}}
_FPS, _WINDOW, _WINDOWS = 2, 2, 4
_MOST_SECONDS, _MOST_GROWTH_MB = 0.2, 20
_PRE = pyvlpre.Preprocessor("internvl2")


@contextlib.contextmanager
def piped(write: Callable[[BinaryIO], Any]) -> Iterator[BinaryIO]:
    out, into = os.pipe()

    def run() -> None:
        with os.fdopen(into, "wb", 0) as file:
            write(file)

    threading.Thread(target=run, daemon=True).start()
    with os.fdopen(out, "rb") as file:
        yield file


def delay(clip: Path, format: str) -> dict[str, float]:
    """The clip is written at its own pace. A window is complete once the packets of all frames up
    to the one after its last sample have been written."""
    data, written = io.BytesIO(), dict[float, float]()  # by the time of each frame
    looped(clip, data, 1, format=format, options=_FRAME_BY_FRAME.get(format, {}))
    with av.open(io.BytesIO(data.getvalue()), "r") as container:
        stored: Any = container.demux(video=0)
        packets = [(float(it.pts * it.time_base), it.pos) for it in stored if it.size]
    step, first = 1 / pyvlpre.probe(clip).fps, packets[0][0]

    def write(file: BinaryIO) -> None:
        start, started = 0, time.monotonic()
        for number in range(round(_WINDOW * _WINDOWS / step)):
            time.sleep(max(0, started + number * step - time.monotonic()))
            written[packets[number][0] - first], end = time.monotonic(), packets[number + 1][1]
            file.write(data.getbuffer()[start:end])
            start = end

    with piped(write) as pipe:
        came = [
            (it.timestamps or [], time.monotonic())
            for it in _PRE.stream(pipe, fps=_FPS, window=_WINDOW)
        ]
    delays = []
    for samples, at in came[:_WINDOWS]:
        following = min(it for it in written if it > samples[-1] + 1e-3)
        delays.append(at - max(when for it, when in written.items() if it <= following))
    return {"median_s": round(statistics.median(delays), 3), "most_s": round(max(delays), 3)}


def growth(clip: Path, format: str) -> dict[str, float]:
    """In MB, from the tenth minute to the end. The video is made beforehand."""
    data, times = io.BytesIO(), math.ceil(3600 / pyvlpre.probe(clip).duration)
    looped(clip, data, times, format=format, options=_FOR_AN_HOUR.get(format, {}))
    with piped(lambda file: file.write(data.getbuffer())) as pipe:
        sizes = [resident_megabytes() for _ in _PRE.stream(pipe, fps=0.5, window=4)]
    early, late = (statistics.median(it) for it in (sizes[125:175], sizes[-50:]))
    return {"windows": len(sizes), "growth_mb": round(late - early, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "long")
    parser.add_argument("--json", type=Path, default=Path("build/live.json"))
    arguments = parser.parse_args()
    clip, rows = media.input_file(arguments, "long"), {}
    _PRE.video(clip, num_frames=1)  # loads FFmpeg
    with tempfile.TemporaryDirectory() as folder:
        small = write_clip(Path(folder, "small.mp4"), 128, 72, 100)
        for format in _FORMATS:
            rows[format] = delay(clip, format) | growth(small, format)
            print(format, rows[format])
    write_report(arguments.json, ("av", "torch"), {"rows": rows})
    if any(
        it["most_s"] > _MOST_SECONDS or it["growth_mb"] > _MOST_GROWTH_MB for it in rows.values()
    ):
        raise SystemExit("a row is over its bound")


if __name__ == "__main__":
    main()
