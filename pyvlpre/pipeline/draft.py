"""`draft=True`: a JPEG is decoded at a fraction of its size, which is sooner and not exact."""

import dataclasses
import functools
from collections.abc import Sequence

from pyvlpre.media.image.pictures import Picture, drafted
from pyvlpre.plan.items import BatchPlan
from pyvlpre.plan.stages import SOURCE, Plan


def with_drafts(pictures: Sequence[Picture], plan: BatchPlan) -> tuple[list[Picture], BatchPlan]:
    """The tensors keep their shapes, which have been planned for the full sizes."""
    smaller = functools.cache(_smaller)  # a picture that is given twice stays one
    pairs = [smaller(it, at.plan) for it, at in zip(pictures, plan.placements, strict=True)]
    places = [at._replace(plan=it[1]) for it, at in zip(pairs, plan.placements, strict=True)]
    return [it[0] for it in pairs], dataclasses.replace(plan, placements=places)


def _smaller(picture: Picture, plan: Plan) -> tuple[Picture, Plan]:
    readers = [it for it in plan.stages if it.input == SOURCE]
    if not (picture.jpeg and readers) or any(it.region for it in readers):
        return picture, plan
    room = min(plan.size[axis] // it.size[axis] for it in readers for axis in (0, 1))
    if room < 2:
        return picture, plan
    picture = drafted(picture, next(it for it in (8, 4, 2) if it <= room))
    return picture, plan._replace(size=picture.size)
