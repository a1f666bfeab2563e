"""Exact, fast image and video preprocessing for vision-language models.

The names below and those in `pyvlpre.integrations` are the public API. Other modules are internal.
"""

from pyvlpre import integrations
from pyvlpre.batch import Batch, Estimate
from pyvlpre.encoding import encode_tiles
from pyvlpre.errors import LimitError, MediaError
from pyvlpre.functions import VideoInfo, probe, read_frames, read_image, resize
from pyvlpre.integrations.transformers import accelerate
from pyvlpre.limits import Limits, set_limits
from pyvlpre.preprocessor import Preprocessor
from pyvlpre.storage import load_batch
from pyvlpre.threads import set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Estimate",
    "LimitError",
    "Limits",
    "MediaError",
    "Preprocessor",
    "VideoInfo",
    "accelerate",
    "encode_tiles",
    "integrations",
    "load_batch",
    "probe",
    "read_frames",
    "read_image",
    "resize",
    "set_limits",
    "set_num_threads",
]
