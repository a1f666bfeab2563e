"""transformers' image and video processors. Their classes are patched, so each keeps its type."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls, pictures
from pyvlpre.switch.patches import Patches, check_version

_KIND = "transformers' processors"
_LIBRARIES = ("transformers", "builtins", "typing")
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
    if reason := _obstacle(processor, inputs, options) or calls.lack_of("processors.parts"):
        calls.count(_KIND, reason)
        return theirs()
    from pyvlpre.families.matching import adapter_for
    from pyvlpre.processors import parts

    is_of_transformers = type(processor).__module__.startswith("transformers.")
    if is_of_transformers or adapter_for(type(processor)):
        _load([it for it in _leaves(inputs) if hasattr(it, "tile") and hasattr(it, "load")])
    return calls.attempt(
        _KIND,
        _inside(parts.routed, parts.twin_of(processor), stock, args, options),
        theirs,
        subject=inputs,
        is_pure=is_of_transformers,
        draws=True,
        reference=calls.on_copies(stock, processor, *args, **options),
    )


def _load(images: list[Any]) -> None:
    """Pillow reports damage only once, so it must not be an attempt of ours that meets it."""
    from pyvlpre.media.image import native
    from pyvlpre.runtime.workers import in_parallel

    distinct = list({id(it): it for it in images if it.tile}.values())
    if len(distinct) > 1 and not calls.VERIFIES:
        with contextlib.suppress(Exception):
            list(in_parallel(native.fill, distinct))
    for image in distinct:
        image.load()


def _obstacle(processor: Any, inputs: Any, options: dict[str, Any]) -> str:
    """On a GPU the stock code gives other values than on the CPU, and so than we do."""
    device = options.get("device") or getattr(processor, "device", None)
    if device is not None and str(device) != "cpu":
        return "it is asked to compute on another device"
    if "torch" not in sys.modules:
        return "loading torch would take longer than is saved"
    own = (
        it for it in type(processor).__mro__ if it.__module__.partition(".")[0] not in _LIBRARIES
    )
    if any("__init_subclass__" in vars(it) for it in own):
        return "its class keeps track of its subclasses"
    kinds = set(map(type, _leaves(inputs)))
    if any(issubclass(it, Iterator) for it in kinds):
        return "its inputs can be read only once"
    return "" if str in kinds else pictures.obstacle(inputs)


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for it in value for leaf in _leaves(it)]
    return [value]


def _fetch_images(stock: Callable[..., Any], processor: Any, /, *args: Any, **options: Any) -> Any:
    """A whole processor calls it before it hands the images on."""
    has_names = len(args) == 1 and not options and str in map(type, _leaves(args))
    if not has_names or _is_ours(processor) or calls.lack_of("processors.parts"):
        return stock(processor, *args, **options)
    from pyvlpre.processors import fetching, parts

    loader = functools.partial(stock, parts.twin_of(processor))
    ours, theirs = _inside(fetching.fetch_images, loader, *args), _inside(stock, processor, *args)
    return calls.attempt(_LOADING, ours, theirs, subject=args)
