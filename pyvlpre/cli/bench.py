"""`pyvlpre bench`."""

import dataclasses
import statistics
import time
from collections.abc import Callable

import click
import torch

from pyvlpre.cli import notices, stock
from pyvlpre.cli.options import is_given, require_device, source_of
from pyvlpre.datasets.job import Job
from pyvlpre.datasets.kinds import kind_of
from pyvlpre.datasets.remote import is_url
from pyvlpre.media.video.reading import forget_indexes


def bench(job: Job, file: str, rounds: int) -> None:
    if job.dtype == "uint8":
        raise click.UsageError("the stock code has no uint8 output")
    if is_url(file):
        raise click.UsageError("bench times local files; download this one first")
    require_device(job)
    if (kind := kind_of(source := source_of(file))) == "pdf":
        raise source.error("this is a PDF document, for which there is no stock code to time")
    kind = "image" if kind == "tiff" else kind  # the stock code reads the first page
    if is_given("color") and job.color == "shown":
        notices.no_effect("color", "on bench, since the stock code takes the stored colours")
    job = dataclasses.replace(job, color="stored")
    planned, _, _, runner = job.run(job.plan(source, kind), keeps_work=True)
    notices.Notices(job).about(kind, file)
    if is_given("like") and job.model.takes_any_like:
        notices.no_effect("like", "on bench, which matches the stock code")
    frames = planned.frames
    plans = [it.plan for work, _ in runner.done or () for own in work.placements for it in own]
    del runner
    reference = stock.stock_for(planned, bool(frames))
    job = dataclasses.replace(job, model=reference.model)

    def theirs() -> torch.Tensor:
        try:
            return reference.run(stock.decode(file, frames)).to(job.device, planned.recipe.dtype)
        except Exception as error:
            raise click.ClickException(f"the stock code fails on this file: {error}") from error

    def ours() -> torch.Tensor:
        return job.batch(source, kind).pixel_values

    is_shrunk = any(stage.is_in_floats for it in plans for stage in it.stages)
    tolerance = max(1e-6, torch.finfo(planned.recipe.dtype).eps) if is_shrunk else 0
    difference = _difference(ours(), theirs(), tolerance)
    times = [(_seconds(theirs), _seconds(ours)) for _ in range(rounds)]
    slow, fast = (statistics.median(it) for it in zip(*times, strict=True))
    click.echo(f"stock    {slow * 1000:9.1f} ms  {stock.decoder_name(frames)}, {reference.name}")
    click.echo(f"pyvlpre  {fast * 1000:9.1f} ms  {slow / fast:.1f}x as fast, on {job.device}")
    click.echo(f"outputs  {difference}")
    if difference.startswith("differ"):
        click.echo(
            "Stock code ignores orientation tags, transparency, crops and the shape of pixels. Its "
            "decoders disagree about 10-bit video, and can return other frames than were asked "
            "for. Look with `pyvlpre preview`."
        )
        raise SystemExit(1)


def _difference(ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> str:
    if ours.shape != theirs.shape:
        return f"differ in shape: {list(ours.shape)} against {list(theirs.shape)}"
    if torch.equal(ours, theirs):
        return f"equal, bit for bit: {list(ours.shape)}"
    if (most := float((ours - theirs).abs_().max())) <= tolerance:
        return f"equal, but for {most:.1g} in the global view: {list(ours.shape)}"
    return f"differ in {int((ours != theirs).sum()):,} values, by up to {most:.3g}"


def _seconds(call: Callable[[], torch.Tensor]) -> float:
    forget_indexes()  # the stock code opens the file anew too
    started = time.perf_counter()
    if (result := call()).is_cuda:
        torch.cuda.synchronize(result.device)
    return time.perf_counter() - started
