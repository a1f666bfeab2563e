"""What no row may fall below."""

from collections.abc import Mapping
from typing import Any

Bounds = Mapping[str, Mapping[str, float]]

# The least speed-up over each baseline. pyvlpre is slower than a floor, so there it is under 1.
LEAST: Bounds = {
    "A": {"recipe": 12, "fast peer": 6},
    "B": {"recipe": 8, "fast peer": 4},
    "C": {"recipe": 5, "fast peer": 3.3},
    "D": {"recipe": 2.5, "fast peer": 1.5},
    "E": {"pillow": 5, "torchvision": 1},
    "G": {"fast peer": 3.3},
    "H": {"fast peer": 3.5},
    "I": {"fast peer": 3},
    "J": {"floor": 1 / 1.15},
    "K": {"fast peer": 4},
    "P": {"without the profile": 1 / 1.3},
    "Q": {"floor": 1 / 1.3},
}
WITHOUT_REUSE: Bounds = {"A": {"floor": 1 / 1.6}}


def hold(rows: Mapping[str, Any], bounds: Bounds) -> None:
    """Ends the program with an error if a row is too slow."""
    misses = [
        f"{name} is {found}x {baseline}, under {least:.2f}x"
        for name, row in rows.items()
        for baseline, least in bounds.get(name, {}).items()
        if (found := row["speedup"][baseline]) < round(least, 2)
    ]
    if misses:
        raise SystemExit("; ".join(misses))
