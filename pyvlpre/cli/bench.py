"""`pyvlpre bench`."""

import dataclasses
import statistics
import time
from collections.abc import Callable

import click
import torch

from pyvlpre.budget import within
from pyvlpre.cli import stock
from pyvlpre.cli.options import require_device, with_job
from pyvlpre.cli.subject import Subject
from pyvlpre.datasets.job import Job
from pyvlpre.families.base import Family
from pyvlpre.families.phi4 import Phi4
from pyvlpre.plan import BatchPlan


@click.command()
@click.argument("file")
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@with_job
def bench(job: Job, file: str, rounds: int) -> None:
    """Time pyvlpre and the stock code on a file, and compare their outputs."""
    if job.dtype == torch.uint8:
        raise click.UsageError("the stock code has no uint8 output")
    require_device(job)
    subject = Subject.open(job, file)
    frames, plan = subject.after(job.batch(subject.source, subject.is_video)).plan()
    first_size = plan.placements[0].plan.stages[0].size
    reference = stock.stock_for(_family_used(subject, plan), subject.is_video, first_size)
    matched = {"like": reference.family.like}
    if hasattr(reference.family, "rounding"):
        matched["rounding"] = reference.family.rounding
    job = dataclasses.replace(job, family=dataclasses.replace(job.family, **matched))  # type: ignore[type-var]

    def theirs() -> torch.Tensor:
        try:
            return reference.run(stock.decode(file, frames)).to(job.device, job.dtype)
        except Exception as error:
            raise click.ClickException(f"the stock code fails on this file: {error}") from error

    def ours() -> torch.Tensor:
        return job.batch(subject.source, subject.is_video).pixel_values

    tolerance = max(1e-6, torch.finfo(job.dtype).eps) if isinstance(job.family, Phi4) else 0
    difference = _difference(ours(), theirs(), tolerance)
    times = [(_seconds(theirs), _seconds(ours)) for _ in range(rounds)]
    slow, fast = (statistics.median(it) for it in zip(*times, strict=True))
    click.echo(f"stock    {slow * 1000:9.1f} ms  {stock.decoder_name(frames)}, {reference.name}")
    click.echo(f"pyvlpre  {fast * 1000:9.1f} ms  {slow / fast:.1f}x as fast, on {job.device}")
    click.echo(f"outputs  {difference}")
    if difference.startswith("differ"):
        click.echo(
            "Stock code ignores orientation tags, transparency and the shape of pixels, and its "
            "decoders can return other frames than were asked for. Look with `pyvlpre preview`."
        )
        raise SystemExit(1)


def _family_used(subject: Subject, plan: BatchPlan) -> Family:
    """With the detail that a token budget has chosen."""
    planner = subject.planner()
    count = len(plan.placements)

    def with_family(family: Family) -> BatchPlan:
        if subject.is_video:
            return family.plan_video(subject.size, count, 1)
        return family.plan_images([subject.size])

    return within(planner.family, with_family, planner.max_tokens)[0]


def _difference(ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> str:
    if ours.shape != theirs.shape:
        return f"differ in shape: {list(ours.shape)} against {list(theirs.shape)}"
    if torch.equal(ours, theirs):
        return f"equal, bit for bit: {list(ours.shape)}"
    if (most := float((ours - theirs).abs_().max())) <= tolerance:
        return f"equal, but for {most:.1g} in the global view: {list(ours.shape)}"
    return f"differ in {int((ours != theirs).sum()):,} values, by up to {most:.3g}"


def _seconds(call: Callable[[], torch.Tensor]) -> float:
    started = time.perf_counter()
    if (result := call()).is_cuda:
        torch.cuda.synchronize(result.device)
    return time.perf_counter() - started
