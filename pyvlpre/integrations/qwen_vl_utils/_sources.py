"""What a message names as an image or a video. Unlike pyvlpre's own API, it may be a URL."""

import base64
import http.client
import os
import string
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

from pyvlpre.errors import UnreadableError
from pyvlpre.media.source import Source

_DOWNLOADS = 8  # at once. They only wait, so they stay off the decoding threads
_SILENCE = 60  # in seconds, after which a server is given up


def fetched(values: Sequence[Any]) -> list[Any]:
    """Each in a form that pyvlpre opens."""
    urls = dict.fromkeys(filter(_is_url, values))
    if len(urls) > 1:
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            urls = dict(zip(urls, pool.map(_download, urls), strict=True))
    return [urls[it] or _download(it) if _is_url(it) else _local(it) for it in values]


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


def _local(value: Any) -> Any:
    """The original only drops "file://", so a relative path may follow it."""
    is_path = isinstance(value, str) and os.path.lexists(path := value.removeprefix("file://"))
    return path if is_path else value


def _download(url: str) -> Source:
    name = url
    try:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        name = parts._replace(netloc=host).geturl()  # a password must not reach a message
        # Many hosts refuse urllib's own name.
        request = urllib.request.Request(
            quote(name, string.punctuation), headers={"User-Agent": "pyvlpre"}
        )
        if login:
            digits = base64.b64encode(unquote_to_bytes(login)).decode()
            request.add_unredirected_header("Authorization", f"Basic {digits}")
        with urllib.request.build_opener().open(request, timeout=_SILENCE) as response:
            return Source(name, response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UnreadableError(f"{name}: cannot download it: {error}") from error
