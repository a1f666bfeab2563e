"""The one downloader. Only a drop-in whose original fetches URLs may call it."""

import base64
import gzip
import http.client
import string
import time
import urllib.request
import zlib
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

from pyvlpre.errors import UnreadableError
from pyvlpre.media.source import Source
from pyvlpre.media.urls import public_name, without_secrets
from pyvlpre.runtime import cancellation

# A server is given up if it takes longer than these seconds for the next so many bytes.
_SECONDS, _BYTES = 60.0, 1 << 16


def is_url(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://"))


def download(url: str) -> Source:
    name = public_name(url)
    try:
        opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        with opener.open(_request(url), timeout=_SECONDS) as response:
            return Source(name, _body(response))
    except (ValueError, http.client.InvalidURL):  # which quote the part that they stumbled over
        cause = "the URL is malformed"
    except (OSError, EOFError, zlib.error, http.client.HTTPException) as error:
        cause = without_secrets(error)
    raise UnreadableError(f"{name}: cannot download it: {cause}")


def _request(url: str) -> urllib.request.Request:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    address = quote(parts._replace(netloc=host).geturl(), string.punctuation)
    # Many hosts refuse urllib's own name.
    request = urllib.request.Request(address, headers={"User-Agent": "pyvlpre"})
    if login:
        digits = base64.b64encode(unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {digits}")
    return request


def _body(response: http.client.HTTPResponse) -> bytes:
    blocks, owed, deadline = [], _BYTES, time.monotonic() + _SECONDS
    while block := response.read1(1 << 20):
        cancellation.check()
        blocks.append(block)
        if (owed := owed - len(block)) <= 0:
            owed, deadline = _BYTES, time.monotonic() + _SECONDS
        elif time.monotonic() > deadline:
            raise TimeoutError("timed out")
    if response.length:
        raise ConnectionError(f"the last {response.length:,} bytes did not come")
    is_packed = response.headers.get("Content-Encoding") == "gzip"
    return gzip.decompress(b"".join(blocks)) if is_packed else b"".join(blocks)
