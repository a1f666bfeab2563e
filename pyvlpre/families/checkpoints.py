"""Finds and parses a checkpoint's JSON files. Nothing else of a checkpoint is read or run."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from pyvlpre.families import READERS
from pyvlpre.families.base import Family
from pyvlpre.families.config import Checkpoint, Config, ConfigError, Unmatched


def preset_for(checkpoint: Checkpoint) -> Family:
    if (name := checkpoint.model_type) not in READERS:
        name = class_name(checkpoint.images.text("image_processor_type", ""))
    if name not in READERS:
        what = checkpoint.model_type or name
        raise Unmatched(f"{checkpoint.name}: there is no preset for {what!r}")
    return READERS[name].read(checkpoint)


def class_name(name: str) -> str:
    """Without the suffix by which transformers tells its back ends apart."""
    return name.removesuffix("Fast").removesuffix("Pil")


def open_checkpoint(folder_or_hub_id: str | os.PathLike[str], revision: str | None) -> Checkpoint:
    name = os.fspath(folder_or_hub_id)
    folder = Path(name).expanduser()
    if folder.is_dir():
        return Checkpoint(name, lambda file: _parse(folder / file, str(folder / file)))
    if folder.exists():
        raise ConfigError(f"{name}: this is a file; pass the folder that holds config.json")
    if not isinstance(folder_or_hub_id, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise ConfigError(f"{name}: no such folder, and not a hub id of the form owner/model")
    return Checkpoint(name, _hub_reader(name, revision))


def _hub_reader(repository: str, revision: str | None) -> Callable[[str], Config | None]:
    try:
        import huggingface_hub
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
    except ImportError as error:
        raise ImportError(
            f"{repository} is not a folder, and loading it from the hub needs huggingface_hub"
        ) from error

    def read(file: str) -> Config | None:
        try:
            path = huggingface_hub.hf_hub_download(repository, file, revision=revision)
        except Exception as error:
            # Offline, a file that the repository lacks looks like one that is not cached.
            unreachable = isinstance(error, LocalEntryNotFoundError) and file == "config.json"
            if isinstance(error, EntryNotFoundError) and not unreachable:
                return None
            raise ConfigError(
                f"{repository}: no such folder, and the hub did not give {file}: {error}"
            ) from error
        return _parse(Path(path), f"{repository}/{file}")

    return read


def _parse(path: Path, origin: str) -> Config | None:
    try:
        values = json.loads(path.read_bytes())  # from bytes, it recognises byte order marks
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{origin}: cannot be read as JSON: {error}") from error
    if not isinstance(values, dict):
        raise ConfigError(f"{origin}: must hold a JSON object")
    return Config(values, origin)
