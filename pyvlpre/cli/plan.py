"""`pyvlpre plan`."""

import contextlib
import functools
import json
import math
from typing import Any

import click

from pyvlpre import MediaError
from pyvlpre.cli.options import with_job
from pyvlpre.cli.subject import Subject, grid_of
from pyvlpre.datasets.job import Job
from pyvlpre.execution import output_bytes
from pyvlpre.media.index import VideoIndex
from pyvlpre.plan import BatchPlan
from pyvlpre.sifting import outcome


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a list with an object for each file.")
@with_job
def plan(job: Job, files: tuple[str, ...], as_json: bool) -> None:
    """Tell what files will cost in tiles, tokens and bytes, from their headers."""
    reports: list[dict[str, Any]] = []
    for file in files:
        report = outcome(functools.partial(_report, job, file), file)
        if isinstance(report, MediaError):
            click.echo(f"Error: {report}", err=True)
            report = {"file": file, "error": str(report)}
        elif not as_json:
            click.echo(_text(report))
        reports.append(report)
    if as_json:
        click.echo(json.dumps(reports))
    if any("error" in it for it in reports):
        raise SystemExit(1)


def _report(job: Job, file: str) -> dict[str, Any]:
    def cost(plan: BatchPlan) -> dict[str, Any]:
        counts = {"tiles": sum(plan.num_tiles), "num_tokens": plan.num_tokens}
        return {"grid": grid_of(plan), **counts, "bytes": output_bytes(plan, job.dtype)}

    subject = Subject.open(job, file)
    frames, chosen = subject.plan()
    report = {"file": file, "width": subject.size[0], "height": subject.size[1]}
    if isinstance(index := subject.media, VideoIndex):
        report |= {"total_frames": index.num_frames, "duration": index.duration}
        report |= {"frame_indices": frames, "timestamps": index.times[frames].tolist()}
    has_tiles = len(next(iter(chosen.shapes.values()))) > 2
    cheaper: dict[int, dict[str, Any]] = {}
    for most in range(1, min(math.prod(grid_of(chosen)), 64) if has_tiles else 1):
        with contextlib.suppress(ValueError):  # the model refuses a strip at some limits
            if (lower := subject.plan(most)[1]).num_tokens < chosen.num_tokens:
                cheaper.setdefault(lower.num_tokens, {"max_tiles": most, **cost(lower)})
    report |= {"frames": len(chosen.placements), "grid_unit": "tile" if has_tiles else "token"}
    return {**report, **cost(chosen), "lower_limits": list(cheaper.values())[::-1]}


def _text(report: dict[str, Any]) -> str:
    def cost(it: dict[str, Any]) -> str:
        tiles = f"{it['tiles']:,} tile{'s' * (it['tiles'] > 1)}, "
        counts = tiles * (report["grid_unit"] == "tile") + f"{it['num_tokens']:,} tokens"
        return f"{it['grid'][0]}x{it['grid'][1]} grid, {counts}, {it['bytes'] / 1e6:,.1f} MB"

    title = f"{click.format_filename(report['file'])}: {report['width']}x{report['height']}"
    if "duration" in report:
        title += (
            f", {report['duration']:.1f} s; {report['frames']} of {report['total_frames']} frames"
        )
    lower = [f"  with --max-tiles {it['max_tiles']}: {cost(it)}" for it in report["lower_limits"]]
    return "\n".join([title, f"  {cost(report)}", *lower])
