"""What a message names as an image or a video. Unlike pyvlpre's own API, it may be a URL."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyvlpre.media.download import download, is_url

_DOWNLOADS = 8  # at once. They only wait, so they stay off the decoding threads


def fetched(values: Sequence[Any]) -> list[Any]:
    """Each in a form that pyvlpre opens."""
    urls = dict.fromkeys(filter(is_url, values))
    if len(urls) > 1:
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            urls = dict(zip(urls, pool.map(download, urls), strict=True))
    return [urls[it] or download(it) if is_url(it) else _local(it) for it in values]


def _local(value: Any) -> Any:
    """The original only drops "file://", so a relative path may follow it."""
    is_path = isinstance(value, str) and os.path.lexists(path := value.removeprefix("file://"))
    return path if is_path else value
