"""A checkpoint's preprocessing: a family if one matches, or else the checkpoint's processor."""

import importlib.util
import os

from pyvlpre.families.checkpoints import open_checkpoint, preset_for
from pyvlpre.families.config import Unmatched
from pyvlpre.pipeline.preprocessing import Preprocessing
from pyvlpre.runtime import logger


def load_preprocessing(
    folder_or_hub_id: str | os.PathLike[str],
    revision: str | None = None,
    like: str | None = None,
    trust_remote_code: bool = False,
) -> Preprocessing:
    checkpoint = open_checkpoint(folder_or_hub_id, revision)
    try:
        return preset_for(checkpoint)
    except Unmatched as error:
        if not importlib.util.find_spec("transformers"):
            raise Unmatched(f"{error}; install transformers to use its processor") from None
        logger.debug("taking the processor from transformers, since %s", error)
        reason = str(error)
    from pyvlpre.processors.loading import load_processor  # it imports torch

    return load_processor(checkpoint, reason, revision, like, trust_remote_code)
