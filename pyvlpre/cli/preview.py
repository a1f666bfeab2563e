"""`pyvlpre preview`."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pyvlpre.cli.options import require_device, source_of, with_job
from pyvlpre.datasets.job import Job
from pyvlpre.errors import writing
from pyvlpre.plan import Size
from pyvlpre.plan.items import Placement
from pyvlpre.plan.layouts import Digit

_WIDTH, _GAP, _CAPTION, _TITLE = 1600, 12, 24, 44
_BACKGROUND, _TEXT, _LINES = "#202124", "#f1f3f4", "#ffe94a"


@click.command()
@click.argument("file")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True)
@with_job
def preview(job: Job, file: str, output: Path) -> None:
    """Draw what the model will see, with its tile grid, frame numbers and times."""
    require_device(job)
    planned = dataclasses.replace(job, dtype=torch.uint8).plan(source_of(file))
    if Image.registered_extensions().get(output.suffix.lower()) not in Image.SAVE:
        raise click.UsageError("--output must have an image's suffix, such as .png")
    if output.exists() and output.samefile(file):
        raise click.UsageError("--output would overwrite the input")
    result = job.run(planned)
    plan, frames, times = result.planned.plan, result.planned.frames, result.planned.timestamps
    levels, captions = result.tensors[0].cpu().numpy().reshape(-1), ["image"]
    if frames and times:
        captions = [f"frame {n}, {t:.2f} s" for n, t in zip(frames, times, strict=True)]
    tiles = f"{sum(plan.num_tiles):,} tiles, " if plan.unit == "tile" else ""
    title = f"{job.model}: {tiles}{sum(plan.tokens):,} tokens"
    pictures = [_views(levels, it, plan.items[0].grid) for it in plan.placements]
    with writing(output):
        _sheet(pictures, captions, title).save(output)


def _offsets(axis: tuple[Digit, ...]) -> NDArray[Any]:
    """See Note [Layouts] in csrc/core/layout.h."""
    return sum(np.ix_(*(np.arange(n) * stride for n, stride in axis[::-1]))).ravel()  # type: ignore[union-attr]


def _views(levels: NDArray[Any], at: Placement, grid: Size) -> Iterator[tuple[Image.Image, int]]:
    """A picture's grid and then its thumbnail, read back from the tensor; and a cell's side."""
    cell = 0
    for layout in (it.layout for stage in at.plan.stages for it in stage.windows if not it.tensor):
        places = at.offsets[0] + _offsets(layout.y)[:, None] + _offsets(layout.x)
        cell = cell or places.shape[1] // grid[0]
        yield Image.fromarray(levels[places[..., None] + layout.channels]), cell


def _panel(views: Iterator[tuple[Image.Image, int]]) -> tuple[Image.Image, list[tuple[int, ...]]]:
    """The views side by side, and the boxes of their cells."""
    listed = list(views)
    width = sum(view.width + cell // 16 for view, cell in listed) - listed[-1][1] // 16
    panel = Image.new("RGB", (width, max(view.height for view, _ in listed)), _BACKGROUND)
    boxes: list[tuple[int, ...]] = []
    left = 0
    for view, cell in listed:
        panel.paste(view, (left, 0))
        right = left + view.width
        boxes += [(x, 0, min(x + cell, right), view.height) for x in range(left, right, cell)]
        boxes += [(left, y, right, min(y + cell, view.height)) for y in range(0, view.height, cell)]
        left = right + cell // 16
    return panel, boxes


def _sheet(
    pictures: list[Iterator[tuple[Image.Image, int]]], captions: list[str], title: str
) -> Image.Image:
    first = _panel(pictures[0])
    (width, height), count = first[0].size, len(pictures)
    columns = min(count, 10, math.ceil(math.sqrt(count * 1.6 * height / width)))
    scale = min(1, (_WIDTH / columns - _GAP) / width, _WIDTH / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    pitch = max(size[0], 140) + _GAP, size[1] + _CAPTION + _GAP
    whole = max(_GAP + columns * pitch[0], 480), _TITLE + math.ceil(count / columns) * pitch[1]
    sheet = Image.new("RGB", whole, _BACKGROUND)
    draw = ImageDraw.Draw(sheet, "RGBA")
    draw.text((_GAP, _GAP), title, _TEXT, ImageFont.load_default(20))
    for number, (views, caption) in enumerate(zip(pictures, captions, strict=True)):
        panel, boxes = _panel(views) if number else first
        left, top = _GAP + number % columns * pitch[0], _TITLE + number // columns * pitch[1]
        sheet.paste(panel.resize(size), (left, top))
        colour = _LINES + ("ff" if len(boxes) < 24 else "30")  # a grid of tokens is dense
        for box in boxes:
            corners = [round(it * scale) + (left, top)[n % 2] for n, it in enumerate(box)]
            draw.rectangle(corners, outline=colour)
        draw.text((left, top + size[1] + 4), caption, _TEXT, ImageFont.load_default(14))
    return sheet
