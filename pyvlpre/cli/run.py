"""`pyvlpre run`."""

import collections
import contextlib
import functools
import sys
from pathlib import Path

import click

from pyvlpre.cli import notices
from pyvlpre.cli.cluster import on_ray
from pyvlpre.cli.options import require_device
from pyvlpre.datasets import manifest
from pyvlpre.datasets.folder import Record, Records, convert, owning, resuming
from pyvlpre.datasets.inputs import NOTHING_FOUND, gather
from pyvlpre.datasets.job import Job
from pyvlpre.datasets.remote import key_of
from pyvlpre.runtime.prefetch import Prepared, map_ahead
from pyvlpre.runtime.threads import num_threads


def run(
    job: Job, inputs: tuple[str, ...], output: Path, jobs: int | None, address: str | None
) -> None:
    if address and Path(address).exists():
        raise click.UsageError(f"--ray took {address!r} for its address; put it after the inputs")
    if address is None:
        require_device(job)
    if not (paths := gather(inputs, notices.warn)):
        raise click.ClickException(NOTHING_FOUND)
    job = resuming(job, output)
    if address is None:
        results = _here(job, paths, output, jobs)
    else:
        results = on_ray(job, paths, output, jobs, address)
    counts: collections.Counter[str] = collections.Counter()
    told = notices.Notices(job)
    with (
        owning(output),
        contextlib.closing(results),
        manifest.recording(output) as record,
        click.progressbar(results, len(paths), show_pos=True, file=sys.stderr) as progress,
    ):
        for path, result, kind in progress:
            counts[result.status] += 1
            record(key_of(path), result)
            told.about(kind, path)
            if result.error:
                notices.tell(f"Failed: {result.error}")
    summary = ", ".join(f"{counts[it]:,} {it}" for it in ("written", "unchanged", "failed"))
    click.echo(f"{summary}; listed in {click.format_filename(output / manifest.NAME)}")
    if counts["failed"]:
        raise SystemExit(1)


def _here(job: Job, paths: list[str], folder: Path, jobs: int | None) -> Records:
    def prepare(path: str) -> Prepared[tuple[Record, str]]:
        return 0, functools.partial(convert, job, path, folder, fetches=True)

    # Some threads wait for the disk. The window is deep so that a long video holds up no others.
    threads = jobs or min(num_threads() + 2, 16)
    results = map_ahead(prepare, paths, depth=16 * threads, max_bytes=1, threads=threads)
    with contextlib.closing(results):
        yield from ((path, *it) for path, it in zip(paths, results, strict=True))
