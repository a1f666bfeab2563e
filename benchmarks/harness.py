"""Interleaved timing, and the record of where it was done."""

import ctypes
import gc
import importlib.metadata
import json
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pyvlpre
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.video.reading import forget_indexes
from pyvlpre.runtime.threads import num_threads


def interleaved(
    contenders: Mapping[str, Callable[[], Any]],
    check: Callable[[str, Any], None],
    rounds: int,
    pause: float = 0,
) -> dict[str, list[float]]:
    """Milliseconds by contender. Each round runs them all, so that a busy moment hits all alike.

    The first round warms up and is not counted. Results are checked and freed off the clock.
    Each contender meets its video as a new file, after `pause` seconds.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    gc.collect()
    for number in range(rounds + 1):
        for name, contender in contenders.items():
            forget_indexes()
            if pause:
                time.sleep(pause)
            started = time.perf_counter()
            result = contender()
            elapsed = time.perf_counter() - started
            check(name, result)
            del result
            if number:
                times[name].append(round(elapsed * 1000, 3))
    return times


def summarise(title: str, times: dict[str, list[float]], ours: Mapping[str, str]) -> dict[str, Any]:
    """`ours` names, for each baseline, the contender that is compared with it."""
    medians = {name: statistics.median(values) for name, values in times.items()}
    ratios = {name: round(medians[name] / medians[mine], 2) for name, mine in ours.items()}
    shown = ", ".join(
        f"{name} {median:.{1 if median > 10 else 3}f} ms" for name, median in medians.items()
    )
    print(f"{title}\n    {shown}\n    " + ", ".join(f"{r}x {name}" for name, r in ratios.items()))
    return {"title": title, "median_ms": medians, "speedup": ratios, "times_ms": times}


def resident_megabytes(field: str = "VmRSS") -> float:
    """Linux only."""
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def peak_megabytes(call: Callable[[], Any]) -> float:
    """How far the call raises the resident memory."""
    forget_indexes()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = resident_megabytes()
    call()
    return resident_megabytes("VmHWM") - before


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def write_report(path: Path, packages: Iterable[str], results: Mapping[str, Any]) -> None:
    machine = {"processor": _processor(), "threads": num_threads(), "kernels": CpuBackend().name}
    versions = {name: importlib.metadata.version(name) for name in packages}
    report = {"machine": machine, "versions": {"pyvlpre": pyvlpre.__version__, **versions}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({**report, **results}, indent=1) + "\n")
    print(f"wrote {path}")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise SystemExit(f"wrong output: {message}")
