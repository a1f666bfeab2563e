"""The stock code for a model's preprocessing, which `pyvlpre bench` compares with."""

import importlib.util
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from pyvlpre.families.base import choose_grid
from pyvlpre.families.config import Normalisation
from pyvlpre.families.deepseek_vl import DeepSeekVL
from pyvlpre.families.internvl import InternVL
from pyvlpre.families.phi4 import Phi4
from pyvlpre.families.qwen_vl import QwenVL
from pyvlpre.media.pyav import av
from pyvlpre.plan import Size

_FILTERS = {"lanczos": 1, "bilinear": 2, "bicubic": 3}


class Stock(NamedTuple):
    name: str
    run: Callable[[Sequence[Image.Image]], torch.Tensor]
    family: Any  # with the settings under which pyvlpre should equal it


def decoder_name(indices: list[int] | None) -> str:
    return (
        "Pillow" if indices is None else "decord" if importlib.util.find_spec("decord") else "PyAV"
    )


def decode(file: str, indices: list[int] | None) -> list[Image.Image]:
    if indices is None:
        with Image.open(file) as image:
            return [image.convert("RGB")]
    with open(file, "rb") as data:  # noqa: PTH123 - a name could be taken for a protocol
        if decoder_name(indices) == "decord":
            import decord

            reader = decord.VideoReader(data, num_threads=1)
            return [Image.fromarray(reader[index].asnumpy()) for index in indices]
        with av.open(data, "r") as container:
            container.streams.video[0].thread_type = "AUTO"
            frames = itertools.islice(container.decode(video=0), max(indices) + 1)
            found = {
                n: it.to_ndarray(format="rgb24") for n, it in enumerate(frames) if n in indices
            }
    return [Image.fromarray(found[index]) for index in indices]


def stock_for(family: Any, video: bool, first_size: Size) -> Stock:
    """`first_size` is what the plan resizes to first."""
    if isinstance(family, InternVL) and family.original:
        model = replace(family, like="pillow")
        return Stock("the model card's Pillow code", lambda it: _model_card(model, it), model)
    try:
        import transformers
    except ImportError as error:
        raise ImportError("the stock path needs: pip install transformers torchvision") from error
    family = replace(family, like="torchvision")
    if isinstance(family, DeepSeekVL):
        family = replace(family, rounding="transformers")
    name, settings = _class_and_settings(family, video, first_size)
    is_fast = transformers.__version__.startswith("4.") and "Image" in name
    processor = getattr(transformers, name + "Fast" * is_fast)(**settings)

    def run(images: Sequence[Image.Image]) -> torch.Tensor:
        given: Any = [np.stack([np.asarray(it) for it in images])] if "Video" in name else images
        output = processor(given, return_tensors="pt")
        return next(it for key, it in output.items() if "pixel_values" in key and "high" not in key)

    return Stock(f"transformers' {name}", run, family)


def _model_card(model: InternVL, images: Sequence[Image.Image]) -> torch.Tensor:
    (width, height), tiles = model.tile, []
    mean, std = (torch.tensor(it).view(3, 1, 1) for it in model.normalisation[:2])
    for image in images:
        columns, rows = choose_grid(image.size, model.tile, model.min_tiles, model.max_tiles)
        whole = image.resize((columns * width, rows * height))
        corners = [(x * width, y * height) for y in range(rows) for x in range(columns)]
        views = [whole.crop((x, y, x + width, y + height)) for x, y in corners]
        if model.thumbnail and len(views) > 1:
            views.append(image.resize(model.tile))
        planar = (torch.from_numpy(np.array(it)).permute(2, 0, 1).contiguous() for it in views)
        tiles.append(torch.stack([it.float().div(255).sub_(mean).div_(std) for it in planar]))
    return torch.cat(tiles)


def _common(side: int, filter: str, levels: Normalisation, prefix: str = "") -> dict[str, Any]:
    settings = {"size": {"height": side, "width": side}, "resample": _FILTERS[filter]}
    settings |= {"image_mean": levels.mean or (0, 0, 0), "image_std": levels.std or (1, 1, 1)}
    flags = {"do_normalize": levels.mean is not None, "rescale_factor": levels.scale}
    return {prefix + key: it for key, it in settings.items()} | flags


def _class_and_settings(family: Any, video: bool, first_size: Size) -> tuple[str, dict[str, Any]]:
    if isinstance(family, DeepSeekVL):
        settings: dict[str, Any] = {"min_size": family.min_side}
        for prefix, view in zip(("", "high_res_"), reversed(family.views), strict=False):
            settings |= _common(view.side, view.filter, view.normalisation, prefix)
        if family.views[0].normalisation.mean is None:  # the class takes its fill from the mean
            settings["image_mean"] = [(it + 0.5) / 255 for it in family.views[0].fill]
        return f"DeepseekVL{'Hybrid' * (len(family.views) > 1)}ImageProcessor", settings
    if isinstance(family, Phi4):
        settings = _common(family.side, "bicubic", family.normalisation)
        return "Phi4MultimodalImageProcessor", settings | {"dynamic_hd": family.max_tiles}
    settings = _common(0, family.filter, family.normalisation)
    if isinstance(family, InternVL):
        settings["size"] = {"width": family.tile[0], "height": family.tile[1]}
        settings |= {"min_patches": family.min_tiles, "max_patches": family.max_tiles}
        return "GotOcr2ImageProcessor", settings | {"crop_to_patches": True}
    if isinstance(family, QwenVL):
        settings["size"] = {"shortest_edge": family.min_pixels, "longest_edge": family.max_pixels}
        settings |= {"patch_size": family.patch, "merge_size": family.merge}
        settings["temporal_patch_size"] = family.temporal
        if not video:
            return "Qwen2VLImageProcessor", settings
        return f"Qwen{family.generation[0]}VLVideoProcessor", settings | {"do_sample_frames": False}
    settings |= {"size": {"longest_edge": max(first_size)}, "do_image_splitting": family.splits}
    return "SmolVLMImageProcessor", settings | {"max_image_size": {"longest_edge": family.side}}
