"""Paths, bytes, file objects and data URIs, as one thing that can be opened many times."""

import base64
import binascii
import contextlib
import io
import os
import re
import stat
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, BinaryIO

from pyvlpre.errors import MediaError, MissingFileError

SourceLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    content: str | bytes = field(repr=False)  # a path, or the encoded bytes

    def error(self, cause: object) -> MediaError:
        return MediaError(f"{self.name}: {cause}")

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the errors of looking for the file into ones that name it."""
        try:
            yield
        except FileNotFoundError:
            is_url = re.match(r"[a-zA-Z][\w+.-]*://", str(self.content))
            hint = "; URLs are not fetched, so download it and pass the bytes" if is_url else ""
            raise MissingFileError(f"{self.name}: no such file{hint}") from None
        except (OSError, ValueError) as error:
            raise self.error(getattr(error, "strerror", None) or error) from error

    def open(self) -> BinaryIO:
        if isinstance(self.content, bytes):
            if not self.content:
                raise self.error("there is no data")
            return io.BytesIO(self.content)
        with self.reporting():
            status = os.stat(self.content)  # noqa: PTH116 - Path("") would mean the current folder
            if stat.S_ISREG(status.st_mode) and status.st_size:
                return open(self.content, "rb")  # noqa: PTH123
        if stat.S_ISREG(status.st_mode):
            raise self.error("the file is empty")
        if stat.S_ISDIR(status.st_mode):
            raise self.error("this is a folder, not a file")
        raise self.error("this is not a regular file; read it and pass the bytes")


def is_source(value: Any) -> bool:
    encoded = (Source, str, os.PathLike, bytes, bytearray, memoryview)
    return isinstance(value, encoded) or hasattr(value, "read")


def as_source(value: Any, label: str) -> Source:
    """`label` names the source in messages when it has no name of its own."""
    if isinstance(value, Source):
        return value
    if isinstance(value, str) and value[:5].lower() == "data:" and "," in value:
        return _from_data_uri(value, f"{label} (data URI)")
    if isinstance(value, str | os.PathLike):
        path = os.fsdecode(value)
        shown = path if len(path) <= 500 else f"{path[:60]}..."
        return Source(shown if shown.isprintable() and shown else repr(shown), path)
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        return Source(f"{label} ({len(data)} bytes)", data)
    if hasattr(value, "read"):
        return _from_file(value, label)
    raise TypeError(
        f"{label} must be a path, bytes, a binary file or a data URI, not {type(value).__name__}"
    )


def _from_data_uri(uri: str, name: str) -> Source:
    header, _, payload = uri.partition(",")
    data = urllib.parse.unquote_to_bytes(payload)
    if header.lower().endswith(";base64"):
        try:
            data = base64.b64decode(data + b"==")  # the padding is often left off
        except binascii.Error as error:
            raise MediaError(f"{name}: bad base64: {error}") from None
    return Source(name, data)


def _from_file(file: Any, label: str) -> Source:
    """The whole content, as Pillow reads it. A seekable file keeps its position."""
    name = getattr(file, "name", None)
    name = name if isinstance(name, str) else f"{label} (file object)"
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{name}: the file must be opened in binary mode")
    try:
        if not (hasattr(file, "seekable") and file.seekable()):
            return Source(name, bytes(file.read()))
        position = file.tell()
        file.seek(0)
        data = bytes(file.read())
        file.seek(position)
    except (OSError, ValueError) as error:
        raise MediaError(f"{name}: {error}") from error
    return Source(name, data)
