"""`pyvlpre preview`."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.cli import notices
from pyvlpre.cli.look import BACKGROUND, GAP, LINES, TEXT
from pyvlpre.cli.options import is_given, require_device, source_of
from pyvlpre.cli.timeline import with_timeline
from pyvlpre.datasets.job import Job
from pyvlpre.datasets.kinds import kind_of
from pyvlpre.errors import writing
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.pipeline.documents import Pages
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import Result
from pyvlpre.pipeline.selection import selected
from pyvlpre.plan import Size
from pyvlpre.plan.geometry import main_stage
from pyvlpre.plan.layouts import Digit
from pyvlpre.plan.work import Placement
from pyvlpre.processors.preprocessing import NoLevels
from pyvlpre.processors.stand_ins import Opened


class _View(NamedTuple):
    image: Image.Image
    cell: int  # the side of its cells
    is_thumbnail: bool = False


Views = Iterator[_View]

_WIDTH, _CAPTION, _TITLE = 1600, 24, 44


def preview(job: Job, file: str, output: Path) -> None:
    require_device(job)
    kind = kind_of(source := source_of(file))
    planned = dataclasses.replace(job, dtype="uint8").plan(source, kind)
    notices.Notices(job).about(kind, file)
    if is_given("dtype"):
        notices.no_effect("dtype", "on preview, which draws the pixels before they are normalised")
    if Image.registered_extensions().get(output.suffix.lower()) not in Image.SAVE:
        raise click.UsageError("--output must have an image's suffix, such as .png")
    if isinstance(source.content, str) and output.exists() and output.samefile(source.content):
        raise click.UsageError("--output would overwrite the input")
    try:
        result = job.run(planned, keeps_work=True)
        planned, pictures = result.planned, _pictures(result)
    except NoLevels:
        planned, pictures = selected(planned), []
    counts, frames, times, captions = planned.counts, planned.frames, planned.timestamps, ["image"]
    if frames and times:
        captions = [f"frame {n}, {t:.2f} s" for n, t in zip(frames, times, strict=True)]
    if isinstance(media := planned.media, Pages):
        captions = [f"page {it + 1}" for it in media.document.numbers]
    count = sum(counts.num_tiles)
    tiles = f"{count:,} tile{'s' * (count > 1)}, " if counts.unit == "tile" else ""
    title = f"{job.model_name}: {tiles}{sum(counts.tokens):,} tokens"
    if not pictures:
        pictures, captions = _sources(planned), [f"source {it}" for it in captions]
    sheet = _sheet(pictures, captions, title)
    if times and isinstance(media, VideoIndex):
        end = min(job.options.get("end", math.inf), media.duration)
        sheet = with_timeline(sheet, times, job.options.get("start", 0), end)
    with writing(output):
        sheet.save(output)


def _offsets(axis: tuple[Digit, ...]) -> NDArray[Any]:
    """See Note [Layouts] in csrc/core/layout.h."""
    return sum(np.ix_(*(np.arange(n) * stride for n, stride in axis[::-1]))).ravel()  # type: ignore[union-attr]


def _views(levels: Sequence[NDArray[Any]], at: Placement, grid: Size | None) -> Views:
    """A picture's grid and then its thumbnail, read back from the tensors."""
    cell, main = 0, main_stage(at.plan)
    for stage, window in [(own, it) for own in at.plan.stages for it in own.windows]:
        layout, tensor = window.layout, window.tensor
        if not (grid and tensor):  # a family's other tensors repeat the picture
            places = at.offsets[tensor] + _offsets(layout.y)[:, None] + _offsets(layout.x)
            columns = grid[0] if grid else layout.x[-1][0] if len(layout.x) > 1 else 1
            cell = cell if cell and grid else places.shape[1] // columns
            image = Image.fromarray(levels[at.tensors[tensor]][places[..., None] + layout.channels])
            yield _View(image, cell, stage is not main and not stage.region)


def _pictures(result: Result) -> list[Views]:
    """Where the kernels wrote each picture, or else the tiles that the processor's code made.
    Empty if neither can be read back."""
    grids, pixels = result.planned.counts.grids, result.pixels
    work, tensors = result.runner.done[-1] if result.runner.done else (None, [])
    if work and len(work.wanted) == len(grids):
        levels = [it.cpu().byte().numpy().reshape(-1) for it in tensors]
        return [
            itertools.chain(*[_views(levels, it, grid) for it in work.placements[number]])
            for number, grid in zip(work.wanted, grids, strict=True)
        ]
    if pixels.ndim < 4 or pixels.shape[-3] != 3:
        return []
    tiles = pixels.flatten(0, -4).permute(0, 2, 3, 1).cpu().numpy()
    shares = np.array_split(tiles, len(grids))
    return [iter([_View(Image.fromarray(it), it.shape[1]) for it in share]) for share in shares]


def _sources(planned: Planned) -> list[Views]:
    pictures: Any = planned.counted.media
    if planned.frames:
        recording = Recording(Runner(CpuBackend()))
        pictures = recording.decoded(recording.add(pictures))
    return [iter([_View(Opened(it), max(it.size))]) for it in pictures]


class _Panel(NamedTuple):
    image: Image.Image
    cells: list[tuple[int, ...]]
    thumbnails: list[tuple[int, int]]  # the bottom left corner of each


def _panel(views: Views) -> _Panel:
    """The views side by side."""
    listed = list(views)
    width = sum(it.image.width + it.cell // 16 for it in listed) - listed[-1].cell // 16
    size = width, max(it.image.height for it in listed)
    panel, left = _Panel(Image.new("RGB", size, BACKGROUND), [], []), 0
    for view, cell, is_thumbnail in listed:
        panel.image.paste(view, (left, 0))
        right, bottom = left + view.width, view.height
        panel.cells.extend((x, 0, min(x + cell, right), bottom) for x in range(left, right, cell))
        panel.cells.extend((left, y, right, min(y + cell, bottom)) for y in range(0, bottom, cell))
        if is_thumbnail and len(listed) > 1:
            panel.thumbnails.append((left, bottom))
        left = right + cell // 16
    return panel


def _sheet(pictures: list[Views], captions: list[str], title: str) -> Image.Image:
    first = _panel(pictures[0])
    (width, height), count = first.image.size, len(pictures)
    columns = min(count, 10, math.ceil(math.sqrt(count * 1.6 * height / width)))
    scale = min(1, (_WIDTH / columns - GAP) / width, _WIDTH / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    pitch = max(size[0], 140) + GAP, size[1] + _CAPTION + GAP
    whole = max(GAP + columns * pitch[0], 480), _TITLE + math.ceil(count / columns) * pitch[1]
    sheet = Image.new("RGB", whole, BACKGROUND)
    draw = ImageDraw.Draw(sheet, "RGBA")
    draw.text((GAP, GAP), title, TEXT, ImageFont.load_default(20))
    font = ImageFont.load_default(12)
    for number, (views, caption) in enumerate(zip(pictures, captions, strict=True)):
        panel, boxes, thumbnails = _panel(views) if number else first
        left, top = GAP + number % columns * pitch[0], _TITLE + number // columns * pitch[1]
        # Pages may differ in shape, and each gets the room of the first.
        own = min(scale, width * scale / panel.width, height * scale / panel.height)
        shown = max(1, round(panel.width * own)), max(1, round(panel.height * own))
        sheet.paste(panel.resize(shown), (left, top))
        colour = LINES + ("ff" if len(boxes) < 24 else "30")  # a grid of tokens is dense
        for box in boxes:
            corners = [round(it * own) + (left, top)[n % 2] for n, it in enumerate(box)]
            draw.rectangle(corners, outline=colour)
        for x, y in thumbnails:
            place = left + round(x * own) + 3, top + round(y * own) - 3
            draw.text(place, "thumbnail", TEXT, font, "ld", stroke_width=2, stroke_fill=BACKGROUND)
        draw.text((left, top + shown[1] + 4), caption, TEXT, ImageFont.load_default(14))
    return sheet
