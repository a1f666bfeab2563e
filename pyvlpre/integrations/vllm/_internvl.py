"""vLLM's own processor for InternVL's original checkpoints, and for the models built on them."""

import logging
from typing import Any

import torch
from PIL import Image
from vllm.transformers_utils.processors import internvl

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import Unsupported, log_fallback
from pyvlpre.families.internvl import InternVL
from pyvlpre.integrations._default_dtype import as_torchvision, element_for_torchvision
from pyvlpre.media.arrays import is_array
from pyvlpre.media.image.pictures import Picture, open_images
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import run
from pyvlpre.processors.stand_ins import plain_picture

_stock_image = internvl.image_to_pixel_values_internvl
_stock_video = internvl.video_to_pixel_values_internvl


def replacements() -> list[tuple[Any, str, Any]]:
    return [
        (internvl, "image_to_pixel_values_internvl", _image),
        (internvl, "video_to_pixel_values_internvl", _video),
    ]


def _tiles(
    pictures: list[Picture],
    *,
    input_size: int,
    min_num: int,
    max_num: int,
    use_thumbnail: bool,
    do_normalize: bool = True,
) -> torch.Tensor:
    if not 1 <= min_num <= max_num:
        raise Unsupported("no grid has such a number of tiles")
    family = InternVL("pillow", (input_size, input_size), min_num, max_num, bool(use_thumbnail))
    recipe = Recipe.checked(
        family, element_for_torchvision() if do_normalize else "uint8", None, None
    )
    tiles = run(recipe.plan(pictures), Runner(CpuBackend())).pixels
    return as_torchvision(tiles) if do_normalize else tiles


def _image(image: Image.Image, **tiling: Any) -> torch.Tensor:
    if image.mode == "RGB" and not image.has_transparency_data:
        return _tiles([plain_picture(image)], **tiling)
    log_fallback("left an image to vLLM, since it is not plain RGB", logging.INFO)
    return _stock_image(image, **tiling)


def _video(video: Any, **tiling: Any) -> torch.Tensor:
    is_plain = is_array(video) and video.ndim == 4 and video.shape[3] == 3
    if is_plain and str(video.dtype).endswith("uint8"):
        return _tiles(open_images(video, "HWC"), **tiling)
    log_fallback("left a video to vLLM, since it is not an array of RGB bytes", logging.INFO)
    return _stock_video(video, **tiling)
