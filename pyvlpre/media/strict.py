"""Reports damage that Pillow hides once any library has set its global `LOAD_TRUNCATED_IMAGES`.

The switch cannot be turned off for a moment, since other threads rely on it. Instead, each decoder
of the image is wrapped, to see how it ended.
"""

from typing import Any

from PIL import Image, ImageFile

_NAME = "pyvlpre_watched"


class _WatchedDecoder:
    def __init__(self, mode: str, name: str, args: Any, watched: list[Any], *config: Any) -> None:
        self._decoder: Any = Image._getdecoder(mode, name, args, config)
        self.has_succeeded = False
        watched.append(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    def decode(self, data: bytes) -> tuple[int, int]:
        used, error = self._decoder.decode(data)
        self.has_succeeded = error >= 0 and (used < 0 or self._decoder.pulls_fd)
        return used, error


def load(image: Any) -> None:
    # libtiff reads the tile itself, and its errors are never hidden.
    if not ImageFile.LOAD_TRUNCATED_IMAGES or getattr(image, "use_load_libtiff", False):
        image.load()
        return
    watched: list[_WatchedDecoder] = []
    Image.DECODERS[_NAME] = _WatchedDecoder  # type: ignore[assignment]
    image.tile = [
        ImageFile._Tile(_NAME, box, offset, (name, args, watched))
        for name, box, offset, args in image.tile
    ]
    image._ended = True  # or the JPEG plugin would make up the missing end
    image.load()
    if not all(it.has_succeeded for it in watched):
        raise OSError("image file is truncated or damaged")
