"""The digest of a model's settings, by which a run knows that a stored result is current.

It is part of the stored format, which docs/command-line.md describes. Stored results are made again
if it changes, so it does not depend on how the settings happen to print.
"""

import dataclasses
import hashlib
from typing import Any

from pyvlpre.pipeline.preprocessing import Preprocessing

# The settings that format 1 began with. A later one of these classes counts only where it differs
# from its default. Other classes give all of theirs, in alphabetical order.
_FIRST = {
    "Normalisation": "mean std scale",
    "View": "name side filter fill normalisation",
    "DeepSeekVL": "views like rounding min_side tokens_per_image",
    "InternVL": "like tile min_tiles max_tiles thumbnail tokens_per_tile filter normalisation "
    "original video",
    "Phi4": "like side patch max_tiles normalisation name",
    "QwenVL": "generation min_pixels max_pixels patch merge temporal normalisation filter like "
    "resizes rounds_frames video",
    "SmolVLM": "like longest side splits max_tiles tokens_per_tile filter normalisation "
    "max_frames fps video",
}
_NAMES = {"TracedProcessor": "Hosted"}  # in the format, where they are not the classes' own


def settings_key(model: Preprocessing) -> str:
    return hashlib.sha256(_written(model).encode()).hexdigest()[:16]


def _written(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        defaults = {it.name: it.default for it in dataclasses.fields(value) if it.compare}
    elif hasattr(value, "_fields"):
        defaults = dict.fromkeys(value._fields, dataclasses.MISSING) | value._field_defaults
    elif isinstance(value, tuple):
        return f"({', '.join(map(_written, value))}{',' * (len(value) == 1)})"
    else:
        return repr(value)
    first = _FIRST.get(name := type(value).__name__, "").split()
    later = sorted(defaults.keys() - first)
    fields = first + [it for it in later if not first or getattr(value, it) != defaults[it]]
    name = _NAMES.get(name, name)
    return f"{name}({', '.join(f'{it}={_written(getattr(value, it))}' for it in fields)})"
