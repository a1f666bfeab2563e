"""Files, folders and list files, as one list of paths."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pyvlpre.datasets import remote
from pyvlpre.datasets.kinds import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from pyvlpre.media.document import pdf
from pyvlpre.media.source import advice_for, local_path, path_source
from pyvlpre.media.urls import public_name

_LIST_SUFFIXES = (".txt", ".lst", ".list")
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".pdf"}
NOTHING_FOUND = "the inputs hold no images or videos, and no documents"


def absolute(path: str) -> str:
    """Links keep their own names, except before a "..", which leaves the folder they lead to."""
    if advice_for(path) and not os.path.lexists(path):  # a URL, say, which the error will quote
        return public_name(path)
    whole = Path(path).absolute()
    above = next((it for it in (whole, *whole.parents) if it.name == ".."), None)
    return str(Path(os.path.realpath(above), whole.relative_to(above)) if above else whole)


def gather(inputs: Iterable[str], warn: Callable[[str], None] = warnings.warn) -> list[str]:
    """Absolute paths and URLs, each once."""
    found = (it if remote.is_url(it) else absolute(it) for it in expand(inputs, warn))
    return list({remote.key_of(it): it for it in found}.values())


def expand(inputs: Iterable[str], warn: Callable[[str], None]) -> list[str]:
    """The files, as they were named. "-" is a list on standard input."""
    found: list[str] = []
    passed_over: list[str] = []  # a folder of photos must not fail for the manual that lies in it
    reads_pdf = pdf.is_available()
    for name in inputs:
        if name == "-":
            entries = _listed(sys.stdin.buffer.read(), Path(), "standard input")
        elif name.lower().endswith(_LIST_SUFFIXES) and Path(name).is_file():
            entries = _listed(Path(name).read_bytes(), Path(name).parent, name)
        else:
            entries = iter([local_path(name)])
        for entry in entries:
            if (within := _within(entry)) is None:
                found.append(entry)
                continue
            for path in within:
                is_readable = reads_pdf or not path.lower().endswith(".pdf")
                (found if is_readable else passed_over).append(path)
    if passed_over:
        others = f" and {len(passed_over) - 1:,} more" * (len(passed_over) > 1)
        warn(f"passed over {path_source(passed_over[0]).name}{others}; {pdf.NEEDS_EXTRA}")
    return found


def _within(entry: str) -> Iterable[str] | None:
    """None unless it is a folder. A remote name with a medium's suffix is taken for a file."""
    if not remote.is_url(entry):
        return _walk(entry) if os.path.isdir(entry) else None  # noqa: PTH112
    files = None if _is_medium(entry.rpartition("/")[2]) else remote.files_under(entry)
    return files and [it for it in files if _is_medium(it.rpartition("/")[2])]


def _is_medium(name: str) -> bool:
    return not name.startswith(".") and Path(name).suffix.lower() in _MEDIA_SUFFIXES


def _walk(folder: str) -> Iterator[str]:
    """Media by suffix, at any depth. Hidden files and linked folders are passed over. A folder
    that cannot be listed is itself an input, so that it is reported with the other failures."""
    errors: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=errors.append):
        folders[:] = sorted(it for it in folders if not it.startswith("."))
        for name in sorted(files):
            if _is_medium(name):
                yield str(Path(parent, name))
    yield from (it.filename for it in errors)


def _listed(data: bytes, base: Path, name: str) -> Iterator[str]:
    """A path on each line, from the list's own folder or else from the current one. A line that
    names no file as it stands may be blank, a # comment, padded or quoted."""
    encoding = json.detect_encoding(data)  # in UTF-8, other bytes name a file as they are
    text = data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "replace")
    if "\0" in text:
        raise ValueError(f"{name}: not a text file with a path on each line")
    for line in text.replace("\r", "\n").split("\n"):
        bare = line.strip()
        if len(bare) > 1 and bare[0] == bare[-1] and bare[0] in "\"'":
            bare = bare[1:-1]
        if not bare:
            continue
        meant = os.path.expanduser(local_path(bare))  # noqa: PTH111
        forms = (line, meant, meant.replace("\\", "/"))  # the last as on Windows
        tries = [str(at / it) for it in forms for at in (base, Path())]
        if existing := next(filter(os.path.exists, tries), None):
            yield existing
        elif not bare.startswith("#"):
            yield meant if advice_for(meant) else tries[2]
