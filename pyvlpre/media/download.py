"""The one downloader. Only a drop-in whose original fetches URLs may call it."""

import contextlib
import http.client
import netrc
import os
import string
import time
import urllib.request
import zlib
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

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
        with _opened(url) as response:
            return Source(name, _body(response))
    except (ValueError, http.client.InvalidURL):  # which quote the part that they stumbled over
        cause = "the URL is malformed"
    except (OSError, zlib.error, http.client.HTTPException) as error:
        cause = without_secrets(error)
    raise UnreadableError(f"{name}: cannot download it: {cause}")


def _opened(url: str) -> Any:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    logins = urllib.request.HTTPPasswordMgrWithPriorAuth()
    if login := _login(parts):  # which goes to that host alone, also after a redirection
        logins.add_password(None, f"{parts.scheme}://{host}/", *login, is_authenticated=True)
    opener = urllib.request.build_opener(
        urllib.request.HTTPBasicAuthHandler(logins), urllib.request.HTTPCookieProcessor()
    )
    opener.addheaders = [("User-Agent", "pyvlpre")]  # many hosts refuse urllib's own name
    address = quote(parts._replace(netloc=host).geturl(), string.punctuation)
    return opener.open(address, timeout=_SECONDS)


def _login(parts: SplitResult) -> tuple[str, str] | None:
    if parts.username is not None:
        return unquote(parts.username), unquote(parts.password or "")
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(parts.hostname or ""):
            return entry[0], entry[2] or ""
    return None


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
    if response.headers.get("Content-Encoding") in ("gzip", "deflate"):
        return zlib.decompress(b"".join(blocks), zlib.MAX_WBITS + 32)  # with either header
    return b"".join(blocks)
