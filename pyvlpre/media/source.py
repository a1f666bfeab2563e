"""Paths, bytes, file objects and data URIs, as one thing that can be opened many times."""

import base64
import binascii
import contextlib
import errno
import inspect
import io
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, BinaryIO
from urllib.parse import unquote_to_bytes

from pyvlpre.errors import (
    MediaError,
    MissingFileError,
    SourceTypeError,
    UnknownImageError,
    UnreadableError,
)
from pyvlpre.media.in_place import SharedFile, shared
from pyvlpre.media.urls import public_name, without_secrets
from pyvlpre.runtime import cancellation

SourceLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Mapping[str, Any]

# What a string may be that names no file here, and what to do about it.
_NOT_PATHS = {
    r"[a-zA-Z][\w+.-]+://.*": "URLs are not fetched, so download it and pass the bytes",
    r"([a-zA-Z]:[\\/]|\\\\).*": "this is a path on Windows; give the file's path on this system",
    r"(/9j/|iVBORw0K|R0lGOD|UklGR|AAAA|GkXf|Qk|SUkq|TU0A)[\w+/=\s-]{32,}": (
        "if this is base64, put 'data:;base64,' in front of it"
    ),
}


def advice_for(text: str) -> str | None:
    """For a text that looks like something else than a path on this system."""
    return next((it for form, it in _NOT_PATHS.items() if re.fullmatch(form, text, re.S)), None)


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    content: str | bytes | SharedFile = field(repr=False)  # a path, or else the encoded bytes

    @property
    def shared(self) -> SharedFile | None:
        return self.content if isinstance(self.content, SharedFile) else None

    @property
    def stored(self) -> str | bytes:
        """Its path, or else all its bytes."""
        if not isinstance(self.content, SharedFile):
            return self.content
        with self.open() as file:
            return file.read()

    def check(self) -> None:
        """See Note [Failed reads]."""
        if isinstance(self.content, SharedFile):
            self.content.check()

    def error(self, cause: object) -> MediaError:
        return MediaError(f"{self.name}: {cause}")

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns the errors of looking for the file into ones that name it."""
        try:
            yield
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) not in (errno.ENOENT, errno.ENAMETOOLONG):
                cause = getattr(error, "strerror", None) or error
                raise UnreadableError(f"{self.name}: {cause}") from error
            advice = advice_for(str(self.content))
            hint = f"; {advice}" if advice else ""
            raise MissingFileError(f"{self.name}: no such file{hint}") from None

    def open(self) -> BinaryIO:
        cancellation.check()
        if isinstance(self.content, SharedFile):
            return self.content.open()
        if isinstance(self.content, bytes):
            if not self.content:
                raise UnknownImageError(f"{self.name}: there is no data")
            return io.BytesIO(self.content)
        with self.reporting():
            status = os.stat(self.content)  # noqa: PTH116 - Path("") would mean the current folder
            if stat.S_ISREG(status.st_mode) and status.st_size:
                return open(self.content, "rb")  # noqa: PTH123
        if stat.S_ISREG(status.st_mode):
            raise UnknownImageError(f"{self.name}: the file is empty")
        if stat.S_ISDIR(status.st_mode):
            raise UnreadableError(f"{self.name}: this is a folder, not a file")
        raise self.error("this is not a regular file; read it and pass the bytes")


def is_source(value: Any) -> bool:
    encoded = (Source, str, os.PathLike, bytes, bytearray, memoryview)
    is_record = isinstance(value, Mapping) and ("bytes" in value or "path" in value)
    return is_record or isinstance(value, encoded) or hasattr(value, "read")


def as_source(value: Any, label: str, in_place: bool = False) -> Source:
    """`label` names the source in messages when it has no name of its own. With `in_place`, a
    large, seekable file is not read now, and must stay open."""
    if isinstance(value, Source):
        return value
    if isinstance(value, str) and value[:5].lower() == "data:" and "," in value:
        return _from_data_uri(value, f"{label} (data URI)")
    if isinstance(value, Mapping):
        return _from_record(value, label)
    if isinstance(value, str | os.PathLike):
        return path_source(local_path(value) if isinstance(value, str) else os.fsdecode(value))
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        return Source(f"{label} ({len(data)} bytes)", data)
    if hasattr(value, "read"):
        return file_source(value, name_of(value, label), in_place)
    raise SourceTypeError(
        f"{label} must be a path, bytes, a binary file or a data URI, not {type(value).__name__}"
    )


def file_source(file: Any, name: str, in_place: bool) -> Source:
    return Source(name, (in_place and shared(file, name)) or _content_of(file, name))


def path_source(path: str) -> Source:
    shown = public_name(path)
    shown = shown if len(shown) <= 500 else f"{shown[:60]}..."
    return Source(shown if shown.isprintable() and shown else repr(shown), path)


def local_path(text: str) -> str:
    """The path in a file:// URI of this machine. Any other text stays as it is."""
    found = re.fullmatch(r"file:(?://(?:localhost)?|(?!//))(/.*)", text, re.I | re.S)
    if not found:
        return str(text)
    # Many programs put "file://" in front of a path without escaping it.
    return found[1] if os.path.lexists(found[1]) else os.fsdecode(unquote_to_bytes(found[1]))


def _from_record(record: Mapping[str, Any], label: str) -> Source:
    """As Hugging Face's datasets store a file. With the bytes, the path is only a name."""
    data, path = record.get("bytes"), record.get("path")
    if isinstance(data, bytes | bytearray | memoryview):
        return as_source(data, public_name(str(path or label)))
    if data is None and isinstance(path, str | os.PathLike):
        return as_source(path, label)
    raise SourceTypeError(f"{label}: a dictionary must have a file's 'bytes' or its 'path'")


def _from_data_uri(uri: str, name: str) -> Source:
    header, _, payload = uri.partition(",")
    data = unquote_to_bytes(payload)
    if re.search(r";\s*base64\s*(;|$)", header, re.I):
        # It may have the alphabet for URLs, wrapped lines, or no padding.
        digits = data.translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n\f")
        digits = re.sub(rb"=[^A-Za-z0-9+/]*$", b"", digits)
        try:
            data = base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except binascii.Error as error:
            raise MediaError(f"{name}: bad base64: {error}") from None
    return Source(name, data)


def name_of(file: Any, label: str) -> str:
    with contextlib.suppress(Exception):  # a stream, such as a member of a tar, may raise anything
        if isinstance(name := getattr(file, "name", None) or file.full_name, str):  # or fsspec's
            return public_name(name)
    return f"{label} (file object)"


def _content_of(file: Any, name: str) -> bytes:
    """The whole, as Pillow reads it. A seekable file keeps its position."""
    position = None
    with contextlib.suppress(Exception):
        if not hasattr(file, "seekable") or file.seekable():
            before = file.tell() if hasattr(file, "tell") else file.seek(0, os.SEEK_CUR)
            _go_to(file, 0)
            position = before
    try:
        data = "" if isinstance(file, io.TextIOBase) else _rest_of(file)
        if position is not None:
            _go_to(file, position)
    except Exception as error:
        raise UnreadableError(f"{name}: {without_secrets(error)}") from None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise SourceTypeError(f"{name}: the file must be opened in binary mode")
    is_of_fsspec = hasattr(file, "full_name") and isinstance(getattr(file, "size", None), int)
    if is_of_fsspec and position is not None and len(data) < file.size:
        raise UnreadableError(f"{name}: only {len(data):,} of its {file.size:,} bytes came")
    return bytes(data)


def _go_to(file: Any, position: int) -> None:
    file.seek(position, os.SEEK_SET) if _needs(file.seek, 2) else file.seek(position)


def _rest_of(file: Any) -> Any:
    if not _needs(file.read, 1):
        return file.read()
    shutil.copyfileobj(file, whole := io.BytesIO(), 1 << 20)
    return whole.getvalue()


def _needs(method: Any, count: int) -> bool:
    """Whether it has so many parameters without a default, as a hand-written class's may."""
    try:
        inspect.signature(method).bind(*range(count - 1))
    except TypeError:
        return True
    except ValueError:  # it is built in, and has no signature
        pass
    return False
