"""An accelerated image or video processor, whose class sends each call down one of the routes."""

import contextvars
import copy
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from pyvlpre.errors import MediaError, Unsupported, report_fallback
from pyvlpre.media.image.rows import with_decoded_images
from pyvlpre.processors import hooks, pillow, traced
from pyvlpre.processors.call import Settings, is_on_torch
from pyvlpre.processors.shortcuts import GENERIC
from pyvlpre.runtime import logger
from pyvlpre.transforms.accelerated import Wishes, accelerated_transform, is_transform
from pyvlpre.transforms.swapping import with_class

T = TypeVar("T")

_BASES = {"ImageProcessingMixin", "VideoProcessorMixin"}
_is_inside = contextvars.ContextVar("inside", default=False)  # as when one method calls the other


def is_part(value: Any) -> bool:
    return any(it.__name__ in _BASES for it in type(value).__mro__)


def accelerated(part: Any, wishes: Wishes = Wishes()) -> Any:  # noqa: B008 - it is a tuple
    """A copy. What refers to the original comes to refer to it. What cannot be copied, such as a
    lock, is shared."""
    result = _blank(vars(type(part)).get("_pyvlpre_original", type(part)), wishes)
    memo = {id(part): result}
    for key, value in vars(part).items():
        try:
            vars(result)[key] = copy.deepcopy(value, memo)
        except Exception:  # each kind of object refuses in its own way
            vars(result)[key], memo = value, {id(part): result}  # without what was half copied
        if is_transform(value):
            vars(result)[key] = accelerated_transform(
                vars(result)[key], Wishes(None, wishes.strict)
            )
    return result


def with_settings(processor: Any, settings: Settings) -> Any:
    """A shallow copy of an accelerated part, or of a processor that holds some."""
    if is_part(processor):
        result = object.__new__(_with_room_for_settings(processor.__class__))
        vars(result).update(vars(processor))
        result._pyvlpre_settings = settings._replace(origin=processor)
    else:
        result = copy.copy(processor)
        own = {key: it for key, it in vars(result).items() if hasattr(it, "_pyvlpre_settings")}
        vars(result).update({key: with_settings(it, settings) for key, it in own.items()})
    return rebound(processor, result)


def rebound(original: Any, result: T) -> T:
    """Methods that have been bound to the original are bound to its copy."""
    for key, it in vars(result).items():
        if isinstance(it, types.MethodType) and it.__self__ is original:
            vars(result)[key] = types.MethodType(it.__func__, result)
    return result


@functools.cache
def _with_room_for_settings(cls: Any) -> Any:
    """In a slot, since a processor saves and prints every attribute that it has."""
    if "_pyvlpre_settings" in vars(cls).get("__slots__", ()):
        return cls
    members = {"__slots__": ("_pyvlpre_settings",), "__module__": cls.__module__}
    members |= {"__copy__": lambda it: with_settings(it, it._pyvlpre_settings)}
    return type(cls)(cls.__name__, (cls,), members | {"_pyvlpre_original": cls._pyvlpre_original})


def without_decoding(processor: Any, count: Callable[[Any], T], **more: Any) -> T:
    """`count` is given a copy of the processor, which gives shapes, and no pixels if it can."""
    try:
        return count(with_settings(processor, Settings(counts=True, is_quiet=True, **more)))
    except MediaError:
        raise
    except Exception as error:  # for want of values, the stock code may raise anything
        logger.debug("decoding in order to count, since %r", error)
    return count(with_settings(processor, Settings(is_quiet=True)))


def twin_of(part: Any) -> Any:
    """For one call through `routed`. It shares the part's attributes, and has its hooks."""
    original: Any = type(part)
    twin = with_class(part, _with_room_for_settings(_subclass(original, None)))
    twin._pyvlpre_settings = Settings(is_switched=True, origin=part)
    return twin


def _blank(original: type, wishes: Wishes) -> Any:
    return object.__new__(_subclass(original, wishes))


@functools.cache
def _subclass(original: Any, wishes: Wishes | None) -> Any:
    """It keeps the original's name and module and adds no instance attribute, so that what it saves
    is what the original would. Without wishes, it takes no call by itself."""
    # The hooks go behind the model's own overrides, which must see the inputs as they were given.
    base = next(it for it in original.__mro__ if it.__module__.startswith(GENERIC))
    route = traced if is_on_torch(original) else pillow
    own = hooks.FOR_ALL | (hooks.FOR_TORCH if route is traced else {})
    behind = {name: _hooked(base, name, it) for name, it in own.items() if hasattr(base, name)}
    members: dict[str, Any] = {
        name: it for name, it in behind.items() if not callable(getattr(original, name))
    }
    if route is pillow:
        behind |= pillow.with_our_resize(base)
        members |= pillow.with_our_resize(*original.__mro__[: original.__mro__.index(base)])
    for name in ("preprocess", "__call__") if wishes else ():
        stock = members.get(name) or getattr(original, name, None)
        if callable(stock) and (name == "preprocess" or stock is not base.__call__):
            members[name] = _entry(stock)
    members |= {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__reduce__": lambda self: (_blank, (original, wishes), pickled_state(self)),
        "_pyvlpre_original": original,
        "_pyvlpre_settings": Settings(**(wishes or Wishes())._asdict()),
    }
    hooked = type(base)("Hooked", (base,), behind)
    return type(original)(original.__name__, (original, hooked)[original is base :], members)


def _entry(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def call(self: Any, /, *args: Any, **options: Any) -> Any:
        if _is_inside.get():
            return stock(self, *args, **options)
        args, options = with_decoded_images(stock, (self, *args), options)
        return routed(self, stock, args[1:], options)

    return torch.compiler.disable(call)  # type: ignore[no-untyped-call]


def routed(part: Any, stock: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """What that method gives, by the route of the part's class."""
    route = traced if is_on_torch(type(part)) else pillow
    settings, token = part._pyvlpre_settings, _is_inside.set(True)
    try:
        result, obstacles = route.run(part, stock, args, options)
    except Unsupported as error:
        result, obstacles = stock(part, *args, **options), [str(error)]
        result = result if options.get("device") else traced.moved_to(settings.device, result)
    finally:
        _is_inside.reset(token)
    if obstacles:
        message = f"left this call to {type(part).__name__}: {obstacles[0]}"
        report_fallback(message, settings.strict, settings.is_quiet)
    return result if settings.runner else traced.cast_to(settings.dtype, part, result)


def _hooked(base: type, name: str, hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(getattr(base, name))
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return hook(functools.partial(getattr(base, name), self), *args, **options)

    return method


def pickled_state(processor: Any) -> Any:
    """Apart from the arguments that make the object, so that it may refer to the object."""
    has_own = getattr(type(processor), "__getstate__", None) is not getattr(
        object, "__getstate__", None
    )
    return processor.__getstate__() if has_own else vars(processor)
