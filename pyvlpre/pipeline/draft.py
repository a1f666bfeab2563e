"""`draft=True`: a JPEG is decoded at a fraction of its size, which is sooner and not exact."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyvlpre.media.decoders import Media
from pyvlpre.media.image.pictures import Picture, drafted, unstacked
from pyvlpre.plan.stages import SOURCE
from pyvlpre.plan.work import Placement, Work


def with_drafts(work: Work, images: Sequence[Any]) -> tuple[Work, list[Media]]:
    """The tensors keep their shapes, which have been planned for the full sizes."""
    smaller = functools.cache(drafted)  # a picture that is given twice stays one
    pictures, placements = [], []
    listed = [picture for it in images for picture in unstacked(it)]
    for picture, own in zip(listed, work.placements, strict=True):
        if divisor := _divisor(picture, own):
            picture = smaller(picture, divisor)
            own = [it._replace(plan=it.plan._replace(size=picture.size)) for it in own]
        pictures.append(picture)
        placements.append(own)
    return replace(work, placements=placements), [pictures]


def _divisor(picture: Picture, placements: Sequence[Placement]) -> int | None:
    readers = [it for at in placements for it in at.plan.stages if it.input == SOURCE]
    if not (picture.jpeg and readers) or any(it.region or it.is_in_floats for it in readers):
        return None
    room = min(picture.size[axis] // it.size[axis] for it in readers for axis in (0, 1))
    return next((it for it in (8, 4, 2) if it <= room), None)
