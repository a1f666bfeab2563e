"""Media that pyvlpre has opened itself, in forms that a processor accepts."""

from typing import Any, TypeGuard

import numpy as np
from PIL import Image

from pyvlpre.functions import read_image
from pyvlpre.media.decoders import Media
from pyvlpre.media.image.internals import Deferred
from pyvlpre.media.image.pictures import AS_STORED, Picture, open_image
from pyvlpre.plan import Size


class Opened(Deferred):
    def __init__(self, picture: Picture) -> None:
        super().__init__(picture.size, lambda: Image.fromarray(read_image(picture).numpy()))  # type: ignore[arg-type]
        self.picture = picture


def is_unread(image: Image.Image) -> TypeGuard[Opened]:
    """A stand-in whose pixels have been read may also have been drawn on."""
    return isinstance(image, Opened) and image.is_unread


def plain_picture(image: Image.Image, label: str = "the image") -> Picture:
    return image.picture if is_unread(image) else open_image(image, style=AS_STORED, label=label)


class Sampled(str):
    """The frames that have been taken from a video. It passes for a path, which is that of their
    sound if a processor is to load it."""

    frames: Media
    metadata: Any

    def __deepcopy__(self, _: Any) -> "Sampled":
        return self

    @staticmethod
    def of(frames: Media, metadata: Any, path: str = "video") -> "Sampled":
        self = Sampled(path)
        self.frames, self.metadata = frames, metadata
        return self


def black(size: Size) -> Picture:
    """For counting. It takes no memory."""
    return open_image(np.broadcast_to(np.zeros(3, np.uint8), (*size[::-1], 3)), "HWC")


def metadata_of(count: int, rate: float, size: Size | None = None) -> Any:
    """Of a video of that many frames. With their size, they count as the sampled ones."""
    from transformers.video_utils import VideoMetadata

    width, height = size or (None, None)
    indices = list(range(count)) if size else None
    return VideoMetadata(count, rate, width, height, count / rate, frames_indices=indices)
