"""Loading a checkpoint's processor with transformers."""

import contextlib
import hashlib
import inspect
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyvlpre.families.config import Checkpoint, ConfigError
from pyvlpre.families.merging import is_version_4
from pyvlpre.plan.resampling import installed_pillow
from pyvlpre.processors.call import is_on_torch
from pyvlpre.processors.preprocessing import TracedProcessor
from pyvlpre.processors.prompts import Prompter

_FILES = ("config", "processor_config", "preprocessor_config", "video_preprocessor_config")
_REMOTE = "transformers_modules."


def load_processor(
    checkpoint: Checkpoint,
    reason: str,
    revision: str | None,
    like: str | None,
    trust_remote_code: bool,
) -> TracedProcessor:
    """`reason` tells why no preset serves."""
    like = "pillow" if like == installed_pillow() else like
    if like not in (None, "pillow", "torchvision"):
        raise ValueError(f"like must be 'pillow' or 'torchvision' for this model, not {like!r}")
    options = {"trust_remote_code": bool(trust_remote_code)}
    try:
        model = _model(checkpoint, like, options | ({"revision": revision} if revision else {}))
    except Exception as error:
        advice = "; pass trust_remote_code=True (--trust-remote-code) if you trust it"
        is_remote = "trust_remote_code" in str(error) and not trust_remote_code
        cause = f"it comes with code of its own{advice}" if is_remote else str(error).strip()
        raise ConfigError(f"{reason}, and transformers cannot load it: {cause}") from error
    own = "torchvision" if is_on_torch(type(model.images)) else "pillow"
    if like not in (None, own):
        raise ValueError(f"{checkpoint.name}: transformers has no {like} class for this model")
    if (
        not model.whole
        and pixel_ids(checkpoint.model.values, None)
        and not hasattr(model.images, "merge_size")
    ):
        warnings.warn(f"{checkpoint.name} has no tokenizer, so its tokens count as 0", stacklevel=4)
    return TracedProcessor(model, _digest(checkpoint, model), own)


def _model(checkpoint: Checkpoint, like: str | None, options: dict[str, Any]) -> Prompter:
    import transformers

    folder = Path(checkpoint.name).expanduser()
    name, whole, videos = str(folder) if folder.is_dir() else checkpoint.name, None, None
    if checkpoint.read("tokenizer_config.json"):
        try:
            whole = transformers.AutoProcessor.from_pretrained(name, **options)
        except ImportError:  # of a package for the tokenizer, which models such as SigLIP can spare
            if pixel_ids(checkpoint.model.values, None):
                raise
    images = getattr(whole, "image_processor", None)
    if images is None or like or is_version_4():
        choice = {"use_fast": like != "pillow"} if like or is_version_4() else {}
        images = transformers.AutoImageProcessor.from_pretrained(name, **options, **choice)
    if hasattr(whole, "image_processor"):
        vars(whole)["image_processor"], videos = images, getattr(whole, "video_processor", None)
    else:
        with contextlib.suppress(Exception):  # most have none, and the guess fails in many ways
            videos = transformers.AutoVideoProcessor.from_pretrained(name, **options)
    ids = (
        pixel_ids(checkpoint.model.values, whole)
        if hasattr(whole, "image_processor")
        else frozenset()
    )
    return Prompter(whole if ids else None, images, videos, ids)


def pixel_ids(config: Mapping[str, Any], whole: Any) -> frozenset[int]:
    """Of the tokens in a prompt that stand for pixels."""
    ids = set()
    for kind in ("image", "video"):
        names = (f"{kind}_token_id", f"{kind}_token_index")
        owners = getattr(whole, "tokenizer", None), whole  # Gemma 3's processor names another
        found = [*map(config.get, names)]
        found += [getattr(it, names[0], None) for it in owners]
        if token := getattr(whole, f"{kind}_token", None):
            found.append(whole.tokenizer.convert_tokens_to_ids(str(token)))
        ids.update([it for it in found if isinstance(it, int)][:1])
    return frozenset(ids)


def _digest(checkpoint: Checkpoint, model: Prompter) -> str:
    import transformers

    files = [
        config and config.values for it in _FILES for config in [checkpoint.read(f"{it}.json")]
    ]
    classes = [type(it) for it in (model.whole, model.images, model.videos)]
    folders = {
        Path(inspect.getfile(it)).parent for it in classes if it.__module__.startswith(_REMOTE)
    }
    code = sorted(it.read_bytes().hex() for folder in folders for it in folder.glob("*.py"))
    prompt = getattr(model.whole, "chat_template", None), sorted(model.ids)
    names = [it.__name__ for it in classes]
    written = json.dumps([files, names, code, prompt, transformers.__version__], sort_keys=True)
    return hashlib.sha256(written.encode()).hexdigest()
