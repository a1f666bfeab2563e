"""Engines have no extension points for this work, so what the hooks rely on is checked up front."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any


def check(engine: str, fitting: str, needed: Mapping[str, str]) -> None:
    """`needed` gives, for each "module:name", the parameters that it must have. One that ends in
    "?" may be missing. If the list ends in ".", a hook replaces the function, and so must know of
    every parameter: there may be no others."""
    try:
        installed = importlib.import_module(engine)
    except ImportError as error:
        raise ImportError(
            f"this needs {engine}: install pyvlpre's {engine} extra ({error})"
        ) from error
    for place, parameters in needed.items():
        if fault := _fault(engine, place, parameters.split()):
            raise RuntimeError(
                f"pyvlpre's hooks fit {engine} {fitting}, but not {installed.__version__}: {fault}"
            )


def _fault(engine: str, place: str, parameters: list[str]) -> str | None:
    name, found = place.replace(":", "."), _found(engine, place)
    present = list(inspect.signature(found).parameters) if found else []
    required = [it for it in parameters if it.isidentifier()]
    if not found or not set(required) <= set(present):
        return f"it has no {name}({', '.join(required)})"
    known = {"self", "cls", *(it.removesuffix("?") for it in parameters)}
    if "." in parameters and (new := [it for it in present if it not in known]):
        return f"{name} has a new parameter, {new[0]}"
    return None


def _found(engine: str, place: str) -> Any:
    module, _, path = place.partition(":")
    try:
        found: Any = importlib.import_module(module)
        for name in path.split("."):
            found = getattr(found, name)
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith(engine):
            raise  # one of its own dependencies is missing
        return None
    except AttributeError:
        return None
    return found
