"""Times every processor class in transformers against its accelerated copy.

Each call gets the photo at a size that no earlier call had, so that tracing is counted.
"""

import argparse
import functools
import json
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, write_report
from tests.support.processors import assert_same_output
from tests.support.registry import HEADLINE, Entry, entries, outcome

LEAST, LEAST_HEADLINE, LEAST_MEAN = 0.9, 2, 4
_FRAMES = 8


def _inputs(entry: Entry, photo: Image.Image, rounds: int) -> list[Any]:
    """A video is made of the photo at a third of its size."""
    photo = photo.reduce(3) if entry.is_video else photo
    cuts = [photo.crop((0, 0, photo.width - 2 * n, photo.height - n)) for n in range(rounds + 2)]
    return [[np.stack([np.asarray(it)] * _FRAMES)] for it in cuts] if entry.is_video else cuts


def measure(entry: Entry, photo: Image.Image, rounds: int) -> dict[str, Any]:
    row: dict[str, Any] = {"vision_language": entry.is_vision_language, "default": entry.is_default}
    first, *inputs = _inputs(entry, photo, rounds)
    options = {"return_tensors": "pt", **entry.options}
    stock = outcome(entry.make)[0]
    if isinstance(stock, Exception) or isinstance(outcome(stock, first, **options)[0], Exception):
        return row
    fast = pyvlpre.accelerate(stock)
    result, row["reasons"] = outcome(fast, first, **options)
    assert_same_output(result, stock(first, **options), entry.name)
    del result  # a result that is held makes the next call slower

    def in_turn(processor: Any) -> Callable[[], Any]:
        return functools.partial(next, (outcome(processor, it, **options) for it in inputs))

    def check(name: str, result: Any) -> None:
        if isinstance(result[0], Exception):
            raise result[0]

    times = interleaved({"stock": in_turn(stock), "pyvlpre": in_turn(fast)}, check, rounds)
    slow, quick = (statistics.median(it) for it in times.values())
    print(f"{entry.name:45} {slow:8.1f} ms {quick:8.1f} ms {slow / quick:6.1f}x", *row["reasons"])
    return row | {"stock_ms": round(slow, 2), "pyvlpre_ms": round(quick, 2)}


def speedup(row: dict[str, Any]) -> float:
    return float(row["stock_ms"] / row["pyvlpre_ms"])


def headline(rows: dict[str, Any]) -> float:
    return statistics.geometric_mean(speedup(rows[it]) for it in HEADLINE)


def misses(rows: dict[str, Any]) -> list[str]:
    found = [
        f"{name} is {speedup(row):.2f}x, under {least}x"
        for name, row in rows.items()
        if "stock_ms" in row
        and speedup(row) < (least := LEAST_HEADLINE if name in HEADLINE else LEAST)
    ]
    if rows.keys() >= {*HEADLINE} and headline(rows) < LEAST_MEAN:
        found.append(f"the mean is {headline(rows):.2f}x, under {LEAST_MEAN}x")
    return found


def tables(report: dict[str, Any]) -> str:
    """The generated part of docs/processors.md."""
    rows, machine = report["rows"], report["machine"]
    lines = [
        f"Measured with transformers {report['versions']['transformers']} on {machine['threads']} "
        f"cores of an {machine['processor']}. The geometric mean of the twelve classes in bold is "
        f"**{headline(rows):.1f}x**."
    ]

    def speed(row: dict[str, Any] | None) -> str:
        return f"{speedup(row):.1f}x" if row and "stock_ms" in row else ""

    for is_language, title in ((True, "Vision-language models"), (False, "Other models")):
        lines += ["", f"### {title}", "", "| Class | Native | Stock | Speed-up | Pillow class |"]
        lines.append("|---|---|--:|--:|--:|")
        for name, row in rows.items():
            if row["vision_language"] != is_language or not row["default"]:
                continue
            native = f"Partly: {row['reasons'][0]}" if row.get("reasons") else "Yes"
            cells = [native, f"{row['stock_ms']:.0f} ms"] if speed(row) else ["Not measured", ""]
            cells += [speed(row), speed(rows.get(f"{name}Pil"))]
            lines.append(f"| {' | '.join([f'**{name}**' if name in HEADLINE else name, *cells])} |")
    return "\n".join(lines) + "\n"


def page_with(page: str, report: dict[str, Any]) -> str:
    mark = "<!-- generated -->\n"
    return page.partition(mark)[0] + mark + "\n" + tables(report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "photo")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", default="", help="a pattern for class names, or 'headline'")
    parser.add_argument("--json", type=Path, default=Path("build/processors.json"))
    parser.add_argument("--page", type=Path, help="rewrite this page's tables")
    arguments = parser.parse_args()
    photo = Image.open(media.input_file(arguments, "photo")).convert("RGB")
    pattern = f"^({'|'.join(HEADLINE)})$" if arguments.only == "headline" else arguments.only
    chosen = [it for it in entries() if re.search(pattern, it.name)]
    rows = {it.name: measure(it, photo, arguments.rounds) for it in chosen}
    for it in chosen:  # near the least, the noise decides
        if "stock_ms" in rows[it.name] and speedup(rows[it.name]) < 1.1:
            rows[it.name] = measure(it, photo, 4 * arguments.rounds)
    write_report(arguments.json, ("pillow", "torch", "torchvision", "transformers"), {"rows": rows})
    if page := arguments.page:
        page.write_text(page_with(page.read_text(), json.loads(arguments.json.read_text())))
    if rows.keys() >= {*HEADLINE}:
        print(f"geometric mean of the twelve: {headline(rows):.2f}x")
    if found := misses(rows):
        raise SystemExit("\n".join(found))


if __name__ == "__main__":
    main()
