"""A folder of results: one file for each input, made again only when something has changed."""

import contextlib
import fcntl
import functools
import hashlib
import itertools
import os
import re
import shutil
import stat
import uuid
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from pyvlpre.datasets import remote, storage
from pyvlpre.datasets.inputs import absolute
from pyvlpre.datasets.job import Job
from pyvlpre.datasets.kinds import kind_of
from pyvlpre.errors import MediaError
from pyvlpre.media.source import path_source
from pyvlpre.pipeline.outcomes import outcome

_PARTIAL = ".pyvlpre-partial"


class Record(NamedTuple):
    status: str  # "written", "unchanged" or "failed"
    output: str = ""  # the file's name in the folder
    num_tokens: int = 0
    error: str = ""


Records = Generator[tuple[str, Record, str], None, None]  # with each input's path and kind


def output_name(path: str) -> str:
    """It depends on nothing but the input's absolute path, so it is the same in every run."""
    readable = re.sub(r"[^\w.-]+", "_", Path(path).name).lstrip(".-")[:48]
    return f"{readable}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}.safetensors"


def resuming(job: Job, folder: Path) -> Job:
    """For new inputs: with the arithmetic of the latest result, of this model if there is one."""
    written = {}
    for path in folder.glob("*.safetensors"):
        with contextlib.suppress(OSError):
            written[path] = path.stat().st_mtime_ns
    records = map(storage.read_record, sorted(written, key=written.__getitem__, reverse=True))
    descriptions = (it.get("options") or {} for it in records if it)
    latest = next(descriptions, {})
    of_the_model = (
        it for it in itertools.chain([latest], descriptions) if it.get("model") == job.model_name
    )
    return job.keeping(next(of_the_model, latest))


def convert(job: Job, path: str, folder: Path, fetches: bool = False) -> tuple[Record, str]:
    """Bad input is a result. An error in writing is raised, since it will hit every input.
    Also gives the file's kind, which is empty after a failure; or see FIRST_PAGE_NOTICES."""
    is_remote = fetches and remote.is_url(path)
    path = path if is_remote else absolute(path)
    try:
        work = functools.partial(_convert, job, path, folder, is_remote)
        done = outcome(work, path_source(path).name)
    except MemoryError:
        done = path_source(path).error("out of memory")
    return (Record("failed", error=str(done)), "") if isinstance(done, MediaError) else done


def _convert(job: Job, path: str, folder: Path, is_remote: bool) -> tuple[Record, str]:
    # The state comes before any reading, so that a change meanwhile is seen next time.
    state = remote.state_of(path) if is_remote else _state(path)
    target = folder / output_name(str(state["path"]))
    stored = storage.read_record(target) or {}
    job = job.keeping(earlier := stored.get("options"))
    is_current = is_remote and stored.get("source") == state and stored.get("color") == job.color
    if is_current and (kind := stored.get("kind")) and job.would_make(earlier, kind):
        return Record("unchanged", target.name, stored["num_tokens"]), kind  # without opening it
    kind = kind_of(source := remote.source_of(path) if is_remote else path_source(path))
    may_grow = kind == "tiff" and "pages" not in job.options
    had_one_page = may_grow and isinstance(earlier, dict) and "pages" not in earlier
    made_as = "image" if had_one_page else kind
    is_same = stored.get("source") == state and job.would_make(earlier, made_as)
    if is_same and job.would_show(source, made_as, stored.get("color")):
        result = Record("unchanged", target.name, stored["num_tokens"])
        return result, "kept" if had_one_page else kind
    batch = job.batch(source, kind)
    about = {"source": state, "options": job.description(kind), "color": job.color, "kind": kind}
    storage.write(batch, about, target, temporary_in(folder))
    return Record("written", target.name, batch.num_tokens), "replaced" if had_one_page else kind


def temporary_in(folder: Path) -> Path:
    """A new name for a file that is still being written."""
    (folder / _PARTIAL).mkdir(parents=True, exist_ok=True)
    return folder / _PARTIAL / uuid.uuid4().hex


def _state(path: str) -> dict[str, object]:
    with path_source(path).reporting():
        status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode):
            os.scandir(path).close()  # for the reason why it could not be searched
    return {"path": path, "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


@contextlib.contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Keeps other runs out, and clears away what killed writers have left."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"{folder}: another run is writing to this folder") from None
        except OSError:  # some network file systems have no locks
            pass
        shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
        try:
            yield
        finally:
            shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
    finally:
        os.close(descriptor)
