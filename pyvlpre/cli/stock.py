"""The stock code for a model's preprocessing, which `pyvlpre bench` compares with."""

import importlib.util
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from pyvlpre.families.base import Family, choose_grid
from pyvlpre.families.internvl import InternVL
from pyvlpre.media.video.pyav import av
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.processors import detail
from pyvlpre.processors.stand_ins import metadata_of
from pyvlpre.runtime.versions import release_of


class Reference(NamedTuple):
    name: str
    run: Callable[[Sequence[Image.Image]], torch.Tensor]
    model: Any  # with the settings under which pyvlpre should equal it


def decoder_name(indices: list[int] | None) -> str:
    for_video = "decord" if importlib.util.find_spec("decord") else "PyAV"
    return "Pillow" if indices is None else for_video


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
            frames = enumerate(itertools.islice(container.decode(video=0), max(indices) + 1))
            found = {n: it.to_ndarray(format="rgb24") for n, it in frames if n in indices}
    return [Image.fromarray(found[index]) for index in indices]


def stock_for(planned: Planned, video: bool) -> Reference:
    family, size = planned.model, planned.counts.sizes[0]
    if not isinstance(family, Family):
        return _own_processor(family, planned.rate or 1)
    if isinstance(family, InternVL) and family.original:
        model = replace(family, like="pillow")
        return Reference("the model card's Pillow code", lambda it: _model_card(model, it), model)
    try:
        import transformers
    except ImportError as error:
        raise ImportError("the stock path needs: pip install transformers torchvision") from error
    name, settings, family = family.stock(size, video)
    family = replace(family, like="torchvision")  # type: ignore[type-var]
    is_fast = release_of("transformers") < (5, 0) and "Image" in name
    processor = getattr(transformers, name + "Fast" * is_fast)(**settings)

    def run(images: Sequence[Image.Image]) -> torch.Tensor:
        given: Any = [np.stack([np.asarray(it) for it in images])] if "Video" in name else images
        output = processor(given, return_tensors="pt")
        return next(it for key, it in output.items() if "pixel_values" in key and "high" not in key)

    return Reference(f"transformers' {name}", run, family)


def _own_processor(model: Any, rate: float) -> Reference:
    part = detail.limited(model.part, model.limit)

    def run(images: Sequence[Image.Image]) -> torch.Tensor:
        if not model.is_video:
            return model.prompter.ask(part, [list(images)]).pixels
        metadata = [metadata_of(len(images), rate, images[0].size)]
        return model.prompter.ask(part, [np.array(images)], video_metadata=metadata).pixels

    return Reference(f"transformers' {type(part).__name__}", run, model)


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
