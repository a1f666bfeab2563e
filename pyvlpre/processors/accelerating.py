"""`accelerate` and `count_tokens`, which also take a whole processor that holds several parts."""

import copy
import functools
from typing import Any, TypeVar

import torch

from pyvlpre.backends import check_drop_in_device
from pyvlpre.errors import MediaError
from pyvlpre.media.image.rows import with_decoded_images
from pyvlpre.processors import chat
from pyvlpre.processors.parts import accelerated, is_part, pickled_state, rebound, without_decoding
from pyvlpre.transforms.accelerated import Wishes, accelerated_transform, is_transform

T = TypeVar("T")

_OWN_CHAT = "_pyvlpre_apply_chat_template"  # one that the user has set on the instance


def accelerate(
    processor: T,
    device: str | torch.device | None = None,
    *,
    strict: bool = False,
    dtype: torch.dtype | None = None,
) -> T:
    """Returns a copy of a processor, image processor, video processor or torchvision transform
    that gives the same outputs sooner. The one that was passed in is left as it is.

    Whatever cannot be done natively is left to the original code, with a `FallbackWarning`.

    Args:
        device: Where to compute and return the pixels. A call's own `device=` overrides it. The
            values are those of the processor on the CPU, on every device.
        strict: Raises the `FallbackWarning` instead.
        dtype: The type of floating-point pixels. They equal the original's, cast to it.
    """
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype must be torch.float32, float16 or bfloat16, not {dtype!r}")
    name = None if device is None else str(check_drop_in_device(device))
    wishes = Wishes(name, bool(strict), dtype)
    if is_part(processor):
        return accelerated(processor, wishes)
    if is_transform(processor):
        return accelerated_transform(processor, wishes)
    held = getattr(processor, "__dict__", {}).items()
    if not (parts := {key: accelerated(it, wishes) for key, it in held if is_part(it)}):
        raise TypeError(
            f"cannot accelerate {type(processor).__name__}. Pass one of transformers' image or "
            "video processors, a processor that holds them, or one of torchvision's transforms"
        )
    state, cls = _without_hooks(processor) | parts, type(processor)
    chats = "video_processor" in parts and hasattr(processor, "apply_chat_template")
    if chats and "apply_chat_template" in state:
        state[_OWN_CHAT] = state.pop("apply_chat_template")
    vars(result := _blank(vars(cls).get("_pyvlpre_whole", cls), chats)).update(state)
    return rebound(processor, result)


def count_tokens(processor: Any, messages: Any, **options: Any) -> int:
    """The length of the `input_ids` that `processor.apply_chat_template` gives for a conversation.

    Images and videos are decoded only if the processor looks at their pixels to decide it.
    """
    if not hasattr(processor, "apply_chat_template"):
        raise TypeError(
            f"{type(processor).__name__} has no tokenizer; pass the processor that holds it"
        )

    def count(fast: Any) -> int:
        always = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        rows = fast.apply_chat_template(copy.copy(messages), **options | always)["input_ids"]
        if len(rows) != 1:
            raise MediaError(f"count_tokens takes one conversation, not {len(rows)}")
        return len(rows[0])

    return without_decoding(accelerate(processor), count)


def _blank(original: Any, chats: bool) -> Any:
    """If it `chats`, it takes a video's options before it flattens the messages."""
    result = object.__new__(_subclass(original, chats))
    if chats:
        vars(result)["apply_chat_template"] = _Chat(result)
    return result


@functools.cache
def _subclass(original: Any, chats: bool) -> Any:
    """A whole processor may look at its images before it hands them on, so it decodes them."""

    def call(self: Any, /, *args: Any, **options: Any) -> Any:
        args, options = with_decoded_images(original.__call__, (self, *args), options)
        return original.__call__(*args, **options)

    def reduce(self: Any, _: int) -> tuple[Any, ...]:
        vars(bare := object.__new__(original)).update(_without_hooks(self))
        return _blank, (original, chats), pickled_state(bare)

    members = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    members |= {"__reduce_ex__": reduce, "_pyvlpre_whole": original}
    if any("__call__" in vars(it) for it in original.__mro__):
        members["__call__"] = functools.wraps(original.__call__)(call)
    return type(original)(original.__name__, (original,), members)


class _Chat:
    """A program may wrap it and then pickle the processor, which a closure would prevent."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        functools.update_wrapper(self, type(processor).apply_chat_template.__get__(processor))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Chat, (self.processor,)

    def __call__(self, conversation: Any, *args: Any, **options: Any) -> Any:
        return chat.apply_chat_template(_stock_chat, self.processor, conversation, args, options)


def _stock_chat(processor: Any, *args: Any, **options: Any) -> Any:
    if own := vars(processor).get(_OWN_CHAT):
        return own(*args, **options)
    return type(processor).apply_chat_template(processor, *args, **options)


def _without_hooks(processor: Any) -> dict[str, Any]:
    return {key: it for key, it in vars(processor).items() if not isinstance(it, _Chat)}
