"""Exact, fast image and video preprocessing for vision-language models.

The names below and those in `pyvlpre.integrations` are the public API. Other modules are internal.
The names are imported on first use, so that the command can handle Ctrl-C before torch loads.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyvlpre import integrations
    from pyvlpre.batch import Batch, Estimate
    from pyvlpre.datasets.storage import load_batch
    from pyvlpre.errors import FallbackWarning, LimitError, MediaError
    from pyvlpre.functions import VideoInfo, probe, read_frames, read_image, resize
    from pyvlpre.plan.geometry import Geometry
    from pyvlpre.preprocessor import Preprocessor
    from pyvlpre.processors.accelerating import accelerate, count_tokens
    from pyvlpre.runtime.limits import Limits, set_limits
    from pyvlpre.runtime.threads import set_num_threads
    from pyvlpre.serving.encoder import encode_tiles
    from pyvlpre.switch import install, uninstall
else:
    _HOMES = {
        "integrations": (),
        "batch": ("Batch", "Estimate"),
        "serving.encoder": ("encode_tiles",),
        "errors": ("FallbackWarning", "LimitError", "MediaError"),
        "functions": ("VideoInfo", "probe", "read_frames", "read_image", "resize"),
        "plan.geometry": ("Geometry",),
        "processors.accelerating": ("accelerate", "count_tokens"),
        "runtime.limits": ("Limits", "set_limits"),
        "preprocessor": ("Preprocessor",),
        "datasets.storage": ("load_batch",),
        "runtime.threads": ("set_num_threads",),
    }

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'pyvlpre' has no attribute {name!r}")
        if name in ("install", "uninstall"):  # see Note [A light switch]
            return getattr(importlib.import_module("pyvlpre.switch"), name)
        for home, names in _HOMES.items():  # all at once, so that none is left for a forked child
            module = importlib.import_module(f"pyvlpre.{home}")
            globals().update({it: getattr(module, it) for it in names if it not in globals()})
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Estimate",
    "FallbackWarning",
    "Geometry",
    "LimitError",
    "Limits",
    "MediaError",
    "Preprocessor",
    "VideoInfo",
    "accelerate",
    "count_tokens",
    "encode_tiles",
    "install",
    "integrations",
    "load_batch",
    "probe",
    "read_frames",
    "read_image",
    "resize",
    "set_limits",
    "set_num_threads",
    "uninstall",
]
