"""The setting by which a processor trades detail for tokens: its most tiles, or else its area."""

import copy
from typing import Any

_TILES = {  # each with the setting for the least
    "max_patches": "min_patches",
    "max_image_tiles": "",
    "max_num_tiles": "",
    "max_tiles": "min_tiles",
    "max_slice_nums": "",
    "dynamic_hd": "",
}


def _tiles(processor: Any) -> str | None:
    return next((it for it in _TILES if type(getattr(processor, it, None)) is int), None)


def has_tiles(processor: Any) -> bool:
    return bool(_tiles(processor))


def _token_area(processor: Any) -> int:
    """0 unless its `size` gives the least and the most pixels, as Qwen-VL's does."""
    patch, merge = (getattr(processor, it, None) for it in ("patch_size", "merge_size"))
    size = dict(getattr(processor, "size", None) or {})
    has_area = type(patch) is type(merge) is int and size.get("shortest_edge")
    return (patch * merge) ** 2 if has_area and size.get("longest_edge") else 0  # type: ignore[operator]


def of(processor: Any) -> int:
    if name := _tiles(processor):
        return getattr(processor, name)
    area = _token_area(processor)
    return max(1, -(-processor.size["longest_edge"] // area)) if area else 1


def limited(processor: Any, detail: int | None) -> Any:
    """Returns a copy."""
    result = copy.copy(processor)
    if detail is None or detail == of(processor):
        return result
    if name := _tiles(processor):
        setattr(result, name, detail)
        if (getattr(result, _TILES[name], None) or 0) > detail:
            setattr(result, _TILES[name], detail)
    elif most := detail * _token_area(processor):
        least = min(most, processor.size["shortest_edge"])
        result.size = type(processor.size)(shortest_edge=least, longest_edge=most)
        if getattr(result, "max_pixels", None):
            result.min_pixels, result.max_pixels = least, most
    return result
