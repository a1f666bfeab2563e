"""Bounds on the size of a job, so that a small file cannot ask for all the memory."""

import dataclasses
from dataclasses import dataclass

from pyvlpre.errors import LimitError, positive_int

_LONGEST_SIDE = 1 << 20  # the filter weights and row buffers grow with a side, not with the area


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Past any of these, a call raises `LimitError` before it allocates anything large."""

    pixels: int = 1 << 28
    """In one image or frame, at any stage of its resizing."""
    frames: int = 1 << 16
    """Taken from a video in one call. The video itself may have any length."""
    tiles: int = 1 << 15
    """In one batch."""
    output_bytes: int = 32 << 30
    """In one batch."""


_current = Limits()


def set_limits(
    *,
    pixels: int | None = None,
    frames: int | None = None,
    tiles: int | None = None,
    output_bytes: int | None = None,
) -> Limits:
    """Changes the given limits in this process, and returns all that are then in force."""
    global _current
    given = {"pixels": pixels, "frames": frames, "tiles": tiles, "output_bytes": output_bytes}
    changes = {name: positive_int(name, it) for name, it in given.items() if it is not None}
    _current = dataclasses.replace(_current, **changes)
    return _current


def current() -> Limits:
    return _current


def check(limit: str, amount: float, subject: str) -> None:
    """`subject` names the source and the thing that is counted."""
    if amount > (most := getattr(_current, limit)):
        raise LimitError(
            f"{subject} is over the limit of {most:,} {limit.replace('_', ' ')}; "
            f"pyvlpre.set_limits({limit}=...) changes it"
        )


def check_size(size: tuple[int, int], name: str, what: str = "the size") -> None:
    width, height = size
    if width * height > _current.pixels:
        check("pixels", width * height, f"{name}: {what} {width}x{height}")
    if width > _LONGEST_SIDE or height > _LONGEST_SIDE:
        raise LimitError(f"{name}: {what} {width}x{height} has a side over {_LONGEST_SIDE:,}")


def check_output(nbytes: int, name: str, tiles: int = 0) -> None:
    if tiles > _current.tiles or nbytes > _current.output_bytes:
        check("tiles", tiles, f"{name}: a batch of {tiles:,} tiles")
        check("output_bytes", nbytes, f"{name}: an output of {nbytes:,} bytes")
