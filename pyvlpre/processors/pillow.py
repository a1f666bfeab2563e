"""The route of the classes that compute with Pillow and numpy, which cannot be traced.

A family does all the work of those that it matches. The others keep their code, with our resize.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from pyvlpre import functions
from pyvlpre.backends import nearest_backend
from pyvlpre.backends.executor import inputs_of
from pyvlpre.backends.sharing import for_outputs
from pyvlpre.errors import Unsupported
from pyvlpre.families.base import plan_in
from pyvlpre.families.matching import ImageClass, adapter_for
from pyvlpre.media.image.pictures import AS_STORED, Picture, open_image
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.plan.agreement import is_as_torch
from pyvlpre.plan.items import BatchPlan, collate
from pyvlpre.plan.resampling import FILTER_CODES
from pyvlpre.processors.call import Settings, is_stock
from pyvlpre.processors.stand_ins import Opened, plain_picture
from pyvlpre.processors.traced import moved_to
from pyvlpre.runtime import limits
from pyvlpre.runtime.rebinding import calling_instead
from pyvlpre.runtime.versions import release_of
from pyvlpre.transforms import resizing

_NEWEST_KNOWN = (5, 27)  # of transformers
_NUMPY = "it computes with numpy, so at most its resizing is native"
_agreeing = weakref.WeakKeyDictionary[Any, bool]()


def run(
    processor: Any, stock: Callable[..., Any], args: Any, options: dict[str, Any]
) -> tuple[Any, list[str]]:
    """Raises `Unsupported` unless a family can do it."""
    cls, settings = type(processor), processor._pyvlpre_settings
    if not (adapter := adapter_for(cls)):
        if cls.__name__ == "TimmWrapperImageProcessor":  # its pipeline reports for itself
            return moved_to(settings.device, stock(processor, *args, **options)), []
        if not is_stock(processor):
            result = resizing.with_our_resize(functools.partial(stock, processor), args, options)
            return result if options.get("device") else moved_to(settings.device, result), [_NUMPY]
        raise Unsupported(_NUMPY)
    if own := [key for key, it in vars(processor).items() if callable(it) and hasattr(cls, key)]:
        raise Unsupported(f"its method {own[0]} has been replaced")
    if adapter.is_remote and torch.get_default_dtype() != torch.float32:
        raise Unsupported("it computes in torch's default dtype, which is not float32")
    if (owner := settings.origin or processor) not in _agreeing:
        is_known = adapter.is_remote or release_of("transformers") <= _NEWEST_KNOWN
        _agreeing[owner] = is_known or _probe_agrees(processor, stock, adapter)
    if not _agreeing[owner]:
        raise Unsupported("this version of it computes in another way than pyvlpre's family")
    return _by_family(processor, adapter, settings, *args, **options), []


def _probe_agrees(processor: Any, stock: Any, adapter: ImageClass) -> bool:
    """Its rules are restated here, so a change to them would otherwise pass unnoticed."""
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(213, 347, 3), dtype="u1"))
    ours = _by_family(processor, adapter, Settings(), [image], return_tensors="pt")
    theirs = stock(processor, [image], return_tensors="pt")
    return list(ours) == list(theirs) and all(
        it.dtype == theirs[key].dtype and torch.equal(it, theirs[key]) for key, it in ours.items()
    )


def _by_family(
    processor: Any, adapter: ImageClass, settings: Settings, /, *args: Any, **options: Any
) -> Any:
    from transformers import image_utils

    images, *others = [*args, options.pop("images")] if "images" in options else args or [None]
    if others or images is None:
        raise Unsupported("only the images may be given by position")
    merged, family = adapter.resolved(processor, options)
    fetched = processor.fetch_images(images)
    if adapter.takes_samples:
        groups = image_utils.make_nested_list_of_images(fetched)
    else:
        groups = [image_utils.make_flat_list_of_images(fetched)]
    if not (flat := [image for group in groups for image in group]):
        raise Unsupported("there are no images")
    opened = {id(it): _picture(it, adapter, merged, f"image {n}") for n, it in enumerate(flat)}
    pictures, lengths = [opened[id(it)] for it in flat], [len(it) for it in groups]
    plan = plan_in(Recipe(family).plan(pictures).counts)
    plan = collate(plan.items, lengths) if len(lengths) > 1 else plan
    limits.check_output(plan.nbytes(4), "the call", sum(plan.num_tiles))

    if settings.is_switched and not _is_exact(plan):
        raise Unsupported("this build of torch resamples floats in another way")

    wanted = merged.get("return_tensors")
    as_torch = wanted == "pt" or (not wanted and adapter.is_remote)
    device = torch.device((as_torch and (merged.get("device") or settings.device)) or "cpu")
    if device.type not in ("cpu", "cuda"):
        raise Unsupported(f"there are no kernels for {device.type}")
    backend, obstacle = nearest_backend(device)
    if obstacle:
        raise Unsupported(obstacle)
    if settings.counts:
        tensors = [torch.zeros(()).expand(it) for it in plan.shapes.values()]
    else:
        dtype = settings.dtype if as_torch and not settings.runner else None
        backend = backend if settings.runner else for_outputs(backend)
        runner = settings.runner or Runner(backend)
        dtypes = [dtype or torch.float32] * len(plan.shapes)
        tensors = runner.run(plan.work, dtypes, [pictures], backend=backend)
    data = inputs_of(plan, tensors, backend, on_host=("image_grid_thw", "image_sizes"))
    if not as_torch:
        data = {key: it.numpy() if isinstance(it, torch.Tensor) else it for key, it in data.items()}
    return adapter.result(processor, data, plan, merged, lengths)


def _is_exact(plan: BatchPlan) -> bool:
    """Only Phi's global view is made in floating point."""
    views = (it for item in plan.items for it in item.plans[0].stages if it.is_in_floats)
    return all(is_as_torch(it.size, it.size, "bicubic", False, False) for it in views)


def _picture(image: Any, adapter: ImageClass, merged: dict[str, Any], name: str) -> Picture:
    from transformers.image_transforms import convert_to_rgb

    if not isinstance(image, Image.Image):
        if image.ndim != 3 or adapter.is_remote:
            raise Unsupported("arrays must have three axes")
        stated = merged.get("input_data_format")
        is_first = stated == "channels_first" if stated else image.shape[0] in (1, 3, 4)
        if not str(image.dtype).endswith("uint8") or image.shape[0 if is_first else 2] != 3:
            raise Unsupported("arrays must be uint8 with three channels")
        return open_image(image, "CHW" if is_first else "HWC", label=name)
    if isinstance(image, Opened) or adapter.is_remote:
        return plain_picture(image, name)
    if adapter.is_old_pillow and (image.height in (1, 3, 4) or merged.get("input_data_format")):
        raise Unsupported("this version would guess a PIL image's channel axis")
    if image.mode == "RGB" and not image.has_transparency_data:
        return open_image(image, style=AS_STORED, label=name)
    if not merged.get("do_convert_rgb") or (adapter.converts_late and adapter.is_old_pillow):
        raise Unsupported(f"an image in mode {image.mode} is not converted to RGB first")

    def flatten(image: Image.Image) -> Any:  # the versions disagree about transparency
        if "return_numpy" in inspect.signature(convert_to_rgb).parameters:
            return Image.fromarray(convert_to_rgb(image, return_numpy=True))
        return convert_to_rgb(image)

    return open_image(image, style=AS_STORED._replace(flatten=flatten), label=name)


def with_our_resize(*owners: type) -> dict[str, Any]:
    """Copies of their methods that call transformers' resize. The first owner of a name counts."""
    from transformers.image_transforms import resize

    methods = {name: it for owner in reversed(owners) for name, it in vars(owner).items()}
    return {
        name: own for name, it in methods.items() if (own := calling_instead(it, resize, _resize))
    }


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
