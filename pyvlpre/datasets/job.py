"""A model and one set of options, for images and videos alike. Planning needs no torch."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pyvlpre.datasets.key import settings_key
from pyvlpre.datasets.kinds import is_video
from pyvlpre.errors import one_of
from pyvlpre.families import PRESETS
from pyvlpre.families.base import Family
from pyvlpre.media.image.pictures import open_image
from pyvlpre.media.source import Source
from pyvlpre.media.video.reading import open_video, salvages
from pyvlpre.pipeline import sampling
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.plan.resampling import installed_pillow
from pyvlpre.processors.checkpoints import load_family
from pyvlpre.runtime.tensors import dtype_name

if TYPE_CHECKING:
    import torch

    from pyvlpre.batch import Batch
    from pyvlpre.pipeline.running import Result

_SHARED = ("max_tiles", "max_tokens")


@dataclass(frozen=True)
class Job:
    """It can be made on a machine without the device, and pickled to one without the model."""

    model: str
    family: Family
    device: str
    dtype: torch.dtype | str
    options: dict[str, Any]  # those of Preprocessor.video that were given

    @staticmethod
    def checked(
        model: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype | str = "float32",
        like: str | None = None,
        trust_remote_code: bool = False,
        **options: Any,
    ) -> Job:
        name = os.fspath(model)
        if name not in PRESETS and "/" not in name and not os.path.exists(name):  # noqa: PTH110
            raise ValueError(f"{name!r} is no folder, hub id or preset ({', '.join(PRESETS)})")
        family = PRESETS.get(name) or load_family(model, None, like, trust_remote_code)
        family = family.matching(like)
        given = {key: it for key, it in options.items() if it is not None}
        for key in given:
            one_of("an option", key, (*_SHARED, *sampling.OPTIONS, "on_damage"))
        if indices := sampling.Sampling.among(given).indices:
            given["indices"] = indices
        salvages(given.get("on_damage", "raise"))
        Recipe.checked(family, dtype, *map(given.get, _SHARED))
        return Job(name, family, str(device), dtype, given)

    def description(self, video: bool) -> dict[str, Any]:
        """All that determines the tensors. `settings` changes with a checkpoint's config."""
        like = installed_pillow() if self.family.like == "pillow" else self.family.like
        return {
            "model": self.model,
            "settings": settings_key(self.family),
            "like": like,
            "dtype": dtype_name(self.dtype),
            **{key: it for key, it in self.options.items() if video or key in _SHARED},
        }

    def plan(self, source: Source, video: bool | None = None) -> Planned:
        tiles, tokens = map(self.options.get, _SHARED)
        checked = functools.partial(Recipe.checked, self.family, self.dtype, tiles, tokens)
        if not (is_video(source) if video is None else video):
            return checked().plan([open_image(source)])
        recipe = checked(sampling.Sampling.among(self.options))
        return recipe.plan(open_video(source, self.options.get("on_damage", "raise")))

    def run(self, planned: Planned) -> Result:
        from pyvlpre.backends import backend_for
        from pyvlpre.pipeline.running import run

        return run(planned, backend_for(self.device))

    def batch(self, source: Source, video: bool) -> Batch:
        from pyvlpre.batch import Batch, contents_of

        return Batch(**contents_of(self.run(self.plan(source, video))))
