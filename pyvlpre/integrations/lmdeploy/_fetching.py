"""A URL's content, still encoded. lmdeploy does the fetching, so its URL checks stay in force."""

from typing import Any

import pybase64
from lmdeploy.vl.media.connection import load_from_url
from lmdeploy.vl.media.image import ImageMediaIO
from lmdeploy.vl.media.video import VideoMediaIO
from PIL import Image

from pyvlpre.errors import MediaError
from pyvlpre.media.source import Source
from pyvlpre.serving.media import Content


class _Undecoded:
    def __init__(self, name: str) -> None:
        self._name = name

    def load_bytes(self, data: bytes) -> Content:
        return Source(self._name, data)

    def load_file(self, path: Any) -> Content:
        return Source(self._name, str(path))

    def load_base64(self, media_type: str, data: str) -> Content:
        if media_type.lower() == "video/jpeg":
            frames = enumerate(data.split(","), 1)
            return [Source(f"{self._name}, frame {n}", pybase64.b64decode(it)) for n, it in frames]
        return self.load_bytes(pybase64.b64decode(data))


# lmdeploy picks its time limit by the class.
class _Image(_Undecoded, ImageMediaIO):  # type: ignore[misc]
    pass


class _Video(_Undecoded, VideoMediaIO):  # type: ignore[misc]
    pass


def fetch(given: Any, is_video: bool, name: str, allowed_domains: Any) -> Content:
    if isinstance(given, Image.Image) and not is_video:
        return given
    if not isinstance(given, str):
        raise MediaError(f"{name}: expected a URL, not {type(given).__name__}")
    try:
        return load_from_url(given, (_Video if is_video else _Image)(name), allowed_domains)
    except (OSError, ValueError, NotImplementedError) as error:
        raise MediaError(f"{name}: {error}") from error
