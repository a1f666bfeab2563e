"""Warnings about flags that have no effect, and about inputs that are not used in full."""

import sys

import click

from pyvlpre.datasets.job import Job
from pyvlpre.datasets.kinds import FIRST_PAGE_NOTICES
from pyvlpre.media.source import path_source

_FILES = {"image": "images", "video": "videos", "pdf": "PDF files", "tiff": "multi-page TIFF files"}


def tell(line: str) -> None:
    """On standard error, over a progress bar if there is one."""
    click.echo("\r\033[K" * sys.stderr.isatty() + line, err=True)


def flag_of(option: str) -> str:
    return "--" + option.removeprefix("num_").replace("_", "-")


def warn(text: str) -> None:
    tell(f"Warning: {text}")


def no_effect(option: str, where: str) -> None:
    warn(f"{flag_of(option)} has no effect {where}")


class Notices:
    """Tells each thing once, at the first file to which it applies."""

    def __init__(self, job: Job) -> None:
        self._job, self._seen = job, {""}

    def about(self, kind: str, file: str) -> None:
        if kind in self._seen:
            return
        self._seen.add(kind)
        name = path_source(file).name
        if kind in FIRST_PAGE_NOTICES:
            warn(f"for {name}, and any TIFF like it, {FIRST_PAGE_NOTICES[kind]}")
            self.about("tiff", file)
            return
        for option in self._job.unused(kind):
            model = f" with {self._job.model_name}" * (option == "max_tiles")
            no_effect(option, f"on {_FILES[kind]}{model}, such as {name}")
