"""Engines have no extension points for this work, so what the hooks rely on is checked up front."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any


def check(engine: str, fitting: str, needed: Mapping[str, str]) -> None:
    """`needed` gives, for each "module:name", the parameters that it must have."""
    try:
        installed = importlib.import_module(engine)
    except ImportError as error:
        raise ImportError(
            f"this needs {engine}: install pyvlpre's {engine} extra ({error})"
        ) from error
    for place, parameters in needed.items():
        if not _has(engine, place, parameters):
            raise RuntimeError(
                f"pyvlpre's hooks fit {engine} {fitting}, but not {installed.__version__}: it "
                f"has no {place.replace(':', '.')}({', '.join(parameters.split())})"
            )


def _has(engine: str, place: str, parameters: str) -> bool:
    module, _, path = place.partition(":")
    try:
        found: Any = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith(engine):
            raise  # one of its own dependencies is missing
        return False
    except AttributeError:
        return False
    return set(parameters.split()) <= inspect.signature(found).parameters.keys()
