"""Puts the hooks in place."""

import functools
import multiprocessing
from typing import Any

import pyvlpre
from pyvlpre.integrations.vllm import _images, _internvl, _processors, _videos
from pyvlpre.runtime import logger


def replacements() -> list[tuple[Any, str, Any]]:
    """Each function of ours, after the owner and the name of the one that it replaces."""
    return [it for hooks in (_images, _internvl, _videos) for it in hooks.replacements()]


@functools.cache  # vLLM may load a plug-in twice
def install() -> None:
    for owner, name, function in replacements():
        is_static = isinstance(vars(owner)[name], staticmethod)
        setattr(owner, name, staticmethod(function) if is_static else function)
    _processors.install()
    if not multiprocessing.parent_process():
        # Logging has not been set up yet, so a lower level would never be shown.
        logger.warning(
            "pyvlpre %s decodes and preprocesses images and video, as PYVLPRE_VLLM=1 asks",
            pyvlpre.__version__,
        )
