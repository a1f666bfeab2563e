"""`pyvlpre plan`."""

import contextlib
import functools
import json
import math
from typing import Any

import click

from pyvlpre.cli import notices
from pyvlpre.cli.options import is_given, source_of
from pyvlpre.datasets.inputs import NOTHING_FOUND, expand
from pyvlpre.datasets.job import Job
from pyvlpre.datasets.kinds import kind_of
from pyvlpre.errors import MediaError
from pyvlpre.media.urls import public_name
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.documents import Pages, plan_pages
from pyvlpre.pipeline.outcomes import outcome
from pyvlpre.pipeline.recipe import Planned

Report = dict[str, Any]


def plan(job: Job, inputs: tuple[str, ...], as_json: bool) -> None:
    if is_given("device"):
        notices.no_effect("device", "on plan, which computes no pixels")
    if is_given("like") and job.model.takes_any_like:
        notices.no_effect("like", "on plan, which computes no pixels")
    if not (files := expand(inputs, notices.warn)):
        raise click.ClickException(NOTHING_FOUND)
    reports: list[Report] = []
    told = notices.Notices(job)
    for file in files:
        found = outcome(functools.partial(_report, job, file, told), public_name(file))
        if isinstance(found, MediaError):
            click.echo(f"Error: {found}", err=True)
            reports.append({"file": public_name(file), "error": str(found)})
            continue
        reports.append(found[0])
        if not as_json:
            click.echo(_text(*found))
    click.echo(json.dumps(reports) if as_json else _total(job, reports))
    if any("error" in it for it in reports):
        raise SystemExit(1)


def _report(job: Job, file: str, told: notices.Notices) -> tuple[Report, bool]:
    """Also whether all the pictures have the size and the grid that it gives for the first."""
    kind = kind_of(source := source_of(file))
    chosen = job.plan(source, kind)
    told.about(kind, file)
    media, counts = chosen.media, chosen.counts
    width, height = counts.sizes[0]
    report: Report = {"file": public_name(file), "width": width, "height": height, "kind": kind}
    report["model"] = job.model_name
    report["resized"] = counts.resized
    report["is_upper_bound"] = kind == "video" and job.options.get("select") == "changes"
    if isinstance(media, VideoIndex):
        report |= {"total_frames": media.num_frames, "duration": media.duration}
        report |= {"frame_indices": chosen.frames, "timestamps": chosen.timestamps}
    if report["is_upper_bound"]:
        report |= {"frame_indices": None, "timestamps": None}
    if isinstance(media, Pages):
        report |= {"total_pages": media.document.num_pages, "page_indices": media.document.numbers}
        report["tokens_per_page"] = list(counts.tokens)
    report |= {"frames": len(counts.sizes), "grid_unit": counts.unit}
    report |= {**_cost(chosen), "lower_limits": _lower_limits(job, chosen)}
    return report, len(set(counts.sizes)) == 1


def _cost(planned: Planned) -> Report:
    counts = planned.counts
    totals = {"tiles": sum(counts.num_tiles), "num_tokens": sum(counts.tokens)}
    return {"grid": counts.grids[0], **totals, "bytes": planned.nbytes}


def _lower_limits(job: Job, chosen: Planned) -> list[Report]:
    recipe, media, counts = chosen.recipe, chosen.media, chosen.counts
    pairs = zip(counts.grids, counts.num_tiles, strict=True)
    tiles = max(math.prod(grid) if grid else count for grid, count in pairs)
    cheaper: dict[int, Report] = {}
    for most in range(1, min(tiles, 64) if counts.unit == "tile" else 1):
        with contextlib.suppress(ValueError):  # the model refuses a strip at some limits
            limited = recipe._replace(model=recipe.model.with_max_tiles(most))
            if isinstance(media, Pages):
                lower = _cost(plan_pages(media.document, limited, job.options.get("dpi")))
            else:
                lower = _cost(limited.plan(media))
            if lower["num_tokens"] < sum(counts.tokens):
                cheaper.setdefault(lower["num_tokens"], {"max_tiles": most, **lower})
    return list(cheaper.values())[::-1]


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _amounts(tokens: int, size: int) -> str:
    return f"{tokens:,} tokens, {size / 1e6:,.1f} MB"


def _text(report: Report, is_uniform: bool) -> str:
    at_most = "at most " * report["is_upper_bound"]

    def cost(it: Report) -> str:
        grid = "{}x{} grid, ".format(*it["grid"]) if it["grid"] and is_uniform else ""
        tiles = f"{_counted(it['tiles'], 'tile')}, " * (report["grid_unit"] == "tile")
        return f"{grid}{at_most}{tiles}{_amounts(it['num_tokens'], it['bytes'])}"

    title = f"{click.format_filename(report['file'])}: {report['width']}x{report['height']}"
    if "duration" in report:
        title += f", {report['duration']:.1f} s; {at_most}"
        title += "{frames} of {total_frames} frames".format_map(report)
    if "total_pages" in report:
        title += " and other sizes" * (not is_uniform)
        title += f"; {report['frames']:,} of {_counted(report['total_pages'], 'page')}"
    lines = [title]
    if report["resized"]:
        lines.append("  the first page is " * (not is_uniform) or "  ")
        lines[-1] += "resized to {}x{}".format(*report["resized"])
    lines.append(f"  {cost(report)}")
    lines += [f"  with --max-tiles {it['max_tiles']}: {cost(it)}" for it in report["lower_limits"]]
    return "\n".join(lines)


def _total(job: Job, reports: list[Report]) -> str:
    good = [it for it in reports if "error" not in it]
    model = job.model_name + " (the default; --model changes it)" * (not is_given("model"))
    at_most = "at most " * any(it["is_upper_bound"] for it in good)
    amounts = _amounts(*(sum(it[key] for it in good) for key in ("num_tokens", "bytes")))
    failed = f"; {len(reports) - len(good):,} failed" * (len(good) < len(reports))
    return f"total for {model}: {_counted(len(good), 'file')}, {at_most}{amounts}{failed}"
