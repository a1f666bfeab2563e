"""Every processor that vLLM loads or calls becomes an accelerated one."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from vllm.multimodal.processing.context import InputProcessingContext
from vllm.transformers_utils import processor as loaders

from pyvlpre.processors.accelerating import accelerate

_stock_call = InputProcessingContext.call_hf_processor


def install() -> None:
    for name in (
        "cached_get_processor",
        "cached_get_image_processor",
        "cached_get_video_processor",
    ):
        stock = getattr(loaders, name)
        ours = functools.lru_cache(_accelerating(stock.__wrapped__))
        for module_name, module in list(sys.modules.items()):  # some have imported it by name
            if module_name.startswith("vllm.") and vars(module).get(name) is stock:
                setattr(module, name, ours)
    InputProcessingContext.call_hf_processor = _call


def _accelerating(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def loaded(*arguments: Any, **options: Any) -> Any:
        processor = load(*arguments, **options)
        with contextlib.suppress(TypeError):  # it takes no pixels
            return accelerate(processor)
        return processor

    return loaded


@functools.wraps(_stock_call)
def _call(context: Any, hf_processor: Any, *arguments: Any, **options: Any) -> Any:
    """A few models build transformers' classes themselves."""
    parts = (
        hf_processor,
        *(getattr(hf_processor, f"{it}_processor", None) for it in ("image", "video")),
    )
    if any(_is_unaccelerated(type(it)) for it in parts):
        hf_processor = accelerate(hf_processor)
    return _stock_call(context, hf_processor, *arguments, **options)


def _is_unaccelerated(cls: type) -> bool:
    """vLLM's own classes compute in ways that `accelerate` could only warn about."""
    is_a_models = any(it.__module__.startswith("transformers.models.") for it in cls.__mro__)
    return is_a_models and hasattr(cls, "preprocess") and not hasattr(cls, "_pyvlpre_original")
