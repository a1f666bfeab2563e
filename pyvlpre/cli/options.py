"""The options that the commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from pyvlpre.cli import notices
from pyvlpre.cli.importing import exiting_at_once
from pyvlpre.datasets import remote
from pyvlpre.datasets.job import Job
from pyvlpre.families import PRESETS
from pyvlpre.media.colour import COLORS
from pyvlpre.media.document.selection import Ranges
from pyvlpre.media.source import Source, local_path, path_source
from pyvlpre.plan.resampling import LIKES
from pyvlpre.runtime.limits import Limits, set_limits
from pyvlpre.runtime.tensors import ITEMSIZES


def _several(kind: type[float] | type[int]) -> Callable[[str], list[float]]:
    def numbers(text: str) -> list[float]:
        try:
            return [kind(it) for it in text.split(",")]
        except ValueError:
            what = "whole numbers" if kind is int else "numbers"
            raise ValueError(f"{text!r} is not a list of {what} with commas between") from None

    return numbers


_RULES = ("num_frames", "fps", "timestamps", "indices")
_COUNT = {"type": click.IntRange(min=1), "metavar": "N"}
_SECONDS = {"type": float, "metavar": "SECONDS"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--model": {"default": "internvl2", "help": "A preset, a folder or a hub id."},
    "--trust-remote-code": {"is_flag": True, "help": "Run the code that comes with the model."},
    "--frames": {**_COUNT, "help": "How many frames of a video to take."},
    "--fps": {"type": float, "help": "Instead, how many frames a second."},
    "--timestamps": {
        "type": _several(float),
        "metavar": "SECONDS,...",
        "help": "Instead, the frames at these times.",
    },
    "--indices": {
        "type": _several(int),
        "metavar": "N,...",
        "help": "Instead, the frames with these numbers, counted from 0.",
    },
    "--max-frames": {**_COUNT, "help": "The most frames to take."},
    "--start": {**_SECONDS, "help": "Where the sampled part of a video starts."},
    "--end": {**_SECONDS, "help": "Where it ends."},
    "--select": {
        "type": click.Choice(["even", "changes"]),
        "help": "changes takes the frames that show something new.",
    },
    "--pages": {
        "type": Ranges.parsed,
        "metavar": "PAGES",
        "help": "A document's pages, counted from 1, such as 1-3,7 or 5-.",
    },
    "--dpi": {"type": float, "help": "Render a PDF at this resolution, not at the model's size."},
    "--max-tiles": {**_COUNT, "help": "The most tiles in the grid of an image, frame or page."},
    "--min-pixels": {**_COUNT, "help": "The least area, for models without tiles."},
    "--max-pixels": {**_COUNT, "help": "The largest area, for models without tiles."},
    "--max-tokens": {**_COUNT, "help": "Lower the detail until a file fits."},
    "--device": {"default": "cpu", "help": "cpu, cuda or cuda:N."},
    "--dtype": {
        "type": click.Choice(list(ITEMSIZES)),
        "default": "float32",
    },
    "--like": {"type": click.Choice(LIKES), "help": "Whose arithmetic to match."},
    "--color": {
        "type": click.Choice(COLORS),
        "default": "shown",
        "help": "stored leaves other colour spaces and HDR unconverted.",
    },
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
            if len(rules := [notices.flag_of(it) for it in _RULES if given[it] is not None]) > 1:
                raise ValueError(f"{' and '.join(rules)} contradict each other; give only one")
            if given["device"].partition(":")[0] not in ("cpu", "cuda"):
                raise ValueError(f"--device must be cpu or cuda, not {given['device']!r}")
            _set_limits(limit)
            with exiting_at_once():  # a model without a preset needs torch
                job = Job.checked(**given)
        except ValueError as error:
            raise click.UsageError(str(error)) from error
        if given["trust_remote_code"] and job.model_name in PRESETS:
            notices.no_effect("trust_remote_code", "with a preset")
        command(job=job, **arguments)

    limit = click.option("--limit", multiple=True, metavar="NAME=N", help="Change a size limit.")
    result = limit(wrapper)
    for flag, settings in reversed(_OPTIONS.items()):
        result = click.option(flag, show_default=True, **settings)(result)
    return result


def is_given(option: str) -> bool:
    origin = click.get_current_context().get_parameter_source(option)
    return origin is not click.core.ParameterSource.DEFAULT


def source_of(file: str) -> Source:
    return remote.source_of(file) if remote.is_url(file) else path_source(local_path(file))


def require_device(job: Job) -> None:
    from pyvlpre.backends import check_device

    try:
        check_device(job.device)
    except RuntimeError as error:
        raise click.ClickException(str(error)) from error
