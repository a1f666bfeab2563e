"""Where a source lies in the picture that a model sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyvlpre.errors import finite_number
from pyvlpre.plan import Size
from pyvlpre.plan.stages import SOURCE, Plan, Stage
from pyvlpre.runtime.tensors import is_tensor

Affine = tuple[float, float, float, float, float, float]  # (x, y) to (ax + by + c, dx + ey + f)

SAME: Affine = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


@dataclass(frozen=True)
class Geometry:
    """What was done to one image, frame or page. Places count from a picture's top left corner."""

    source_size: tuple[float, float]
    """The source as it is shown, in pixels. For a PDF's page, in points."""
    size: Size
    """The picture that the model sees, with its padding and without what was cropped. If it is cut
    into tiles, they all make this picture together. A thumbnail is no part of it."""
    grid: Size
    """Its columns and rows of tiles, or for a model without tiles, of tokens."""
    orientation: int
    """The EXIF number of the turn that set the stored pixels upright. 1 is none."""
    matrix: Affine
    """It takes (x, y) in the source to (ax + by + c, dx + ey + f) in the model's picture."""

    def to_source(self, boxes_or_points: Any, scale: float | None = None) -> Any:
        """From pixels of the model's picture, or from 0 to `scale` along each of its sides.

        The last axis holds (x, y) or (left, top, right, bottom). An array or a tensor gives one of
        its kind, and anything else gives lists. Places in the padding lie outside the source.
        """
        return _mapped(boxes_or_points, np.linalg.inv(self._scaled(scale)))

    def from_source(self, boxes_or_points: Any, scale: float | None = None) -> Any:
        """The reverse of `to_source`."""
        return _mapped(boxes_or_points, self._scaled(scale))

    def _scaled(self, scale: float | None) -> Any:
        matrix = np.array([*self.matrix, 0, 0, 1]).reshape(3, 3)
        if scale is None:
            return matrix
        if finite_number("scale", scale) <= 0:
            raise ValueError(f"scale must be positive, not {scale}")
        return np.diag([scale / self.size[0], scale / self.size[1], 1]) @ matrix


def measured_as(geometry: Geometry, size: tuple[float, float]) -> Geometry:
    """For a source that has this size in other units than its pixels."""
    across, down = (old / new for old, new in zip(geometry.source_size, size, strict=True))
    return replace(
        geometry, source_size=size, matrix=followed((across, 0, 0, 0, down, 0), geometry.matrix)
    )


def _mapped(given: Any, matrix: Any) -> Any:
    try:
        values = np.array(given.tolist() if is_tensor(given) else given, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"boxes and points must be numbers, all of one shape: {error}") from None
    if values.size:
        if not values.ndim or values.shape[-1] not in (2, 4):
            raise ValueError(f"a point has 2 numbers and a box has 4; the shape is {values.shape}")
        points = values.reshape(*values.shape[:-1], -1, 2) @ matrix[:2, :2].T + matrix[:2, 2]
        values = np.sort(points, axis=-2).reshape(values.shape)  # a mirror swaps a box's edges
    if is_tensor(given):
        kind = given if given.is_floating_point() and given.itemsize >= 4 else given.float()
        return kind.new_tensor(values).view(given.shape)
    return values if isinstance(given, np.ndarray) else values.tolist()


def followed(first: Affine, second: Affine) -> Affine:
    a, b, c, d, e, f = first

    def row(of_x: float, of_y: float, shift: float) -> tuple[float, float, float]:
        return of_x * a + of_y * d, of_x * b + of_y * e, of_x * c + of_y * f + shift

    return (*row(*second[:3]), *row(*second[3:]))


def through(stages: Sequence[Stage], size: Size) -> Affine:
    """From a picture of that size to the last canvas. Each stage reads the one before."""
    matrix = SAME
    for stage in stages:
        x, y, width, height = stage.region or (0, 0, *size)
        left, top, right, bottom = stage.edges or (0, 0, width, height)
        across, down = stage.size[0] / (right - left), stage.size[1] / (bottom - top)
        size, (to_x, to_y) = stage.canvas.size, stage.canvas.corner
        own = across, 0, to_x - (x + left) * across, 0, down, to_y - (y + top) * down
        matrix = followed(matrix, own)
    return matrix


def main_stage(plan: Plan) -> Stage:
    """The largest one that is written. Any other that is written is a thumbnail."""
    return max(plan.stages, key=lambda it: math.prod(it.canvas.size) * bool(it.windows))


def geometry_of(plan: Plan, grid: Size) -> Geometry:
    """Of a plan whose main stage writes its whole canvas."""
    stages = [main_stage(plan)]
    while stages[0].input != SOURCE:
        stages.insert(0, plan.stages[stages[0].input])
    return Geometry(plan.size, stages[-1].canvas.size, grid, 1, through(stages, plan.size))
