"""Copies of transformers' methods that call a faster function, since nothing may be patched."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pyvlpre import functions
from pyvlpre.families.config import FILTER_CODES


def twin_of(method: Any, stock: Callable[..., Any], faster: Callable[..., Any]) -> Any:
    """None unless the method calls `stock`."""
    if not isinstance(method, types.FunctionType):
        return None
    scope = method.__globals__
    if not (names := [it for it in method.__code__.co_names if scope.get(it) is stock]):
        return None
    own = scope | dict.fromkeys(names, functools.partial(faster, stock))
    twin = types.FunctionType(method.__code__, own, None, method.__defaults__, method.__closure__)
    twin.__kwdefaults__ = method.__kwdefaults__
    return functools.update_wrapper(twin, method)


def validating_once(preprocess: Any) -> Any:
    """Checking the types of the same options again would take a twentieth of a call."""
    stock = getattr(preprocess, "__globals__", {}).get("validate_typed_dict")
    return (stock and twin_of(preprocess, stock, _validate)) or preprocess


def _validate(stock: Callable[..., None], schema: Any, data: dict[str, Any]) -> None:
    if all(type(it) in (bool, int, float, str) for it in data.values()):
        return _validated(stock, schema, **data)
    return stock(schema, data)


@functools.lru_cache(maxsize=256, typed=True)
def _validated(stock: Callable[..., None], schema: Any, /, **data: Any) -> None:
    stock(schema, data)


def with_our_resize(cls: type) -> dict[str, Any]:
    """Classes that compute with Pillow and numpy cannot be traced, but they can use our resize."""
    from transformers.image_transforms import resize

    return {name: twin for name, it in vars(cls).items() if (twin := twin_of(it, resize, _resize))}


def _resize(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    from transformers.image_transforms import to_channel_dimension_format
    from transformers.image_utils import infer_channel_dimension_format

    given = inspect.signature(stock).bind(*args, **options).arguments
    image, size, code = given.pop("image"), given.pop("size"), given.pop("resample", None)
    stated, wanted = given.pop("input_data_format", None), given.pop("data_format", None)
    is_plain = given.pop("return_numpy", True) and all(it is None for it in given.values())
    is_plain = is_plain and isinstance(code, int) and code in range(6) and len(size) == 2
    if is_plain and type(image) is np.ndarray and (image.dtype, image.ndim) == (np.uint8, 3):
        stated = stated or infer_channel_dimension_format(image)
        layout = "CHW" if stated == "channels_first" else "HWC"
        if image.shape[layout.index("C")] == 3 and min(*size, *image.shape) > 0:
            pixels = functions.resize(image, size[::-1], FILTER_CODES[code], layout=layout).numpy()
            return to_channel_dimension_format(pixels, wanted or stated, "channels_last")
    return stock(*args, **options)
