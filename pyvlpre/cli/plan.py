"""`pyvlpre plan`."""

import contextlib
import functools
import json
import math
from typing import Any

import click

from pyvlpre.cli.options import source_of
from pyvlpre.datasets.job import Job
from pyvlpre.errors import MediaError
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.outcomes import outcome
from pyvlpre.pipeline.recipe import Delegated, Planned


def plan(job: Job, files: tuple[str, ...], as_json: bool) -> None:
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
    def cost(it: Planned) -> dict[str, Any]:
        counts = {"tiles": sum(it.plan.num_tiles), "num_tokens": sum(it.plan.tokens)}
        grid = None if isinstance(it.family, Delegated) else it.plan.items[0].grid
        return {"grid": grid, **counts, "bytes": it.nbytes}

    chosen = job.plan(source_of(file))
    recipe, media, plan = chosen.recipe, chosen.media, chosen.plan
    width, height = plan.placements[0].plan.size
    report = {"file": file, "width": width, "height": height}
    if isinstance(media, VideoIndex):
        report |= {"total_frames": media.num_frames, "duration": media.duration}
        report |= {"frame_indices": chosen.frames, "timestamps": chosen.timestamps}
    cheaper: dict[int, dict[str, Any]] = {}
    tiles = (
        plan.num_tiles[0] if isinstance(chosen.family, Delegated) else math.prod(plan.items[0].grid)
    )
    for most in range(1, min(tiles, 64) if plan.unit == "tile" else 1):
        with contextlib.suppress(ValueError):  # the model refuses a strip at some limits
            lower = cost(recipe._replace(family=recipe.family.with_max_tiles(most)).plan(media))
            if lower["num_tokens"] < sum(plan.tokens):
                cheaper.setdefault(lower["num_tokens"], {"max_tiles": most, **lower})
    report |= {"frames": len(plan.placements), "grid_unit": plan.unit}
    return {**report, **cost(chosen), "lower_limits": list(cheaper.values())[::-1]}


def _text(report: dict[str, Any]) -> str:
    def cost(it: dict[str, Any]) -> str:
        tiles = f"{it['tiles']:,} tile{'s' * (it['tiles'] > 1)}, "
        counts = tiles * (report["grid_unit"] == "tile") + f"{it['num_tokens']:,} tokens"
        grid = "{}x{} grid, ".format(*it["grid"]) if it["grid"] else ""
        return f"{grid}{counts}, {it['bytes'] / 1e6:,.1f} MB"

    title = f"{click.format_filename(report['file'])}: {report['width']}x{report['height']}"
    if "duration" in report:
        title += ", {duration:.1f} s; {frames} of {total_frames} frames".format_map(report)
    lower = [f"  with --max-tiles {it['max_tiles']}: {cost(it)}" for it in report["lower_limits"]]
    return "\n".join([title, f"  {cost(report)}", *lower])
