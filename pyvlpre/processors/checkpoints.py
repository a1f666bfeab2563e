"""From a checkpoint to a family: a preset if one matches, or else the checkpoint's processor."""

import importlib.util
import os

from pyvlpre.families.base import Family
from pyvlpre.families.checkpoints import open_checkpoint, preset_for
from pyvlpre.families.config import Unmatched
from pyvlpre.runtime import logger


def load_family(
    folder_or_hub_id: str | os.PathLike[str],
    revision: str | None = None,
    like: str | None = None,
    trust_remote_code: bool = False,
) -> Family:
    checkpoint = open_checkpoint(folder_or_hub_id, revision)
    try:
        return preset_for(checkpoint)
    except Unmatched as error:
        if not importlib.util.find_spec("transformers"):
            raise Unmatched(f"{error}; install transformers to use its processor") from None
        logger.debug("taking the processor from transformers, since %s", error)
        reason = str(error)
    from pyvlpre.processors.loading import load_hosted  # it imports torch

    return load_hosted(checkpoint, reason, revision, like, trust_remote_code)
