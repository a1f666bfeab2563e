"""The drop-in for transformers' processors. Use it through `pyvlpre.accelerate`."""

import copy
import functools
import warnings
from typing import Any, TypeVar

import torch

from pyvlpre.backends import check_device
from pyvlpre.errors import FallbackWarning, Unsupported
from pyvlpre.integrations.transformers import _images, _videos
from pyvlpre.integrations.transformers._classes import NAMES, VideoClass, adapter_for
from pyvlpre.runtime import logger

__all__ = ["accelerate"]

T = TypeVar("T")


def accelerate(processor: T, device: str | torch.device | None = None) -> T:
    """Returns a copy of a processor, image processor or video processor that gives the same
    outputs sooner. The one that was passed in is left as it is.

    A call that cannot be matched exactly goes to the original code, with one `FallbackWarning`.

    Args:
        device: Where to compute and return the pixels. A call's own `device=` overrides it. The
            values are those of the processor on the CPU, on every device.
    """
    name = None if device is None else str(check_device(device))
    if adapter_for(type(processor)):
        return _accelerated(processor, name)
    parts = {key: getattr(processor, key, None) for key in ("image_processor", "video_processor")}
    unknown = [type(it) for it in parts.values() if it is not None and not adapter_for(type(it))]
    if unknown or all(it is None for it in parts.values()):
        raise TypeError(
            f"cannot accelerate {(unknown or [type(processor)])[0].__name__}. Pass one of these, "
            f"or a processor that holds them: {', '.join(NAMES)}"
        )
    result = copy.copy(processor)
    for key, part in parts.items():
        if part is not None:
            setattr(result, key, _accelerated(part, name))
    return result


def _accelerated(part: Any, device: str | None) -> Any:
    original = getattr(part, "_pyvlpre_original", type(part))
    return _restore(original, device, copy.deepcopy(vars(part)))


def _restore(original: type, device: str | None, state: dict[str, Any]) -> Any:
    result = object.__new__(_subclass(original, device))
    vars(result).update(state)
    return result


@functools.cache
def _subclass(original: Any, device: str | None) -> Any:
    """It keeps the original's name and module and adds no instance attribute, so that what it saves
    is what the original would."""
    is_video = isinstance(adapter := adapter_for(original), VideoClass)
    run: Any = _videos.preprocess if is_video else _images.preprocess
    reported: set[str] = set()

    @functools.wraps(original.preprocess)
    def preprocess(self: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return run(self, adapter, device, *arguments, **options)
        except Unsupported as error:
            reason = f"left this call to {original.__name__}: {error}"
        logger.debug("%s", reason)
        result = original.preprocess(self, *arguments, **options)  # it raises its own errors
        # The message may hold a size, and would then differ in every call.
        if (key := "".join(it for it in reason if not it.isdigit())) not in reported:
            reported.add(key)
            warnings.warn(f"pyvlpre {reason}", FallbackWarning, stacklevel=3)
        return result

    def reduce(self: Any) -> tuple[Any, ...]:
        return _restore, (original, device, vars(self))

    members = {"preprocess": preprocess, "__reduce__": reduce, "_pyvlpre_original": original}
    if not is_video and hasattr(original, "fetch_images"):
        members["fetch_images"] = _images.fetch_in_parallel
    names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    return type(original)(original.__name__, (original,), members | names)
