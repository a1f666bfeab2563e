"""vLLM, through the plug-in's hooks. Its images and processors gain through the other patches."""

import functools
import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls
from pyvlpre.switch.patches import Patches, switched_off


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
    from pyvlpre.integrations.vllm import _internvl, _videos

    for owner, name, ours in _internvl.replacements():
        patches.hook(owner, name, functools.partial(_tile, ours))
    for owner, name, ours in _videos.replacements():
        patches.hook(owner, name, functools.partial(_instead, ours))
    decoders = importlib.import_module("vllm.multimodal.video_decoders.opencv")
    patches.hook(decoders, "decode_opencv", _decode)


def _instead(ours: Callable[..., Any], _: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return ours(*args, **options)


def _tile(ours: Callable[..., Any], stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    both = (functools.partial(it, *args, **options) for it in (ours, stock))
    return calls.attempt("vLLM's InternVL", *both, subject=args)


def _decode(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """It calls our hooks, unless the switch is off."""

    def theirs() -> Any:
        with switched_off():
            return stock(*args, **options)

    ours = functools.partial(stock, *args, **options)
    return calls.attempt("vLLM's videos", ours, theirs, is_pure=False)
