"""A processor's settings and a call's options, merged as the installed transformers merges them."""

import dataclasses
import enum
import inspect
from collections.abc import Mapping
from typing import Any

from pyvlpre.errors import Unsupported
from pyvlpre.runtime.versions import release_of

_SHARED = "do_resize size resample do_rescale rescale_factor do_normalize image_mean image_std"
_PLUMBING = "do_convert_rgb return_tensors data_format input_data_format device disable_grouping"


def is_version_4() -> bool:
    return release_of("transformers") < (5, 0)


def merged(processor: Any, own: str, options: dict[str, Any], is_remote: bool) -> dict[str, Any]:
    """`own` has the options that are followed for this class, besides the usual ones."""
    understood = f"{_SHARED} {_PLUMBING} {own}".split()
    for key, value in options.items():
        if key not in understood and value is not None and value is not False:
            raise Unsupported(f"{key} is not supported")
    if hasattr(processor, "_further_process_kwargs") and not is_remote:
        names = processor.valid_kwargs.__annotations__
        given = {key: getattr(processor, key, None) for key in names} | options
        standardise = getattr(processor, "_standardize_kwargs", processor._further_process_kwargs)
        result = given | standardise(**given)
        if "min_pixels" in result:  # they have been folded into the size
            result |= {"min_pixels": None, "max_pixels": None}
    else:
        result = _merged_by_signature(processor, options)
    if any(result.get(it) and it not in understood for it in ("do_center_crop", "do_pad")):
        raise Unsupported("cropping and padding to a size are not supported")
    if result.get("data_format") not in (None, "channels_first"):
        raise Unsupported("data_format must be channels_first")
    if result.get("return_tensors") not in (None, "pt", "np"):
        raise Unsupported("return_tensors must be 'pt', 'np' or None")
    return result


def _merged_by_signature(processor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Version 4's Pillow classes take None for "the processor's own setting"."""
    names = inspect.signature(processor.preprocess).parameters.keys() - {"input_data_format"}
    given = {key: it for key, it in options.items() if it is not None}
    result = {key: getattr(processor, key, None) for key in names} | given
    result["min_size"] = getattr(processor, "min_size", None)
    if "size" in given:
        result |= {"min_pixels": None, "max_pixels": None}
    return result


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {key: it for key, it in vars(value).items() if it is not None}
    return value.value if isinstance(value, enum.Enum) else value


def as_values(processor: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """In transformers a switch that is None is off."""
    values = {key: _plain(value) for key, value in settings.items()}
    values |= {key: False for key, it in values.items() if key.startswith("do_") and it is None}
    if arrays := [key for key, it in values.items() if getattr(it, "ndim", 0)]:
        raise Unsupported(f"{arrays[0]} is an array")
    for key in ("background_color", "high_res_background_color"):
        values[key] = values.get(key) or getattr(processor, key, None)
    if "resample" in values and values["resample"] is None:
        raise Unsupported("resample is None")
    if values.get("do_rescale") is values.get("do_normalize") is False:
        raise Unsupported("neither rescaling nor normalising is asked for")
    return values
