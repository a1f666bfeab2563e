"""Puts the hooks in place."""

import functools
import multiprocessing

import pyvlpre
from pyvlpre.integrations.vllm import _images, _internvl, _processors, _videos
from pyvlpre.runtime import logger


@functools.cache  # vLLM may load a plug-in twice
def install() -> None:
    replacements = _images.replacements() + _internvl.replacements() + _videos.replacements()
    for owner, name, function in replacements:
        is_static = isinstance(vars(owner)[name], staticmethod)
        setattr(owner, name, staticmethod(function) if is_static else function)
    _processors.install()
    if not multiprocessing.parent_process():
        # Logging has not been set up yet, so a lower level would never be shown.
        logger.warning(
            "pyvlpre %s decodes and preprocesses images and video, as PYVLPRE_VLLM=1 asks",
            pyvlpre.__version__,
        )
