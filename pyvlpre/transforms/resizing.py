"""Our resize, for code that may do anything with its images, such as testing their class."""

import collections
import contextlib
from collections.abc import Callable
from typing import Any

from PIL import Image
from torch.utils._pytree import tree_leaves

from pyvlpre.errors import LimitError, Unsupported
from pyvlpre.media.image import internals, resizing
from pyvlpre.transforms.images import StandIn

_MOST_HELD = 8  # of the images that the code makes; earlier ones go back to Pillow's resize


def with_our_resize(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """During the call, the images that it is given and makes have a `resize` of their own."""
    given = [it for it in tree_leaves((args, options)) if StandIn.can_stand_for(type(it))]
    made, is_running = collections.deque[Image.Image](), True

    def follow(image: Image.Image) -> Image.Image:
        if is_running:
            internals.lend(image, resize, follow)
            made.append(image)
        if len(made) > _MOST_HELD:
            internals.take_back(made.popleft())
        return image

    def resize(image: Image.Image, /, *args: Any, **options: Any) -> Image.Image:
        with contextlib.suppress(Unsupported, LimitError):
            return resizing.resized(image, args, options)
        return Image.Image.resize(image, *args, **options)

    for image in given:
        internals.lend(image, resize, follow)
    try:
        return function(*args, **options)
    finally:
        is_running = False
        for image in (*given, *made):
            internals.take_back(image)
