"""A URL's content, still encoded. lmdeploy does the fetching, so its URL checks stay in force."""

from pathlib import Path
from typing import Any

import pybase64
from lmdeploy.vl.media.connection import load_from_url
from lmdeploy.vl.media.image import ImageMediaIO
from lmdeploy.vl.media.video import VideoMediaIO

from pyvlpre.errors import MediaError
from pyvlpre.integrations.lmdeploy._messages import Wanted
from pyvlpre.media.source import Source
from pyvlpre.media.urls import without_secrets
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


def fetch(wanted: Wanted, allowed_domains: Any) -> Content:
    name, given = wanted.name, wanted.given
    if not isinstance(given, str):
        raise MediaError(f"{name}: expected a URL, not {type(given).__name__}")
    try:
        return load_from_url(given, (_Video if wanted.is_video else _Image)(name), allowed_domains)
    except (OSError, ValueError, NotImplementedError) as error:
        raise MediaError(f"{name}: {without_secrets(error)}") from None


def decoded_by_stock(content: Any, wanted: Wanted) -> dict[str, Any]:
    """The part of a message that lmdeploy would have made, without fetching it again."""

    def load(io: Any) -> Any:
        if isinstance(content, list):
            return io.load_base64("video/jpeg", wanted.given.partition(",")[2])
        stored = content.stored
        return io.load_bytes(stored) if isinstance(stored, bytes) else io.load_file(Path(stored))

    if wanted.is_video:
        counts = {it: wanted.options[it] for it in ("num_frames", "fps") if it in wanted.options}
        frames, metadata = load(VideoMediaIO(ImageMediaIO(), **counts))
        return {"type": "video", "data": frames, "video_metadata": metadata}
    image = load(ImageMediaIO(**wanted.loading)) if isinstance(content, Source) else content
    return {"type": "image", **wanted.options, "data": image}
