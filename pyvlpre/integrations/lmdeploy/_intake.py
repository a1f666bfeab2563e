"""One image or video of a request: natively if that gives lmdeploy's result, else by lmdeploy."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

from PIL import Image

from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.errors import DamageError, LimitError, Unsupported, log_fallback
from pyvlpre.functions import Plain
from pyvlpre.integrations.lmdeploy._fetching import decoded_by_stock, fetch
from pyvlpre.integrations.lmdeploy._messages import Wanted
from pyvlpre.integrations.lmdeploy._sampling import AsLmdeploy
from pyvlpre.media.source import Source
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.serving.cache import Cache
from pyvlpre.serving.media import Medium, Reading, compute

# With one of these options, a request asks for something that lmdeploy has no result for.
_OWN_DETAIL = ("max_tiles", "max_tokens")
_OWN = (*_OWN_DETAIL, "indices", "start", "end", "snap", "timestamps", "max_frames")


class Intake:
    medium: Medium

    def __init__(self, wanted: Wanted, processor: Any, processor_options: dict[str, Any]) -> None:
        self._wanted, self._processor, self._options = wanted, processor, processor_options
        self._model = processor.vl_encoder.model

    def open(self, cache: Cache) -> None:
        """Afterwards the medium has its tokens, and perhaps its pieces."""
        wanted, model = self._wanted, self._model
        recipe_for = model.video_recipe if wanted.is_video else model.image_recipe
        try:
            with _named(wanted.name):
                recipe = recipe_for(wanted.options, self._options)
        except ValueError as error:
            return self.leave(error, may_decode=True)
        content = self._content
        try:
            hashed = cache.entries.maxsize > 0 or self._processor.backend == "turbomind"
            self.medium = medium = self._medium(content, recipe, hashed)
            medium.pieces = cache.get(medium.key) or ()
            if not medium.pieces:
                medium.open()
        except (TypeError, ValueError) as error:
            return self.leave(error)
        if (
            not medium.pieces
            and not self._has(_OWN_DETAIL)
            and model.differs(medium, self._options)
        ):
            self.leave(Unsupported("this version of transformers gives it another size"), True)

    def leave(self, error: Exception, may_decode: bool = False) -> None:
        """Has lmdeploy make the pieces. Where that cannot serve either, `error` is raised."""
        wanted = self._wanted
        error = error.without_advice() if isinstance(error, DamageError) else error
        has_no_stock = wanted.is_video and not self._model.takes_clips
        if has_no_stock or isinstance(error, LimitError) or self._has(_OWN_DETAIL):
            raise error
        content = self._content
        part = self._our_frames(content) if may_decode and wanted.is_video else None
        if not part and wanted.is_video and self._has(_OWN):
            raise error
        try:
            part = part or decoded_by_stock(content, wanted)
            # lmdeploy's code expects this one thread, not least for its tokenizer.
            executor = self._processor.vl_encoder.executor
            piece = executor.submit(self._model.by_stock, part, self._options).result()
        except Exception as failure:
            raise error from failure
        cause = str(error).removeprefix(f"{wanted.name}: ")
        log_fallback(f"left {wanted.name} to lmdeploy: {cause}")
        recipe = Recipe(Plain(), sampling=Sampling() if wanted.is_video else None)
        self.medium = Medium(content, recipe, wanted.name, wanted.is_video, False, Reading())
        self.medium.pieces = [piece]

    @functools.cached_property
    def _content(self) -> Any:
        wanted = self._wanted
        if not (wanted.is_video or isinstance(wanted.given, str | None)):
            return wanted.given
        return fetch(wanted, self._processor.allowed_media_domains)

    def _has(self, options: tuple[str, ...]) -> bool:
        return any(self._wanted.options.get(it) is not None for it in options)

    def _medium(self, content: Any, recipe: Recipe, hashed: bool) -> Medium:
        wanted, is_own = self._wanted, self._has(_OWN)
        whole, reading = wanted.is_video and self._model.takes_clips, Reading()
        if whole and isinstance(content, list):
            reading = Reading(fps=float(wanted.options.get("fps", reading.fps)))
        elif whole and not is_own:
            if (decoder := os.environ.get("LMDEPLOY_VIDEO_BACKEND", "cv2")) != "cv2":
                raise Unsupported(f"LMDEPLOY_VIDEO_BACKEND asks for {decoder}")
            reading = Reading(as_opencv=True)
        elif not wanted.is_video:
            content = self._image(content, is_own)
        return Medium(content, recipe, wanted.name, whole, hashed, reading)

    def _image(self, content: Any, is_own: bool) -> Source | Image.Image:
        """Each model treats an image that is not plain RGB in its own way."""
        name, mode = self._wanted.name, self._wanted.loading.get("image_mode", "RGB")
        if isinstance(content, Source):
            if mode != "RGB" and not is_own:
                raise Unsupported(f"{name}: image_mode is {mode!r}")
            return content if mode == "RGB" else decoded_by_stock(content, self._wanted)["data"]
        if not isinstance(content, Image.Image):
            raise Unsupported(
                f"{name}: expected a URL or a PIL image, not {type(content).__name__}"
            )
        if (content.mode != "RGB" or content.has_transparency_data) and not is_own:
            raise Unsupported(f"{name}: it is not plain RGB")
        return content

    def _our_frames(self, content: Any) -> dict[str, Any] | None:
        with contextlib.suppress(TypeError, ValueError):
            recipe = Recipe(Plain(), "uint8", sampling=AsLmdeploy.among(self._wanted.options))
            (medium := self._medium(content, recipe, hashed=False)).open()
            compute([medium], CpuBackend(), keeps_device=False)
            (piece,) = medium.pieces
            return {"type": "video", "data": piece.pixels.numpy(), **piece.inputs}
        return None


@contextlib.contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = LimitError if isinstance(error, LimitError) else ValueError
        raise kind(f"{name}: {error}") from error
