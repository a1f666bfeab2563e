"""A call of a Pillow class that one of our families matches."""

import importlib
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from pyvlpre.backends import backend_for, nearest_backend
from pyvlpre.errors import Unsupported
from pyvlpre.media.image.pictures import AS_STORED, Picture, open_image
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.running import Result, run
from pyvlpre.plan.items import collate
from pyvlpre.processors import merging
from pyvlpre.processors.calls import Manner, manner, setting
from pyvlpre.processors.matching import ImageClass, adapter_for
from pyvlpre.processors.stand_ins import Opened, plain_picture

_NEWEST_KNOWN = (5, 27)  # of transformers
_agrees: "weakref.WeakKeyDictionary[Any, bool]" = weakref.WeakKeyDictionary()


def _picture(image: Any, adapter: ImageClass, settings: dict[str, Any], name: str) -> Picture:
    from transformers.image_transforms import convert_to_rgb

    if not isinstance(image, Image.Image):
        if image.ndim != 3 or adapter.is_remote:
            raise Unsupported("arrays must have three axes")
        return open_image(image, merging.layout_of(image.shape, image.dtype, settings), label=name)
    if isinstance(image, Opened) or adapter.is_remote:
        return plain_picture(image, name)
    if adapter.is_old_pillow and (image.height in (1, 3, 4) or settings.get("input_data_format")):
        raise Unsupported("this version would guess a PIL image's channel axis")
    if image.mode == "RGB" and not image.has_transparency_data:
        return open_image(image, style=AS_STORED, label=name)
    if not settings.get("do_convert_rgb") or (adapter.converts_late and adapter.is_old_pillow):
        raise Unsupported(f"an image in mode {image.mode} is not converted to RGB first")

    def flatten(image: Image.Image) -> Any:  # the versions disagree about transparency
        if "return_numpy" in inspect.signature(convert_to_rgb).parameters:
            return Image.fromarray(convert_to_rgb(image, return_numpy=True))
        return convert_to_rgb(image)

    return open_image(image, style=AS_STORED._replace(flatten=flatten), label=name)


def caller_for(cls: type) -> Callable[..., tuple[Any, list[str]]]:
    adapter = adapter_for(cls)

    def call(processor: Any, stock: Any, device: str | None, args: Any, options: Any) -> Any:
        if not adapter:
            raise Unsupported("it computes with numpy, so at most its resizing is native")
        if own := [
            key for key, it in vars(processor).items() if callable(it) and hasattr(cls, key)
        ]:
            raise Unsupported(f"its method {own[0]} has been replaced")
        if adapter.is_remote and torch.get_default_dtype() != torch.float32:
            raise Unsupported("it computes in torch's default dtype, which is not float32")
        if processor not in _agrees:
            is_known = adapter.is_remote or _version("transformers") <= _NEWEST_KNOWN
            _agrees[processor] = is_known or _probe_agrees(processor, stock, adapter)
        if not _agrees[processor]:
            raise Unsupported("this version of it computes in another way than pyvlpre's family")
        return _preprocess(processor, adapter, device, *args, **options), []

    return call


def _version(package: str) -> tuple[int, ...]:
    return tuple(map(int, importlib.import_module(package).__version__.split(".")[:2]))


def _probe_agrees(processor: Any, stock: Any, adapter: ImageClass) -> bool:
    """Its rules are restated here, so a change to them would otherwise pass unnoticed."""
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(213, 347, 3), dtype="u1"))
    with setting(manner, Manner()):
        ours = _preprocess(processor, adapter, None, [image], return_tensors="pt")
    theirs = stock(processor, [image], return_tensors="pt")
    return list(ours) == list(theirs) and all(
        it.dtype == theirs[key].dtype and torch.equal(it, theirs[key]) for key, it in ours.items()
    )


def _preprocess(
    processor: Any,
    adapter: ImageClass,
    device: str | None,
    /,
    images: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    from transformers import image_utils

    if more or images is None:
        raise Unsupported("only the images may be given by position")
    settings, family = adapter.resolved(processor, options)
    fetched = processor.fetch_images(images)
    if adapter.takes_samples:
        samples = image_utils.make_nested_list_of_images(fetched)
    else:
        samples = [image_utils.make_flat_list_of_images(fetched)]
    if not (flat := [image for sample in samples for image in sample]):
        raise Unsupported("there are no images")
    opened = {id(it): _picture(it, adapter, settings, f"image {n}") for n, it in enumerate(flat)}
    planned = Recipe(family).plan([opened[id(it)] for it in flat])
    counts = [len(sample) for sample in samples]
    if len(counts) > 1:
        planned = planned._replace(plan=collate(planned.plan.items, counts))

    wanted = settings.get("return_tensors")
    as_torch = wanted == "pt" or (not wanted and adapter.is_remote)
    target = merging.target_device(settings, device, flat[0]) if as_torch else "cpu"
    backend, obstacle = nearest_backend(target)
    if obstacle:
        raise Unsupported(obstacle)
    if manner.get().counts:
        blanks = [torch.zeros(()).expand(it) for it in planned.plan.shapes.values()]
        done = Result(planned, blanks, backend_for("cpu"), "")
    else:
        done = run(planned, backend)
    data = done.model_inputs(on_host=("image_grid_thw", "image_sizes"))
    if not as_torch:
        data = {key: it.numpy() if isinstance(it, torch.Tensor) else it for key, it in data.items()}
    result = merging.batch_feature(processor, adapter.packed(data, planned.plan, wanted), wanted)
    result.update(adapter.notes(settings, planned.plan, counts))
    return result
