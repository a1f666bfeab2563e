"""Where the values of a window go in a tensor. See Note [Layouts] in csrc/core/layout.h."""

from typing import NamedTuple

from pyvlpre.plan import Size

Digit = tuple[int, int]  # a count, and a stride in elements


class Layout(NamedTuple):
    x: tuple[Digit, ...]  # lowest first; the counts multiply to the window's width
    y: tuple[Digit, ...]
    channels: tuple[int, int, int]  # where the first pixel's red, green and blue go
    copies: Digit = (1, 0)


def tiles(size: Size, tile: Size, first: int = 0, channels_last: bool = False) -> Layout:
    """[tiles, 3, height, width] or [tiles, height, width, 3], in reading order from `first` on."""
    (width, height), columns, rows = tile, size[0] // tile[0], size[1] // tile[1]
    each = 3 * width * height
    step, gap = (3, 1) if channels_last else (1, width * height)
    return Layout(
        x=((width, step), (columns, each)),
        y=((height, width * step), (rows, columns * each)),
        channels=(first * each, first * each + gap, first * each + 2 * gap),
    )


def patches(size: Size, patch: int, merge: int, slots: int, copies: int) -> Layout:
    """[patches, 3 * slots * patch * patch], with the patches of each merged block together.

    The picture fills `copies` of the temporal slots, from the one at which it starts.
    """
    area, columns, rows = patch * patch, size[0] // patch // merge, size[1] // patch // merge
    each = 3 * slots * area
    return Layout(
        x=((patch, 1), (merge, each), (columns, merge * merge * each)),
        y=((patch, patch), (merge, merge * each), (rows, columns * merge * merge * each)),
        channels=(0, slots * area, 2 * slots * area),
        copies=(copies, area),
    )
