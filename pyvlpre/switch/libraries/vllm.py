"""vLLM, through the plug-in's hooks. Its processors gain through the patches of transformers."""

import functools
import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls
from pyvlpre.switch.patches import Patches, switched_off

_KINDS = {  # of the hooks that stand for a whole job
    "load_bytes": "vLLM's images",
    "image_to_pixel_values_internvl": "vLLM's InternVL",
    "video_to_pixel_values_internvl": "vLLM's InternVL",
}


def patch(module: ModuleType, patches: Patches) -> None:
    """Only when vLLM loads its plug-ins is it ready to have all of its modules imported."""

    def load(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if not module.plugins_loaded:
            with patches.fitting("vllm"):
                _plug_in(patches)
        return stock(*args, **options)

    if module.plugins_loaded:
        _plug_in(patches)
    else:
        patches.hook_everywhere(module, "load_general_plugins", load)


def _plug_in(patches: Patches) -> None:
    if os.environ.get("PYVLPRE_VLLM", "").strip():
        return  # the user has decided
    from pyvlpre.integrations.vllm import _check

    _check()
    from pyvlpre.integrations.vllm import _hooks

    for owner, name, ours in _hooks.replacements():
        patches.hook(owner, name, functools.partial(_replaced, _KINDS.get(name), ours))
    decoders = importlib.import_module("vllm.multimodal.video_decoders.opencv")
    patches.hook(decoders, "decode_opencv", _decode)


def _replaced(
    kind: str | None, ours: Callable[..., Any], stock: Callable[..., Any], *args: Any, **more: Any
) -> Any:
    if not kind:
        return ours(*args, **more)
    return calls.attempt(kind, *(functools.partial(it, *args, **more) for it in (ours, stock)))


def _decode(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """It calls our hooks, unless the switch is off."""

    def theirs() -> Any:
        with switched_off():
            return stock(*args, **options)

    ours = functools.partial(stock, *args, **options)
    return calls.attempt("vLLM's videos", ours, theirs, is_pure=False)
