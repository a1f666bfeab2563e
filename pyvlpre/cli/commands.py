"""The commands and their options. The work is imported only once they have been read."""

from pathlib import Path
from typing import Any

import click

from pyvlpre.cli.importing import imported
from pyvlpre.cli.options import with_job


@click.command()
@click.argument("file")
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
@with_job
def bench(**arguments: Any) -> None:
    """Time pyvlpre and the stock code on a file, and compare their outputs."""
    imported("bench").bench(**arguments)


@click.command()
def doctor() -> None:
    """Tell what this installation can do, and how to get what is missing."""
    imported("doctor").doctor()


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a list with an object for each file.")
@with_job
def plan(**arguments: Any) -> None:
    """Tell what files, folders or lists will cost in tiles, tokens and bytes, from headers."""
    imported("plan").plan(**arguments)


@click.command()
@click.argument("file")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True)
@with_job
def preview(**arguments: Any) -> None:
    """Draw what the model will see, with its tile grid, and page numbers or frame times."""
    imported("preview").preview(**arguments)


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="How many files to work on at once."
)
@click.option(
    "--ray",
    "address",
    is_flag=False,
    flag_value="",
    metavar="[ADDRESS]",
    help="Work on a Ray cluster: that one, or else a running or a new local one.",
)
@with_job
def run(**arguments: Any) -> None:
    """Write a safetensors file for each input: files, folders, or lists (.txt, or - for stdin).

    Running it again makes only what is missing or has changed.
    """
    imported("run").run(**arguments)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--media-device", default="cpu", show_default=True, help="Where to compute pixels.")
@click.option(
    "--cache-mb",
    type=click.IntRange(min=0),
    default=1024,
    show_default=True,
    help="Memory for recent results.",
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="MODEL [LMDEPLOY OPTIONS]")
def serve(**arguments: Any) -> None:
    """Run `lmdeploy serve api_server` with pyvlpre installed in it."""
    imported("serve").serve(**arguments)


COMMANDS = bench, doctor, plan, preview, run, serve
