"""A batch as a safetensors file. docs/command-line.md gives the format."""

import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from pyvlpre.batch import Batch
from pyvlpre.errors import writing
from pyvlpre.plan.geometry import Geometry

FORMAT_VERSION = 1

# The library writes several keys in a random order, and equal results must have equal bytes.
_KEY = "pyvlpre"
_FIELDS = "num_tiles num_tokens num_bytes frame_indices timestamps tokens_per_item backend decoder"


def _parts(batch: Batch, about: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    tensors, inputs = {}, {}
    for name, value in batch.model_inputs.items():
        stored = "pixel_values" if value is batch.pixel_values else name
        tensors[stored] = torch.as_tensor(value).cpu().contiguous()
        inputs[name] = {"tensor": stored, "is_list": isinstance(value, list)}
    counts = {name: getattr(batch, name) for name in _FIELDS.split()}
    record = {"format_version": FORMAT_VERSION, **about, **counts}
    record |= {"model_inputs": inputs, "rows": list(batch._rows), "unit": batch._unit}
    record["geometry"] = batch.geometry and _in_runs(batch.geometry)
    return tensors, {_KEY: json.dumps(record, default=lambda number: number.item())}


def _in_runs(geometry: list[Geometry]) -> list[dict[str, Any]]:
    """A video's frames are all alike."""
    return [{**vars(it), "count": len(list(run))} for it, run in itertools.groupby(geometry)]


def _from_runs(runs: list[dict[str, Any]]) -> list[Geometry]:
    def one(run: dict[str, Any]) -> Geometry:
        sizes = (tuple(run[it]) for it in ("source_size", "size", "grid"))
        return Geometry(*sizes, run["orientation"], tuple(run["matrix"]))  # type: ignore[arg-type,call-arg]

    return [it for run in runs for it in [one(run)] * run["count"]]


def to_bytes(batch: Batch, about: Mapping[str, Any]) -> bytes:
    return safetensors.torch.save(*_parts(batch, about))


def write(batch: Batch, about: Mapping[str, Any], path: Path, temporary: Path) -> None:
    """`path` appears whole or not at all."""
    tensors, metadata = _parts(batch, about)
    with writing(path, safetensors.SafetensorError):
        try:
            temporary.touch()
            mode = temporary.stat().st_mode  # the library would make it private to this user
            safetensors.torch.save_file(tensors, temporary, metadata)
            temporary.chmod(mode)
            with temporary.open("rb+") as file:
                os.fsync(file)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def read_record(path: Path) -> dict[str, Any] | None:
    """The metadata alone. None unless the file is a whole result."""
    try:
        with safetensors.safe_open(path, "numpy") as file:  # type: ignore[no-untyped-call]
            return dict(json.loads(file.metadata()[_KEY]))
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return None


def load_batch(source: str | os.PathLike[str] | bytes, device: str | torch.device = "cpu") -> Batch:
    """Loads a file that `pyvlpre run` wrote, or its bytes."""
    name = f"{len(source)} bytes" if isinstance(source, bytes) else os.fspath(source)
    try:
        if isinstance(source, bytes):
            tensors = safetensors.torch.load(source)
            header = json.loads(source[8 : 8 + int.from_bytes(source[:8], "little")])
            metadata = header.get("__metadata__")
        else:
            Path(source).open("rb").close()  # the library's errors do not name the file
            with safetensors.safe_open(source, "pt") as file:  # type: ignore[no-untyped-call]
                names, metadata = file.keys(), file.metadata()
                tensors = {it: file.get_tensor(it) for it in names}
        record = json.loads(metadata[_KEY])
        if (version := record["format_version"]) == FORMAT_VERSION:
            return _batch(record, tensors, device)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{name}: not a whole pyvlpre result ({error})") from error
    raise ValueError(f"{name}: format version {version} needs a newer pyvlpre")


def _batch(record: Any, tensors: dict[str, torch.Tensor], device: str | torch.device) -> Batch:
    tensors = {name: it.to(device) for name, it in tensors.items()}
    record = {"tokens_per_item": [], "unit": "tile", **record}  # the format lets a file lack them
    return Batch(
        **{name: record[name] for name in _FIELDS.split()},
        pixel_values=tensors["pixel_values"],
        model_inputs={
            name: tensors[it["tensor"]].tolist() if it["is_list"] else tensors[it["tensor"]]
            for name, it in record["model_inputs"].items()
        },
        geometry=_from_runs(record["geometry"]) if record.get("geometry") else None,
        _rows=[(start, end) for start, end in record["rows"]],
        _unit=record["unit"],
    )
