"""The installed version of a package."""

import functools
import importlib

from packaging.version import Version

_parsed = functools.cache(Version)


def release_of(package: str) -> tuple[int, ...]:
    """Its first two numbers. A preview counts as the release that it leads to."""
    return _parsed(importlib.import_module(package).__version__).release[:2]
