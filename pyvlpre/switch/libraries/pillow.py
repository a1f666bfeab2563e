"""Pillow's `resize`, and its decoding of JPEG and PNG. Both stay eager, and give real images."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls
from pyvlpre.switch.patches import Misfit, Patches, check_parameters, check_version, switched_off

_RESIZE = "Pillow's resize"
_FILES = {  # the class in each plugin, and from how many pixels our decoder is the faster
    "PIL.JpegImagePlugin": ("JpegImageFile", 1 << 19),
    "PIL.PngImagePlugin": ("PngImageFile", 1 << 16),
}
_LEAST_RESIZED = 1 << 16  # pixels, read and written


def patch(module: ModuleType, patches: Patches) -> None:
    check_version(sys.modules["PIL"].__version__, "11.2", "13")
    if module.__name__ in _FILES:
        name, least = _FILES[module.__name__]
        patches.hook(getattr(module, name), "load", functools.partial(_load, least))
    else:
        check_parameters(module.Image.resize, "self size resample box reducing_gap")
        patches.hook(module.Image, "resize", functools.partial(_resize, patches))


def _resize(
    patches: Patches, stock: Callable[..., Any], image: Any, /, *args: Any, **options: Any
) -> Any:
    is_small = _is_small(image, args[0] if args else options.get("size"))
    if reason := calls.SMALL if is_small else calls.lack_of("media.image.resizing"):
        calls.count(_RESIZE, reason)
        return stock(image, *args, **options)

    def ours() -> Any:
        from pyvlpre.errors import Unsupported
        from pyvlpre.media.image import resizing

        if not _fits(patches):
            raise Unsupported("this build of Pillow computes in another way")
        return resizing.resized(image, args, options, load=type(image).load)

    theirs = functools.partial(stock, image, *args, **options)
    return calls.attempt(_RESIZE, ours, theirs, subject=image, is_pure=False)


def _is_small(image: Any, size: Any) -> bool:
    try:
        return bool(image.width * image.height + size[0] * size[1] < _LEAST_RESIZED)
    except Exception:  # which is for Pillow to raise
        return False


@functools.cache
def _fits(patches: Patches) -> bool:
    """Versions differ in the order of their passes, and Pillow-SIMD in its rounding."""
    from pyvlpre.media.image import resizing

    with patches.fitting("PIL"), switched_off():
        if not resizing.agrees_with_pillow():
            raise Misfit("its resize computes in another way than the versions that are known")
        return True
    return False


def _load(least: int, stock: Callable[..., Any], image: Any) -> Any:
    if not image.tile:  # as in all calls but the first
        return stock(image)
    kind = f"Pillow's {'PNG' if image.format == 'PNG' else 'JPEG'} decoder"
    is_small = image.width * image.height < least
    if reason := calls.SMALL if is_small else calls.lack_of("media.image.native"):
        calls.count(kind, reason)
        return stock(image)
    from pyvlpre.errors import Unsupported
    from pyvlpre.media.image import internals, native

    twin = internals.reopened(image) if calls.VERIFIES else None

    def ours() -> Any:
        if not native.fill(image):
            raise Unsupported("the file has an unusual form, or is damaged")
        return image

    def reference() -> Any:
        assert twin
        twin.load()
        return twin

    def theirs() -> Any:
        stock(image)
        return image

    calls.attempt(kind, ours, theirs, subject=image, reference=reference)
    return stock(image)  # which only returns the means of reaching its pixels
