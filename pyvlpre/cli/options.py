"""The options that the commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from pyvlpre.cli.importing import exiting_at_once
from pyvlpre.datasets.job import Job
from pyvlpre.media.source import Source, local_path, path_source
from pyvlpre.plan.resampling import LIKES
from pyvlpre.runtime.limits import Limits, set_limits
from pyvlpre.runtime.tensors import ITEMSIZES

_COUNT = {"type": click.IntRange(min=1), "metavar": "N"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--model": {"default": "internvl2", "help": "A preset, a folder or a hub id."},
    "--trust-remote-code": {"is_flag": True, "help": "Run the code that comes with the model."},
    "--frames": {**_COUNT, "help": "How many frames of a video to take."},
    "--fps": {"type": float, "help": "Instead, how many frames a second."},
    "--max-tiles": {**_COUNT, "help": "The most tiles in the grid of an image or frame."},
    "--max-tokens": {**_COUNT, "help": "Lower the detail until a file fits."},
    "--device": {"default": "cpu", "help": "cpu, cuda or cuda:N."},
    "--dtype": {
        "type": click.Choice(list(ITEMSIZES)),
        "default": "float32",
    },
    "--like": {"type": click.Choice(LIKES), "help": "Whose arithmetic to match."},
    "--snap": {"type": click.Choice(["keyframe"]), "help": "Move samples to the nearest keyframe."},
    "--on-damage": {"type": click.Choice(["raise", "skip"]), "help": "skip uses the whole frames."},
}


def _set_limits(settings: tuple[str, ...]) -> None:
    for name, _, value in (it.partition("=") for it in settings):
        if name not in vars(Limits()) or not value.isdecimal():
            raise ValueError(f"--limit takes NAME=N, with one of {', '.join(vars(Limits()))}")
        set_limits(**{name: int(value)})


def with_job(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes them on as the argument `job`."""

    @functools.wraps(command)
    def wrapper(limit: tuple[str, ...], **arguments: Any) -> None:
        names = [flag[2:].replace("-", "_") for flag in _OPTIONS]
        given = {name: arguments.pop(name) for name in names}
        given["num_frames"] = given.pop("frames")
        try:
            if given["num_frames"] and given["fps"] is not None:
                raise ValueError("--frames and --fps contradict each other; give only one")
            if given["device"].partition(":")[0] not in ("cpu", "cuda"):
                raise ValueError(f"--device must be cpu or cuda, not {given['device']!r}")
            _set_limits(limit)
            with exiting_at_once():  # a model without a preset needs torch
                job = Job.checked(**given)
        except ValueError as error:
            raise click.UsageError(str(error)) from error
        command(job=job, **arguments)

    limit = click.option("--limit", multiple=True, metavar="NAME=N", help="Change a size limit.")
    result = limit(wrapper)
    for flag, settings in reversed(_OPTIONS.items()):
        result = click.option(flag, show_default=True, **settings)(result)
    return result


def source_of(file: str) -> Source:
    return path_source(local_path(file))


def require_device(job: Job) -> None:
    from pyvlpre.backends import check_device

    try:
        check_device(job.device)
    except RuntimeError as error:
        raise click.ClickException(str(error)) from error
