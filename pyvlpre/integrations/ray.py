"""A callable for Ray Data's `map_batches`."""

import functools
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyvlpre.datasets import storage
from pyvlpre.datasets.folder import convert, resuming
from pyvlpre.datasets.job import Job
from pyvlpre.datasets.kinds import FIRST_PAGE_NOTICES, kind_of
from pyvlpre.errors import MediaError
from pyvlpre.media.source import Source, path_source
from pyvlpre.media.urls import public_name
from pyvlpre.pipeline.outcomes import outcome
from pyvlpre.runtime import limits
from pyvlpre.runtime.threads import set_num_threads

__all__ = ["Preprocess"]


class Preprocess:
    """Preprocesses each row's image, video or document, from its "bytes" or else its "path".

    Pass an instance to `map_batches` for tasks, or the class with `fn_constructor_kwargs` for
    actors. Rows keep their columns, except "bytes", and gain "num_tokens" and "error", which is
    empty unless the input was bad. They also gain "batch", the bytes for `pyvlpre.load_batch`.

    Args:
        model: A preset, a folder or a hub id.
        output: Instead of "batch", writes each "path" to this folder as `pyvlpre run` does, and
            adds "output" and "status". Every worker must be able to reach both.
        options: Those of `Preprocessor.video` and `document`. Each file takes those of its kind.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        output: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        job = Job.checked(model, device, dtype, like, **options)
        self._folder = None if output is None else Path(output).absolute()
        self._job = resuming(job, self._folder) if self._folder else job
        self._limits = limits.current()

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        self._settle_in()
        if self._folder is None and "bytes" in batch:
            names = batch.get("path", [f"row {n}" for n in range(len(batch["bytes"]))])
            pairs = zip(names, batch["bytes"], strict=True)
            sources = (_source_in(data, str(name)) for name, data in pairs)
            rows = [self._in_memory(it) for it in sources]
        elif "path" not in batch:
            raise ValueError(f"the rows need a 'path' column; they have {', '.join(batch)}")
        elif self._folder is None:
            rows = [self._in_memory(path_source(os.fsdecode(it))) for it in batch["path"]]
        else:
            rows = [self._stored(os.fsdecode(it), self._folder) for it in batch["path"]]
        columns = {name: it for name, it in batch.items() if name != "bytes"}
        for name in rows[0] if rows else ():
            kind = np.int64 if name == "num_tokens" else object
            columns[name] = np.array([row[name] for row in rows], kind)
        return columns

    def _stored(self, path: str, folder: Path) -> dict[str, Any]:
        result, kind = convert(self._job, path, folder)
        if kind in FIRST_PAGE_NOTICES:
            warnings.warn(f"{path}: {FIRST_PAGE_NOTICES[kind]}", stacklevel=1)
        return result._asdict()

    def _in_memory(self, source: Source) -> dict[str, Any]:
        result = outcome(functools.partial(self._encoded, source), source.name)
        if isinstance(result, MediaError):
            return {"batch": b"", "num_tokens": 0, "error": str(result)}
        return result

    def _encoded(self, source: Source) -> dict[str, Any]:
        batch = self._job.batch(source, kind := kind_of(source))
        about = {"options": self._job.description(kind), "color": self._job.color}
        data = storage.to_bytes(batch, about)
        return {"batch": data, "num_tokens": batch.num_tokens, "error": ""}

    def _settle_in(self) -> None:
        """A worker uses the cores that Ray gave it, and the limits of whoever made this object."""
        import ray

        if ray.is_initialized() and ray.get_runtime_context().get_task_id():
            cores = ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
            set_num_threads(max(1, math.floor(cores)))
            limits.set_limits(**vars(self._limits))


def _source_in(value: Any, name: str) -> Source:
    """Hugging Face's Parquet files hold the bytes in a record, with their path."""
    if isinstance(value, Mapping):
        value, name = value.get("bytes"), value.get("path") or name
    return Source(public_name(name), bytes(value or b""))
