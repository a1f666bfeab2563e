"""A model and one set of options, for files of every kind. Planning needs no torch."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pyvlpre.datasets.corrections import is_outdated
from pyvlpre.datasets.key import settings_key
from pyvlpre.datasets.kinds import DOCUMENTS, kind_of
from pyvlpre.errors import one_of
from pyvlpre.families import PRESETS
from pyvlpre.media.colour import COLORS
from pyvlpre.media.document.selection import ALL, Ranges, as_selection
from pyvlpre.media.image.pictures import open_image
from pyvlpre.media.source import Source
from pyvlpre.media.video.reading import open_video, salvages
from pyvlpre.pipeline import sampling
from pyvlpre.pipeline.documents import checked_dpi, plan_document
from pyvlpre.pipeline.preprocessing import Preprocessing
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.plan.resampling import LIKES, installed_pillow
from pyvlpre.processors.checkpoints import load_preprocessing
from pyvlpre.runtime.tensors import dtype_name

if TYPE_CHECKING:
    import torch

    from pyvlpre.batch import Batch
    from pyvlpre.pipeline.running import Result

_SHARED = ("max_tiles", "max_tokens", "min_pixels", "max_pixels")
_OPTIONS = {
    "image": _SHARED,
    "video": (*_SHARED, *sampling.OPTIONS, "on_damage"),
    "pdf": (*_SHARED, "pages", "dpi"),
    "tiff": (*_SHARED, "pages"),
}


@dataclass(frozen=True)
class Job:
    """It can be made on a machine without the device, and pickled to one without the model."""

    model_name: str
    model: Preprocessing
    device: str
    dtype: torch.dtype | str
    options: dict[str, Any]  # those of Preprocessor.video and .document that were given
    like: str | None = None  # as it was given
    kept: str | None = None  # the arithmetic of earlier results, if the model has another
    color: str = "shown"

    @staticmethod
    def checked(
        model: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype | str = "float32",
        like: str | None = None,
        trust_remote_code: bool = False,
        color: str = "shown",
        **options: Any,
    ) -> Job:
        name = os.fspath(model)
        if name not in PRESETS and "/" not in name and not os.path.exists(name):  # noqa: PTH110
            raise ValueError(f"{name!r} is no folder, hub id or preset ({', '.join(PRESETS)})")
        loaded = PRESETS.get(name) or load_preprocessing(model, None, like, trust_remote_code)
        loaded = loaded.matching(like)
        given = {key: it for key, it in options.items() if it is not None}
        for key in given:
            one_of("an option", key, (*_OPTIONS["video"], "pages", "dpi"))
        checked = sampling.Sampling.among(given)
        given |= {it: list(getattr(checked, it)) for it in ("indices", "timestamps") if it in given}
        if "pages" in given:
            given["pages"] = as_selection(given["pages"])
        checked_dpi(given.get("dpi"))
        salvages(given.get("on_damage", "raise"))
        job = Job(
            name, loaded, str(device), dtype, given, like, color=one_of("color", color, COLORS)
        )
        job._recipe()
        return job

    def _recipe(self, frames: sampling.Sampling | None = None) -> Recipe:
        tiles, tokens, least, most = map(self.options.get, _SHARED)
        model = self.model.matching(self.kept)
        return Recipe.checked(
            model,
            self.dtype,
            tiles,
            tokens,
            frames,
            min_pixels=least,
            max_pixels=most,
            color=self.color,
        )

    def unused(self, kind: str) -> list[str]:
        """The options that were given, and have no effect on that kind of file."""
        unused = [it for it in self.options if it not in _OPTIONS[kind]]
        if "max_tiles" in self.options:
            model = self.model.for_video() if kind == "video" else self.model
            with contextlib.suppress(ValueError):  # planning the file will raise it
                if model.with_max_tiles(1).detail == model.with_max_tiles(2).detail:
                    unused.append("max_tiles")
        return unused

    def description(self, kind: str) -> dict[str, Any]:
        """All that determines the tensors. `settings` changes with a checkpoint's config."""
        options = {key: it for key, it in self.options.items() if key in _OPTIONS[kind]}
        if kind in DOCUMENTS:
            pages = options.get("pages", ALL)
            options["pages"] = str(pages) if isinstance(pages, Ranges) else pages
        return {
            "model": self.model_name,
            "settings": self._settings(self.kept or self.model.like),
            "like": self.kept or self._own_arithmetic,
            "dtype": dtype_name(self.dtype),
            **options,
        }

    def would_make(self, description: Any, kind: str) -> bool:
        """A version of Pillow has two digests: one if it was named, and one if it was installed."""
        own = self.description(kind)
        names = own["like"], own["like"].partition("-")[0]
        return any(description == own | {"settings": self._settings(it)} for it in names)

    def would_show(self, source: Source, kind: str, color: str | None) -> bool:
        """Whether it would show the file as a result with that `color` does."""
        pages, salvage = self.options.get("pages", ALL), self.options.get("on_damage") == "skip"
        return not is_outdated(source, kind, pages, salvage, color, self.color)

    def keeping(self, description: Any) -> Job:
        """With the arithmetic of an earlier result, unless the user has named another. "pillow"
        names no version, and so keeps any of them."""
        made = description.get("like") if isinstance(description, dict) else None
        if made not in LIKES or self.like not in (None, "pillow"):
            return self
        are_both_pillow = made.startswith("pillow") and self.model.like.startswith("pillow")
        if are_both_pillow or (self.like is None and description.get("model") == self.model_name):
            return replace(self, kept=None if made == self._own_arithmetic else made)
        return self

    @property
    def _own_arithmetic(self) -> str:
        return installed_pillow() if self.model.like == "pillow" else self.model.like

    def _settings(self, like: str) -> str:
        return settings_key(replace(self.model, like=like))  # type: ignore[type-var]

    def plan(self, source: Source, kind: str | None = None) -> Planned:
        kind, options = kind or kind_of(source), self.options
        if kind != "video":  # which alone is read in parts
            source = Source(source.name, source.stored)
        if kind in DOCUMENTS:
            return plan_document(source, self._recipe(), options.get("pages"), options.get("dpi"))
        if kind == "image":
            recipe = self._recipe()
            return recipe.plan([open_image(source, style=recipe.style)])
        recipe = self._recipe(sampling.Sampling.among(options))
        return recipe.plan(open_video(source, options.get("on_damage", "raise"), self.color))

    def run(self, planned: Planned, keeps_work: bool = False) -> Result:
        from pyvlpre.backends import backend_for
        from pyvlpre.pipeline.runner import Runner
        from pyvlpre.pipeline.running import run

        return run(planned, Runner(backend_for(self.device), done=[] if keeps_work else None))

    def batch(self, source: Source, kind: str) -> Batch:
        from pyvlpre.batch import Batch, contents_of

        if self.kept and not self.model.takes_any_like:
            raise source.error(
                f"the folder was made like {self.kept}, but this checkpoint's processor now "
                f"computes like {self._own_arithmetic}; go back to the earlier options and "
                f"versions, or pass --like {self._own_arithmetic} to make every result again"
            )
        return Batch(**contents_of(self.run(self.plan(source, kind))))
