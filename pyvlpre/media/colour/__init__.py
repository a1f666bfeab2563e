"""Colours that a file states in another space, to sRGB."""

from pyvlpre.errors import one_of

COLORS = ("shown", "stored")


def converts(color: str) -> bool:
    return one_of("color", color, COLORS) == "shown"
