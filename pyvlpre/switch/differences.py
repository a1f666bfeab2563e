"""How one result differs from another."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from pyvlpre.runtime.tensors import is_tensor

_SIMPLE = (numbers.Number, str, bytes, np.generic, type(None))


def difference(ours: Any, theirs: Any, path: str = "the result") -> str | None:
    """None if there is none. Objects of unknown kinds are compared only by their classes."""
    if isinstance(theirs, Exception) and type(ours) is not type(theirs):
        return f"the stock code raised {theirs!r}"
    if type(ours) is not type(theirs):
        return f"{path} is of the class {type(ours).__name__}, not {type(theirs).__name__}"
    if isinstance(ours, np.ndarray) or is_tensor(ours):
        return _of_arrays(ours, theirs, path)
    if isinstance(ours, _SIMPLE):
        is_same = ours == theirs or (ours != ours and theirs != theirs)
        return None if is_same else f"{path} is {ours!r:.80}, not {theirs!r:.80}"
    own, other = _parts(ours), _parts(theirs)
    if own.keys() != other.keys():
        return f"{path} has the parts {list(own)!r:.200}, not {list(other)!r:.200}"
    return next(filter(None, (difference(own[it], other[it], path + it) for it in own)), None)


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, Image.Image):
        levels = np.frombuffer(value.tobytes(), np.uint8)
        return {".mode": value.mode, ".size": value.size, ".info": value.info, "'s pixels": levels}
    if dataclasses.is_dataclass(value):
        return {f".{it.name}": getattr(value, it.name) for it in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": it for key, it in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{number}]": it for number, it in enumerate(value)}
    return {"": value.asnumpy()} if hasattr(value, "asnumpy") else {}


def _of_arrays(ours: Any, theirs: Any, path: str) -> str | None:
    for name in ("shape", "dtype", "device"):
        if (own := getattr(ours, name, None)) != (other := getattr(theirs, name, None)):
            return f"{path} has the {name} {own}, not {other}"
    if ours.dtype == object:
        return difference(ours.tolist(), theirs.tolist(), path)
    unequal = (ours != theirs) & ((ours == ours) | (theirs == theirs))  # NaN equals NaN
    if not unequal.any():
        return None
    return f"{int(unequal.sum()):,} of {int(np.prod(ours.shape)):,} values differ in {path}"
