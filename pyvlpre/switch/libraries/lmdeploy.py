"""lmdeploy, through the plug-in's hooks, on the CPU and without a cache."""

import functools
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls
from pyvlpre.switch.patches import Patches, switched_off

_KIND = "lmdeploy's requests"


def patch(module: ModuleType, patches: Patches) -> None:
    """The hooks go in when the first engine is made, by when lmdeploy has been imported whole."""
    patches.hook(module.VLAsyncEngine, "__init__", functools.partial(_init, patches))


def _init(patches: Patches, stock: Callable[..., Any], /, *args: Any, **options: Any) -> None:
    hooks = _plugged_in(patches)
    hooks.initialised(stock, *args, **options) if hooks else stock(*args, **options)


@functools.cache
def _plugged_in(patches: Patches) -> Any:
    """None if they do not fit, or the program has installed them itself."""
    with patches.fitting("lmdeploy"):
        from pyvlpre.integrations.lmdeploy import _check

        _check()
        from lmdeploy.serve.processors.multimodal import MultimodalProcessor
        from lmdeploy.vl.model.builder import VISION_MODELS

        from pyvlpre.integrations.lmdeploy import _hooks, _models

        processor, method = MultimodalProcessor, "_get_multimodal_prompt_input"
        if getattr(processor, method) is _hooks.prompt_input:
            return None
        for name, model in _hooks.models().items():
            patches.put(VISION_MODELS.module_dict, name, model)
        patches.put(_models.Accelerated, "accelerates", False)
        patches.hook(processor, method, functools.partial(_prompt_input, _hooks.prompt_input))
        return _hooks
    return None


async def _prompt_input(
    ours: Callable[..., Any], stock: Callable[..., Any], processor: Any, *args: Any, **options: Any
) -> Any:
    from pyvlpre import errors

    reference = calls.on_copies(functools.partial(stock, processor), *args, **options)
    token, started = errors.fallbacks.set(reasons := list[str]()), time.perf_counter()
    try:
        result = await ours(processor, *args, **options)
    finally:
        errors.fallbacks.reset(token)
    seconds = time.perf_counter() - started
    if reference:
        from pyvlpre.switch import verifying
        from pyvlpre.switch.differences import difference

        try:
            with switched_off():
                expected = await reference()
        except Exception:
            calls.count(_KIND, "lmdeploy alone has no result to compare with")
            return result
        verifying.report(_KIND, difference(*map(_for_the_engine, (result, expected))), args)
    calls.count(_KIND, reasons[0] if reasons else "", seconds)
    return result


def _for_the_engine(request: Any) -> Any:
    """Without the digest that spares it hashing the pixels."""
    if isinstance(request, dict):
        return {key: _for_the_engine(it) for key, it in request.items() if key != "fingerprint"}
    return [_for_the_engine(it) for it in request] if isinstance(request, list) else request
