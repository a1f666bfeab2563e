"""The public object: media, a family and a back end, joined."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar, overload

import torch

from pyvlpre.backends import backend_for, check_device
from pyvlpre.backends.base import DTYPES
from pyvlpre.backends.streams import made_aside
from pyvlpre.batch import Batch, Estimate, contents_of, counts_of, values_of
from pyvlpre.errors import MediaError, one_of, positive_int
from pyvlpre.families import PRESETS
from pyvlpre.families.base import Family
from pyvlpre.media.decoders import check_decoder
from pyvlpre.media.image.pictures import ImageLike, list_images, open_images
from pyvlpre.media.source import Source, SourceLike, as_source, is_source
from pyvlpre.media.video.reading import open_video, salvages
from pyvlpre.pipeline.bad_inputs import run_readable
from pyvlpre.pipeline.outcomes import outcome, reports_errors
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.pipeline.running import run
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.processors.checkpoints import load_family
from pyvlpre.runtime.prefetch import Prepared, map_ahead, may_block
from pyvlpre.runtime.threads import num_threads

T = TypeVar("T")


class Preprocessor:
    """Turns images and video into a model's input tensors.

    It holds only settings, so it can be pickled and shared between threads.

    Args:
        model: A preset, such as "internvl2".
        device: Where the tensors are made.
        dtype: float32, float16 or bfloat16; or uint8 for tiles that are not normalised.
        like: Whose arithmetic to match. The default is that of the model's own code.
        decoder: "auto" and "pyav" decode on the CPU, "nvdec" decodes video on the
            GPU, and "dali" with NVIDIA DALI, which is not exact. Each call can override it.
    """

    def __init__(
        self,
        model: str,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        decoder: str = "auto",
    ) -> None:
        self._configure(PRESETS[one_of("model", model, PRESETS)], device, dtype, like, decoder)

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        decoder: str = "auto",
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> "Preprocessor":
        """Takes the settings from a checkpoint. If no preset's family matches them, the
        checkpoint's processor is loaded with transformers, and accelerated.

        Args:
            trust_remote_code: Lets transformers run code that comes with the checkpoint.
        """
        family = load_family(folder_or_hub_id, revision, like, trust_remote_code)
        return cls._of(family, device, dtype, like, decoder)

    @classmethod
    def _of(cls, family: Family, *settings: Any) -> "Preprocessor":
        self = cls.__new__(cls)
        self._configure(family, *settings)
        return self

    def _configure(
        self,
        family: Any,
        device: str | torch.device,
        dtype: torch.dtype,
        like: str | None = None,
        decoder: str = "auto",
    ) -> None:
        if dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(map(str, DTYPES))}, not {dtype!r}")
        self._family: Family = family.matching(like)
        self._device = check_device(device)
        self._decoder = check_decoder(decoder, self._device)
        self._dtype = dtype

    def __repr__(self) -> str:
        family = self._family
        settings = f"device='{self._device}', dtype={self._dtype}, like={family.like!r}"
        return f"Preprocessor({type(family).__name__}, {settings})"

    def images(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        layout: str | None = None,
        decoder: str | None = None,
        out: torch.Tensor | None = None,
        on_error: str = "raise",
        draft: bool = False,
    ) -> Batch:
        """Preprocesses one image or several, of any sizes.

        Args:
            max_tiles: The most tiles in an image's grid. A thumbnail comes on top.
            max_tokens: Lowers the tiles or the resolution until all the images together fit.
            layout: "HWC" or "CHW", for tensors whose shape reads both ways.
            out: Receives `pixel_values`. It may have more rows than are needed.
            on_error: "report" leaves unreadable images out, and lists them in `batch.errors`.
            draft: Decodes a JPEG at a half, a quarter or an eighth of its size, if that is still
                as large as the model wants it. This is faster, but not exact.
        """
        recipe = Recipe.checked(self._family, self._dtype, max_tiles, max_tokens)
        recipe = recipe._replace(draft=True) if draft else recipe
        backend, chosen = backend_for(self._device), self._choose(decoder)
        if reports_errors(on_error):
            listed = list_images(sources, layout)
            result, errors = run_readable(listed, layout, recipe, backend, chosen, out)
            return Batch(**contents_of(result), errors=errors)
        planned = recipe.plan(open_images(sources, layout))
        return Batch(**contents_of(run(planned, backend, chosen, out)))

    def estimate_images(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        layout: str | None = None,
    ) -> Estimate:
        """The counts that `images` would give, from the headers alone."""
        recipe = Recipe.checked(self._family, self._dtype, max_tiles, max_tokens)
        return Estimate(**counts_of(recipe.plan(open_images(sources, layout, sizes_only=True))))

    def video(
        self,
        source: SourceLike,
        *,
        num_frames: int | None = None,
        fps: float | None = None,
        indices: Iterable[int] | None = None,
        start: float | None = None,
        end: float | None = None,
        snap: str | None = None,
        on_damage: str = "raise",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        decoder: str | None = None,
        out: torch.Tensor | None = None,
    ) -> Batch:
        """Samples a video and preprocesses the frames.

        Args:
            num_frames: How many frames, spread as the model's own code spreads them.
            fps: Instead, the frame on screen at each multiple of 1 / fps after `start`.
            indices: Instead, these frames in this order.
            start, end: The part to sample, in seconds after the first frame.
            snap: "keyframe" moves each sample to its nearest keyframe, which decodes much sooner.
            on_damage: "skip" moves samples from damaged frames to the nearest whole ones.
            max_tiles: The most tiles in a frame's grid. The default is 1.
            max_tokens: Lowers the tiles or the resolution until the clip fits. If that is not
                enough, it takes fewer frames, unless `num_frames` or `indices` was given.
            out: Receives `pixel_values`. It may have more rows than are needed.
        """
        sampling = Sampling.checked(num_frames, fps, indices, start, end, snap)
        recipe = Recipe.checked(self._family, self._dtype, max_tiles, max_tokens, sampling)
        chosen, planned = self._choose(decoder), recipe.plan(open_video(source, on_damage))
        return Batch(**contents_of(run(planned, backend_for(self._device), chosen, out)))

    def estimate_video(
        self,
        source: SourceLike,
        *,
        num_frames: int | None = None,
        fps: float | None = None,
        indices: Iterable[int] | None = None,
        start: float | None = None,
        end: float | None = None,
        snap: str | None = None,
        on_damage: str = "raise",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
    ) -> Estimate:
        """The counts that `video` would give, from the video's index alone."""
        sampling = Sampling.checked(num_frames, fps, indices, start, end, snap)
        recipe = Recipe.checked(self._family, self._dtype, max_tiles, max_tokens, sampling)
        return Estimate(**counts_of(recipe.plan(open_video(source, on_damage))))

    @overload
    def videos(
        self,
        sources: Iterable[SourceLike],
        *,
        on_error: Literal["raise"] = "raise",
        **options: Any,
    ) -> Iterator[Batch]: ...
    @overload
    def videos(
        self, sources: Iterable[SourceLike], *, on_error: str, **options: Any
    ) -> Iterator[Batch | MediaError]: ...
    def videos(  # type: ignore[misc]
        self,
        sources: Iterable[SourceLike],
        *,
        num_frames: int | None = None,
        fps: float | None = None,
        indices: Iterable[int] | None = None,
        start: float | None = None,
        end: float | None = None,
        snap: str | None = None,
        on_damage: str = "raise",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        decoder: str | None = None,
        max_bytes_ahead: int = 1 << 30,
        on_error: str = "raise",
    ) -> Iterator[Batch | MediaError]:
        """Yields `video(source, ...)` for each source in order, while working on the next ones.

        Sources that have no length, such as a generator, are taken on another thread.

        Args:
            max_bytes_ahead: Bounds the batches that are made before their turn. The next one is
                always made, whatever its size.
            on_error: "report" yields a video's `MediaError` in its place, and goes on.
        """
        if is_source(sources):
            raise TypeError("sources must be an iterable of videos; for one, call video()")
        sampling = Sampling.checked(num_frames, fps, indices, start, end, snap)
        recipe = Recipe.checked(self._family, self._dtype, max_tiles, max_tokens, sampling)
        limit = positive_int("max_bytes_ahead", max_bytes_ahead)
        chosen, reports, _ = self._choose(decoder), reports_errors(on_error), salvages(on_damage)
        device = backend_for(self._device).device

        def make(planned: Planned) -> Callable[[], Batch]:
            work = functools.partial(run, planned, backend_for(device), chosen)
            return made_aside(device, lambda: Batch(**contents_of(work())), values_of)

        def guarded(name: str, work: Callable[..., T], *arguments: Any) -> T | MediaError:
            bound = functools.partial(work, *arguments)
            return outcome(bound, name) if reports else bound()

        def measure(source: Source) -> Prepared[Callable[[], Batch] | MediaError]:
            planned = recipe.plan(open_video(source, on_damage))
            return planned.nbytes, lambda: guarded(source.name, make, planned)

        def prepare(source: Source | MediaError) -> Prepared[Callable[[], Batch] | MediaError]:
            found = guarded(source.name, measure, source) if isinstance(source, Source) else source
            return (0, lambda: found) if isinstance(found, MediaError) else found

        opened = (guarded("", as_source, it, f"video {n}") for n, it in enumerate(sources))
        depth = min(num_threads(), 16)
        results = map_ahead(prepare, opened, depth, limit, blocking=may_block(sources))
        return (it if isinstance(it, MediaError) else it() for it in results)

    def _choose(self, decoder: str | None) -> str:
        return self._decoder if decoder is None else check_decoder(decoder, self._device)
