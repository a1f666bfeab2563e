"""A copy of a processor, whose class sends its calls through us."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from pyvlpre.backends import check_drop_in_device
from pyvlpre.errors import FallbackWarning, MediaError, Unsupported, warn_of_fallback
from pyvlpre.processors import calls, hooks, presets, twins
from pyvlpre.runtime import logger

T = TypeVar("T")

_PARTS = {"ImageProcessingMixin", "VideoProcessorMixin"}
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

    def accelerated(part: Any) -> Any:
        original = vars(type(part)).get("_pyvlpre_original", type(part))
        result = _restore(original, name, {}, bool(strict))
        vars(result).update(_copied_attributes(part, result))
        return result

    if _is(processor, _PARTS):
        return accelerated(processor)
    held = getattr(processor, "__dict__", {})
    if not (parts := {key: accelerated(it) for key, it in held.items() if _is(it, _PARTS)}):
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
    for key, it in state.items():
        if isinstance(it, types.MethodType) and it.__self__ is processor:
            vars(result)[key] = types.MethodType(it.__func__, result)
    return result


def _copied_attributes(part: Any, result: Any) -> dict[str, Any]:
    """What refers to the original comes to refer to the result. What cannot be copied, such as a
    lock, is shared."""
    copies, memo = {}, {id(part): result}
    for key, value in vars(part).items():
        try:
            copies[key] = copy.deepcopy(value, memo)
        except Exception:  # each kind of object refuses in its own way
            copies[key], memo = value, {id(part): result}  # without what was half copied
    return copies


def count_tokens(processor: Any, messages: Any, **options: Any) -> int:
    """The length of the `input_ids` that `processor.apply_chat_template` gives for a conversation.

    Images and videos are decoded only if the processor looks at their pixels to decide it.
    """
    if not hasattr(processor, "apply_chat_template"):
        raise TypeError(
            f"{type(processor).__name__} has no tokenizer; pass the processor that holds it"
        )
    fast = accelerate(processor)

    def count() -> int:
        always = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        rows = fast.apply_chat_template(copy.copy(messages), **options | always)["input_ids"]
        if len(rows) != 1:
            raise MediaError(f"count_tokens takes one conversation, not {len(rows)}")
        return len(rows[0])

    return without_decoding(count)


def without_decoding(count: Callable[[], T]) -> T:
    """The accelerated processors that `count` calls give shapes, and no pixels if they can."""
    try:
        with calls.setting(calls.manner, calls.Manner(counts=True, is_quiet=True)):
            return count()
    except MediaError:
        raise
    except Exception as error:  # for want of values, the stock code may raise anything
        logger.debug("decoding in order to count, since %r", error)
    with calls.setting(calls.manner, calls.Manner(is_quiet=True)):
        return count()


def _is(value: Any, bases: set[str]) -> bool:
    return any(it.__name__ in bases for it in type(value).__mro__)


def _restore(
    original: type, device: str | None, state: dict[str, Any], strict: bool = False
) -> Any:
    result = object.__new__(_subclass(original, device, strict))
    vars(result).update(state)
    return result


@functools.cache
def _subclass(original: Any, device: str | None, strict: bool) -> Any:
    """It keeps the original's name and module and adds no instance attribute, so that what it saves
    is what the original would."""
    on_torch = calls.is_on_torch(original)
    run = calls.traced if on_torch else presets.caller_for(original)

    def entry(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def call(self: Any, /, *args: Any, **options: Any) -> Any:
            if calls.is_inside.get():
                return stock(self, *args, **options)
            target = calls.manner.get().device or device
            with calls.setting(calls.is_inside, True):
                try:
                    result, obstacles = run(self, stock, target, args, options)
                except Unsupported as error:
                    result, obstacles = stock(self, *args, **options), [str(error)]
                    result = result if options.get("device") else calls.moved_to(target, result)
            if obstacles:
                _report(f"left this call to {original.__name__}: {obstacles[0]}", strict)
            return result

        return torch.compiler.disable(call)  # type: ignore[no-untyped-call]

    def reduce(self: Any) -> tuple[Any, ...]:
        return _restore, (original, device, {}, strict), _pickled_state(self)

    # The hooks go behind the model's own overrides, which must see the inputs as they were given.
    base = next(it for it in original.__mro__ if it.__module__.startswith(hooks.GENERIC))
    own = hooks.FOR_ALL | (hooks.FOR_TORCH if on_torch else {})
    behind = {
        name: _hooked(getattr(base, name), it) for name, it in own.items() if hasattr(base, name)
    }
    members = {name: it for name, it in behind.items() if not callable(getattr(original, name))}
    if on_torch:
        behind["preprocess"] = twins.validating_once(base.preprocess)
        if original.preprocess is base.preprocess:
            members["preprocess"] = behind["preprocess"]
    else:
        behind |= twins.with_our_resize(base)
        for cls in original.__mro__[: original.__mro__.index(base)]:
            copies = twins.with_our_resize(cls).items()
            members |= {
                name: it for name, it in copies if getattr(original, name) is vars(cls)[name]
            }
    for name in ("preprocess", "__call__"):
        if callable(stock := members.get(name) or getattr(original, name, None)) and (
            name == "preprocess" or stock is not base.__call__
        ):
            members[name] = entry(stock)
    members |= {"__reduce__": reduce, "_pyvlpre_original": original}
    members |= {"__module__": original.__module__, "__qualname__": original.__qualname__}
    hooked = type(base)("Hooked", (base,), behind)
    return type(original)(original.__name__, (original, hooked)[original is base :], members)


def _chatting(cls: Any, state: dict[str, Any]) -> Any:
    """A whole processor that takes a video's options before it flattens the messages.

    It keeps its class, so the method is an attribute. A second one gives each copy its own.
    """

    def reduce(_: int) -> tuple[Any, ...]:
        vars(bare := object.__new__(cls)).update(_without_hooks(result))
        return _chatting, (cls, {}), _pickled_state(bare)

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
        from pyvlpre.processors import chat  # which accelerates processors in order to plan

        return chat.apply_chat_template(_stock_chat, self.processor, conversation, args, options)


def _stock_chat(processor: Any, *args: Any, **options: Any) -> Any:
    if own := vars(processor).get(_OWN_CHAT):
        return own(*args, **options)
    return type(processor).apply_chat_template(processor, *args, **options)


def _without_hooks(processor: Any) -> dict[str, Any]:
    state = {key: it for key, it in vars(processor).items() if not isinstance(it, _Chat)}
    state.pop("__reduce_ex__", None)
    return state


def _pickled_state(processor: Any) -> Any:
    """Apart from the arguments that make the object, so that it may refer to the object."""
    return processor.__getstate__() if hasattr(processor, "__getstate__") else vars(processor)


def _hooked(stock: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return hook(functools.partial(stock, self), *args, **options)

    return method


def _report(message: str, strict: bool) -> None:
    logger.debug("%s", message)
    if calls.manner.get().is_quiet:
        return
    if strict:
        raise FallbackWarning(f"pyvlpre {message}")
    warn_of_fallback(message)
