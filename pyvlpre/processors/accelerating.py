"""`accelerate` and `count_tokens`, which also take a whole processor that holds several parts."""

import copy
import functools
from typing import Any, TypeVar

import torch

from pyvlpre.backends import check_drop_in_device
from pyvlpre.errors import MediaError
from pyvlpre.processors import chat
from pyvlpre.processors.parts import accelerated, is_part, pickled_state, rebound, without_decoding

T = TypeVar("T")

_OWN_CHAT = "_pyvlpre_apply_chat_template"  # one that the user has set on the instance


def accelerate(
    processor: T, device: str | torch.device | None = None, *, strict: bool = False
) -> T:
    """Returns a copy of a processor, image processor or video processor that gives the same
    outputs sooner. The one that was passed in is left as it is.

    Whatever cannot be done natively is left to the original code, with a `FallbackWarning`.

    Args:
        device: Where to compute and return the pixels. A call's own `device=` overrides it. The
            values are those of the processor on the CPU, on every device.
        strict: Raises the `FallbackWarning` instead.
    """
    name = None if device is None else str(check_drop_in_device(device))
    if is_part(processor):
        return accelerated(processor, name, bool(strict))
    held = getattr(processor, "__dict__", {}).items()
    if not (parts := {key: accelerated(it, name, bool(strict)) for key, it in held if is_part(it)}):
        raise TypeError(
            f"cannot accelerate {type(processor).__name__}. Pass one of transformers' image or "
            "video processors, or a processor that holds them"
        )
    state = _without_hooks(processor) | parts
    if "video_processor" in parts and hasattr(processor, "apply_chat_template"):
        if "apply_chat_template" in state:
            state[_OWN_CHAT] = state.pop("apply_chat_template")
        result = _chatting(type(processor), state)
    else:
        vars(result := copy.copy(processor)).update(state)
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


def _chatting(cls: Any, state: dict[str, Any]) -> Any:
    """A whole processor that takes a video's options before it flattens the messages.

    It keeps its class, so the method is an attribute. A second one gives each copy its own.
    """

    def reduce(_: int) -> tuple[Any, ...]:
        vars(bare := object.__new__(cls)).update(_without_hooks(result))
        return _chatting, (cls, {}), pickled_state(bare)

    result = object.__new__(cls)
    vars(result).update(state, apply_chat_template=_Chat(result), __reduce_ex__=reduce)
    return result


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
    state = {key: it for key, it in vars(processor).items() if not isinstance(it, _Chat)}
    state.pop("__reduce_ex__", None)
    return state
