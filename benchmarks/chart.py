"""Draws the chart of docs/performance.md from the CPU benchmark's JSON."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

_BARS = {
    "recipe": ("InternVL's model card", "#9aa0a6"),
    "fast peer": ("torchcodec + transformers", "#c9ccd1"),
    "pyvlpre": ("pyvlpre", "#1a73e8"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("benchmarks/results/cpu.json"))
    parser.add_argument("--output", type=Path, default=Path("docs/images/speed.png"))
    arguments = parser.parse_args()
    report = json.loads(arguments.json.read_text())
    rows = [it for it in report["rows"].values() if "recipe" in it["median_ms"]]
    figure = Figure((9, 1.05 * len(rows) + 0.4), dpi=110, layout="constrained")
    for axes, row in zip(figure.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True):
        times = [row["median_ms"][name] for name in _BARS]
        labels, colours = zip(*_BARS.values(), strict=True)
        notes = [f"{it:,.0f} ms" for it in times]
        notes[-1] += f", {row['speedup']['recipe']:.1f}x the model card's speed"
        axes.bar_label(axes.barh(labels, times, color=colours), notes, padding=4)
        axes.set_title(row["title"], loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.12 * max(times)), ylim=(2.5, -0.5), frame_on=False)
        axes.tick_params(length=0)
    figure.supxlabel("{processor}, {threads} cores, {kernels}".format(**report["machine"]), size=9)
    figure.savefig(arguments.output)


if __name__ == "__main__":
    main()
