"""What is done with one picture.

It is resampled as uint8, in one stage or several. Each stage puts its result on a canvas, which
pads or crops it. Windows of the canvas go through a table to the tensors, and later stages may
read the canvas. A stage in floating point resamples after the table instead, and no other reads it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pyvlpre.plan import Size, Triple
from pyvlpre.plan.layouts import Layout
from pyvlpre.plan.tables import LEVELS, Table

SOURCE = -1  # as a stage's input: the picture itself

Box = tuple[int, int, int, int]  # left, top, width, height
Edges = tuple[float, float, float, float]  # left, top, right, bottom: Pillow's `box`


class Window(NamedTuple):
    """Windows may overlap on their canvas, but not in a tensor."""

    layout: Layout
    table: Table = LEVELS  # uint8 tensors take the pixels as they are
    corner: tuple[int, int] = (0, 0)  # its left and top on the canvas
    tensor: int = 0


class Canvas(NamedTuple):
    size: Size
    corner: tuple[int, int] = (0, 0)  # the picture's left and top; negative ones crop it
    fill: tuple[int, int, int] = (0, 0, 0)  # levels, which go through the table


class Finish(NamedTuple):
    """What a stage in floating point does to each resampled value, in this order."""

    clamps: bool = False  # to 0 and 255
    rounds: bool = False
    mean: Triple = (0, 0, 0)  # is subtracted
    spread: Triple = (1, 1, 1)  # divides it


class Stage(NamedTuple):
    input: int  # SOURCE, or the number of an earlier stage
    region: Box | None  # the part of the input that is resampled, if not all
    size: Size
    filter: str
    precision: str  # "pillow", "torchvision" or "float"
    vertical_first: bool
    canvas: Canvas
    windows: tuple[Window, ...]
    edges: Edges | None = None  # within the region; the filter also reads the pixels around them
    finish: Finish = Finish()

    @property
    def is_in_floats(self) -> bool:
        return self.precision == "float"


class Plan(NamedTuple):
    """What to do with any picture of one size."""

    size: Size
    stages: tuple[Stage, ...]

    def pictures(self) -> Iterator[Size]:
        """The size of each picture that is made on the way, between two passes too."""
        for stage in self.stages:
            source = self.size if stage.input == SOURCE else self.stages[stage.input].canvas.size
            yield from (stage.size, stage.canvas.size)
            yield (source[0], stage.size[1]) if stage.vertical_first else (stage.size[0], source[1])
