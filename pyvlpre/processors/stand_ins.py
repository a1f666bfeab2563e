"""Media that pyvlpre has opened itself, in forms that a processor accepts."""

from collections.abc import Callable
from typing import Any

from PIL import Image

from pyvlpre.functions import read_image
from pyvlpre.media.image.internals import Deferred
from pyvlpre.media.image.pictures import Picture


class Opened(Deferred):
    def __init__(self, picture: Picture) -> None:
        super().__init__(picture.size, lambda: Image.fromarray(read_image(picture).numpy()))  # type: ignore[arg-type]
        self.picture = picture


class Sampled(str):
    """It passes for a path. `choose` is given the processor's own rule and the metadata."""

    index_: Any
    choose: Callable[..., Any]

    @staticmethod
    def of(index: Any, choose: Callable[..., Any]) -> "Sampled":
        self = Sampled("video")
        self.index_, self.choose = index, choose
        return self
