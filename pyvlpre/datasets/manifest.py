"""The record of a folder's results: a line for each input that any run has been given."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pyvlpre.datasets.folder import Record, temporary_in
from pyvlpre.errors import writing

NAME = "manifest.jsonl"

_START = b'{"source": "", "status": '
Lines = dict[str, dict[str, Any]]  # by source


def _is_ours(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and entry.keys() >= {"source", *Record._fields}
        and entry["status"] in ("written", "unchanged", "failed")
        and isinstance(entry["source"], str)
    )


def _is_torn(line: bytes) -> bool:
    """The start of a last line of ours, as a full disk or a power cut leaves it; or a blank one."""
    line = line.rstrip(b"\0")
    form = re.sub(rb'^\{"source": "([^"\\]|\\.?)*', b'{"source": "', line)
    return not line.strip() or (_START.startswith(form[: len(_START)]) and line[-1:] != b"\n")


def _put(lines: Lines, entry: dict[str, Any]) -> None:
    lines.pop(entry["source"], None)  # so that the latest run's lines come last, in its order
    lines[entry["source"]] = entry


def _read(path: Path) -> tuple[Lines, int]:
    """Also returns where the last whole line ends."""
    lines: Lines = {}
    end = 0
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            try:
                entry = json.loads(line)
            except ValueError:
                if _is_torn(line):
                    continue
                entry = None
            if not _is_ours(entry):
                raise FileExistsError(
                    f"{path} was not written by pyvlpre, and is left as it is; "
                    "move it, or choose another output folder"
                )
            _put(lines, entry)
            end = file.tell()
    return lines, end


def _encoded(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"


@contextlib.contextmanager
def recording(folder: Path) -> Iterator[Callable[[str, Record], None]]:
    """Lines are appended as results come, so a run that is killed loses none. At the end, those
    that a later line has replaced are dropped."""
    path = folder / NAME
    lines, end = _read(path)

    def record(source: str, result: Record) -> None:
        entry, last = {"source": source, **result._asdict()}, lines.get(source, {})
        earlier = last if last.get("output") else last.get("earlier")
        if result.error and earlier and (folder / earlier["output"]).exists():
            entry["earlier"] = {key: earlier[key] for key in ("output", "num_tokens")}
        _put(lines, entry)
        with writing(path), path.open("ab") as file:
            file.write(_encoded(entry))

    with writing(path), path.open("a+b") as file:
        file.truncate(end)
        file.seek(max(0, end - 1))
        if file.read() not in (b"", b"\n"):  # as an editor may leave it
            file.write(b"\n")
    try:
        yield record
    finally:
        with contextlib.suppress(OSError):  # it is right as it stands, only longer
            with (temporary := temporary_in(folder)).open("wb") as rewritten:
                rewritten.writelines(map(_encoded, lines.values()))
                rewritten.flush()
                os.fsync(rewritten)
            shutil.copymode(path, temporary)
            temporary.replace(path)
