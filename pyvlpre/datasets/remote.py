"""The commands' inputs that lie on a server. Nothing else in pyvlpre fetches a string this way."""

import contextlib
import hashlib
import re
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from pyvlpre.errors import MediaError, MissingFileError, UnreadableError
from pyvlpre.media.source import Source, file_source
from pyvlpre.media.urls import public_name, without_secrets

_URL = re.compile(r"(s3|gs|https?)://", re.IGNORECASE)
# The parts of a query that only let its holder in, as the large stores and CDNs name them.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|(aws)?accesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|s(ig|e|p|pr|r|t|v)",
    re.IGNORECASE,
)
_VERSIONS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "mtime", "created")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def key_of(path: str) -> str:
    """What results know an input by. A URL's has no secrets, and outlives its signature. The rest
    of its query may choose the file, so a digest stands for that."""
    if not is_url(path):
        return path
    if not _is_of_the_web(path):  # there a question mark is part of a name
        return re.sub(r"(?<=://)[^/]*@", "", path, count=1)
    query = parse_qsl(path.partition("#")[0].partition("?")[2], keep_blank_values=True)
    if chosen := [it for it in query if not _SIGNING.fullmatch(it[0])]:
        return f"{public_name(path)}#{hashlib.sha256(ascii(chosen).encode()).hexdigest()[:16]}"
    return public_name(path)


def _is_of_the_web(url: str) -> bool:
    return url[:4].lower() == "http"


@contextlib.contextmanager
def _store_of(url: str) -> Iterator[Any]:
    """fsspec's file system. Whatever goes wrong with it is an error of that input."""
    name = public_name(url)
    # A signature covers a query as it is written, so that must not be escaped anew.
    settings = {"encoded": bool(re.fullmatch(r"[!-~]*", url)), "client_kwargs": {"trust_env": True}}
    try:
        import fsspec

        scheme = url.partition(":")[0].lower()
        yield fsspec.filesystem(scheme, **settings if _is_of_the_web(url) else {})
    except MediaError:
        raise
    except ImportError as error:
        raise UnreadableError(f"{name}: install pyvlpre's remote extra ({error})") from None
    except Exception as error:
        reason = error.__cause__ or error
        if isinstance(reason, FileNotFoundError) or getattr(reason, "status", None) == 404:
            raise MissingFileError(f"{name}: no such file") from None
        cause = without_secrets((str(reason) or repr(reason)).replace(url, name))
        raise UnreadableError(f"{name}: cannot fetch it: {cause}") from None


def source_of(url: str) -> Source:
    """A large file is read only where it is needed."""
    with _store_of(url) as store:
        return file_source(store.open(url, "rb"), public_name(url), in_place=True)


def state_of(url: str) -> dict[str, object]:
    """It changes when the file does. If the server cannot tell that, it changes every time."""
    with _store_of(url) as store:
        info = store.info(url)
    version = next((info[it] for it in _VERSIONS if info.get(it)), None) or uuid.uuid4()
    return {"path": key_of(url), "bytes": info.get("size"), "version": str(version)}


def files_under(url: str) -> list[str] | None:
    """At any depth, if it is a bucket or a prefix. Reading it will report any error."""
    with contextlib.suppress(MediaError):
        if not _is_of_the_web(url):
            with _store_of(url) as store:
                if store.isdir(url):
                    scheme = url.partition(":")[0]
                    return [f"{scheme}://{it.lstrip('/')}" for it in sorted(store.find(url))]
    return None
