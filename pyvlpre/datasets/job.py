"""A model and one set of options, for images and videos alike."""

import hashlib
import os
from dataclasses import dataclass
from typing import Any

import torch

from pyvlpre import sampling
from pyvlpre.batch import Batch
from pyvlpre.checkpoints import load_family
from pyvlpre.errors import one_of
from pyvlpre.families import PRESETS
from pyvlpre.families.base import Family
from pyvlpre.media.source import Source
from pyvlpre.media.video import salvages
from pyvlpre.plan import installed_pillow
from pyvlpre.planning import Planner
from pyvlpre.preprocessor import Preprocessor

_SHARED = ("max_tiles", "max_tokens")


@dataclass(frozen=True)
class Job:
    """It can be made on a machine without the device, and pickled to one without the model."""

    model: str
    family: Family
    device: str
    dtype: torch.dtype
    options: dict[str, Any]  # those of Preprocessor.video that were given

    @staticmethod
    def checked(
        model: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        **options: Any,
    ) -> "Job":
        name = os.fspath(model)
        if name not in PRESETS and "/" not in name and not os.path.exists(name):  # noqa: PTH110
            raise ValueError(f"{name!r} is no folder, hub id or preset ({', '.join(PRESETS)})")
        family = PRESETS.get(name) or load_family(model, None)
        family = Preprocessor._of(family, "cpu", dtype, like)._family
        given = {key: it for key, it in options.items() if it is not None}
        for key in given:
            one_of("an option", key, (*_SHARED, *sampling.OPTIONS, "on_damage"))
        if indices := sampling.Sampling.among(given).indices:
            given["indices"] = indices
        salvages(given.get("on_damage", "raise"))
        Planner.checked(family, *map(given.get, _SHARED))
        return Job(name, family, str(device), dtype, given)

    def options_for(self, video: bool) -> dict[str, Any]:
        return {key: it for key, it in self.options.items() if video or key in _SHARED}

    def description(self, video: bool) -> dict[str, Any]:
        """All that determines the tensors. `settings` changes with a checkpoint's config."""
        like = installed_pillow() if self.family.like == "pillow" else self.family.like
        return {
            "model": self.model,
            "settings": hashlib.sha256(repr(self.family).encode()).hexdigest()[:16],
            "like": like,
            "dtype": str(self.dtype).removeprefix("torch."),
            **self.options_for(video),
        }

    def preprocessor(self) -> Preprocessor:
        return Preprocessor._of(self.family, self.device, self.dtype)

    def batch(self, source: Source, video: bool) -> Batch:
        call: Any = self.preprocessor().video if video else self.preprocessor().images
        return call(source, **self.options_for(video))
