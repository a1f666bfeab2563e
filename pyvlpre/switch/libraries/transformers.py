"""transformers' image and video processors. Their classes are patched, so each keeps its type."""

import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls, pictures
from pyvlpre.switch.patches import Patches, check_version

_KIND = "transformers' processors"
_LOADING = "transformers' image loader"

_is_inside = contextvars.ContextVar("inside", default=False)


def patch(module: ModuleType, patches: Patches) -> None:
    check_version(sys.modules["transformers"].__version__, "4.57", "5")
    base = module.BaseImageProcessor
    hooks = {"__call__": _preprocess, "preprocess": _preprocess, "fetch_images": _fetch_images}

    def patch_class(cls: Any) -> None:
        """Other people's classes may be pickled with their code. Their calls come through ours."""
        if cls.__module__.startswith("transformers.") and not hasattr(cls, "_pyvlpre_original"):
            for name, hook in hooks.items():
                if callable(vars(cls).get(name)):
                    patches.hook(cls, name, hook)

    def on_subclass(cls: Any, /, **options: Any) -> None:
        super(base, cls).__init_subclass__(**options)
        patch_class(cls)

    for cls in dict.fromkeys([module.ImageProcessingMixin, *_descendants(base)]):
        patch_class(cls)
    patches.put(base, "__init_subclass__", classmethod(on_subclass))


def _descendants(cls: Any) -> Iterator[type]:
    yield cls
    for it in cls.__subclasses__():
        yield from _descendants(it)


def _is_ours(processor: Any) -> bool:
    return _is_inside.get() or hasattr(type(processor), "_pyvlpre_original")


def _inside(function: Callable[..., Any], *args: Any, **options: Any) -> Callable[[], Any]:
    """So that the methods which it calls in turn make no attempt of their own."""

    def call() -> Any:
        token = _is_inside.set(True)
        try:
            return function(*args, **options)
        finally:
            _is_inside.reset(token)

    return call


def _preprocess(stock: Callable[..., Any], processor: Any, /, *args: Any, **options: Any) -> Any:
    if _is_ours(processor) or pictures.is_compiling():
        return stock(processor, *args, **options)
    theirs = _inside(stock, processor, *args, **options)
    inputs = [*args[:1], options.get("images"), options.get("videos")]
    if reason := _obstacle(processor, inputs, options):
        calls.count(_KIND, reason)
        return theirs()
    from pyvlpre.processors import parts

    spare_args, spare_options = calls.spare((args, options))
    return calls.attempt(
        _KIND,
        _inside(parts.routed, parts.twin_of(processor), stock, args, options),
        theirs,
        subject=inputs,
        is_pure=type(processor).__module__.startswith("transformers."),
        draws=True,
        reference=functools.partial(stock, calls.spare(processor), *spare_args, **spare_options),
    )


def _obstacle(processor: Any, inputs: Any, options: dict[str, Any]) -> str:
    """On a GPU the stock code gives other values than on the CPU, and so than we do."""
    device = options.get("device") or getattr(processor, "device", None)
    if device is not None and str(device) != "cpu":
        return "it is asked to compute on another device"
    if "torch" not in sys.modules:
        return "loading torch would take longer than is saved"
    kinds = _kinds(inputs)
    if any(issubclass(it, Iterator) for it in kinds):
        return "its inputs can be read only once"
    return "" if str in kinds else pictures.obstacle(inputs)


def _kinds(value: Any) -> set[type]:
    if isinstance(value, list | tuple):
        return {kind for it in value for kind in _kinds(it)}
    return {type(value)}


def _fetch_images(stock: Callable[..., Any], processor: Any, /, *args: Any, **options: Any) -> Any:
    """A whole processor calls it before it hands the images on."""
    if _is_ours(processor) or options or len(args) != 1 or str not in _kinds(args):
        return stock(processor, *args, **options)
    from pyvlpre.processors import fetching, parts

    loader = functools.partial(stock, parts.twin_of(processor))
    ours, theirs = _inside(fetching.fetch_images, loader, *args), _inside(stock, processor, *args)
    return calls.attempt(_LOADING, ours, theirs, subject=args)
