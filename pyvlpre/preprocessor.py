"""The public object: media, a model's preprocessing and a back end, joined."""

import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

import torch

from pyvlpre.backends import check_device, open_checked
from pyvlpre.backends.base import DTYPES
from pyvlpre.backends.streams import made_aside
from pyvlpre.batch import Batch, Estimate, contents_of, counts_of, values_of
from pyvlpre.errors import MediaError, finite_number, one_of, positive_int
from pyvlpre.families import PRESETS
from pyvlpre.media.arrays import Array
from pyvlpre.media.colour import COLORS
from pyvlpre.media.decoders import check_decoder
from pyvlpre.media.image.pictures import ImageLike, list_images, open_images
from pyvlpre.media.in_place import is_independent
from pyvlpre.media.source import Source, SourceLike, as_source, is_source
from pyvlpre.media.video.listed import is_listed
from pyvlpre.media.video.reading import open_video, salvages
from pyvlpre.pipeline.bad_inputs import run_readable
from pyvlpre.pipeline.documents import plan_document
from pyvlpre.pipeline.outcomes import outcome, reports_errors
from pyvlpre.pipeline.preprocessing import Preprocessing
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import run
from pyvlpre.pipeline.sampling import Sampling
from pyvlpre.pipeline.windows import Windows
from pyvlpre.processors.checkpoints import load_preprocessing
from pyvlpre.runtime.awaiting import awaited
from pyvlpre.runtime.prefetch import Prepared, is_collection, map_ahead
from pyvlpre.runtime.threads import num_threads
from pyvlpre.streaming import batches_of

T = TypeVar("T")
VideoLike = SourceLike | Sequence[ImageLike] | Array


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
        color: "shown" converts other colour spaces and HDR to sRGB, as a viewer does. "stored"
            leaves the values as they are, as the models' own code does.
    """

    def __init__(
        self,
        model: str,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        decoder: str = "auto",
        color: str = "shown",
    ) -> None:
        self._configure(
            PRESETS[one_of("model", model, PRESETS)], device, dtype, like, decoder, color
        )

    @classmethod
    def from_pretrained(
        cls,
        folder_or_hub_id: str | os.PathLike[str],
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        like: str | None = None,
        *,
        decoder: str = "auto",
        color: str = "shown",
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> "Preprocessor":
        """Takes the settings from a checkpoint. If no preset's family matches them, the
        checkpoint's processor is loaded with transformers, and accelerated.

        Args:
            trust_remote_code: Lets transformers run code that comes with the checkpoint.
        """
        model = load_preprocessing(folder_or_hub_id, revision, like, trust_remote_code)
        return cls._of(model, device, dtype, like, decoder, color)

    @classmethod
    def _of(cls, model: Preprocessing, *settings: Any) -> "Preprocessor":
        self = cls.__new__(cls)
        self._configure(model, *settings)
        return self

    def _configure(
        self,
        model: Preprocessing,
        device: str | torch.device,
        dtype: torch.dtype,
        like: str | None = None,
        decoder: str = "auto",
        color: str = "shown",
    ) -> None:
        if dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(map(str, DTYPES))}, not {dtype!r}")
        self._model = model.matching(like)
        self._device = check_device(device)
        self._decoder = check_decoder(decoder, self._device)
        self._dtype, self._color = dtype, one_of("color", color, COLORS)

    def __repr__(self) -> str:
        model = self._model
        settings = f"device='{self._device}', dtype={self._dtype}, like={model.like!r}"
        return f"Preprocessor({type(model).__name__}, {settings})"

    def images(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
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
            min_pixels, max_pixels: For Qwen-VL: bounds on the area of each resized image.
            layout: "HWC" or "CHW", for tensors whose shape reads both ways.
            out: Receives `pixel_values`. It may have more rows than are needed.
            on_error: "report" leaves unreadable images out, and lists them in `batch.errors`.
            draft: Decodes a JPEG at a half, a quarter or an eighth of its size, if that is still
                as large as the model wants it. This is faster, but not exact.
        """
        recipe = self._recipe(locals())
        runner = Runner(open_checked(self._device), self._choose(decoder), draft)
        if reports_errors(on_error):
            given = list_images(sources, layout, recipe.style)
            result, errors = run_readable(given, layout, recipe, runner, out)
            return Batch(**contents_of(result), errors=errors)
        planned = recipe.plan(open_images(sources, layout, recipe.style))
        return Batch(**contents_of(run(planned, runner, out)))

    def estimate_images(
        self,
        sources: ImageLike | Iterable[ImageLike],
        *,
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        layout: str | None = None,
    ) -> Estimate:
        """The counts that `images` would give, from the headers alone."""
        recipe = self._recipe(locals())
        pictures = open_images(sources, layout, recipe.style, sizes_only=True)
        return Estimate(**counts_of(recipe.plan(pictures)))

    def video(
        self,
        source: VideoLike,
        *,
        num_frames: int | None = None,
        fps: float | None = None,
        indices: Iterable[int] | None = None,
        start: float | None = None,
        end: float | None = None,
        snap: str | None = None,
        timestamps: Iterable[float] | None = None,
        max_frames: int | None = None,
        select: str = "even",
        on_damage: str = "raise",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        layout: str | None = None,
        decoder: str | None = None,
        out: torch.Tensor | None = None,
    ) -> Batch:
        """Samples a video and preprocesses the frames.

        Args:
            source: A file, or a list or an array of frames. Those follow each other at `fps`, or
                at 2 a second, and all are taken unless an option says otherwise.
            num_frames: How many frames, spread as the model's own code spreads them.
            fps: Instead, the frame on screen at each multiple of 1 / fps after `start`.
            indices: Instead, these frames in this order.
            timestamps: Instead, the frames on screen at these seconds.
            max_frames: Takes this many if the other options would give more.
            select: "changes" takes the frames that show something new, up to the number that the
                other options give.
            start, end: The part to sample, in seconds after the first frame.
            snap: "keyframe" moves each sample to its nearest keyframe, which decodes much sooner.
            on_damage: "skip" moves samples from damaged frames to the nearest whole ones.
            max_tiles: The most tiles in a frame's grid. The default is 1.
            max_tokens: Lowers the tiles or the resolution until the clip fits. Unless the number of
                frames was given, it stops at about 128 tokens a frame, and then takes fewer frames.
            min_pixels, max_pixels: For Qwen-VL: bounds on the area of each resized frame.
            out: Receives `pixel_values`. It may have more rows than are needed.
        """
        recipe = self._recipe(locals(), is_video=True)
        chosen, planned = self._choose(decoder), _plan_video(recipe, source, on_damage, layout)
        return Batch(**contents_of(run(planned, Runner(open_checked(self._device), chosen), out)))

    def estimate_video(
        self,
        source: VideoLike,
        *,
        num_frames: int | None = None,
        fps: float | None = None,
        indices: Iterable[int] | None = None,
        start: float | None = None,
        end: float | None = None,
        snap: str | None = None,
        timestamps: Iterable[float] | None = None,
        max_frames: int | None = None,
        select: str = "even",
        on_damage: str = "raise",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        layout: str | None = None,
    ) -> Estimate:
        """The counts that `video` would give, from the video's index alone. With
        `select="changes"` they are an upper bound, and the frames are not known."""
        recipe = self._recipe(locals(), is_video=True)
        planned = _plan_video(recipe, source, on_damage, layout)
        if select == "changes":
            planned = planned._replace(frames=None, timestamps=None)
        return Estimate(**counts_of(planned))

    def document(
        self,
        source: SourceLike,
        pages: Iterable[int] | None = None,
        dpi: float | None = None,
        max_tokens: int | None = None,
        *,
        max_tiles: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
    ) -> Batch:
        """Preprocesses a PDF or a TIFF, with an item for each page.

        Args:
            pages: Their numbers, from 0. The default is all of them.
            dpi: Renders a PDF at this resolution, and not at the size that the model will use.
            max_tokens: Lowers the tiles or the resolution until all the pages together fit.
        """
        planned = plan_document(source, self._recipe(locals()), pages, dpi)
        return Batch(**contents_of(run(planned, Runner(open_checked(self._device)))))

    def estimate_document(
        self,
        source: SourceLike,
        pages: Iterable[int] | None = None,
        dpi: float | None = None,
        max_tokens: int | None = None,
        *,
        max_tiles: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
    ) -> Estimate:
        """The counts that `document` would give, without rendering a page."""
        return Estimate(**counts_of(plan_document(source, self._recipe(locals()), pages, dpi)))

    async def images_async(self, sources: ImageLike | Iterable[ImageLike], **options: Any) -> Batch:
        """`images`, on another thread. Cancelling it stops the work."""
        return await self._awaited(functools.partial(self.images, sources, **options))

    async def video_async(self, source: VideoLike, **options: Any) -> Batch:
        """`video`, on another thread. Cancelling it stops the work."""
        return await self._awaited(functools.partial(self.video, source, **options))

    async def _awaited(self, work: Callable[[], Batch]) -> Batch:
        if self._device.type == "cpu":
            return await awaited(work)
        stream = torch.cuda.current_stream(open_checked(self._device).device)

        def on_the_callers_stream() -> Batch:
            with torch.cuda.stream(stream):
                return work()

        return await awaited(on_the_callers_stream)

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
        timestamps: Iterable[float] | None = None,
        max_frames: int | None = None,
        select: str = "even",
        on_damage: str = "raise",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
        decoder: str | None = None,
        max_bytes_ahead: int | None = None,
        on_error: str = "raise",
    ) -> Iterator[Batch | MediaError]:
        """Yields `video(source, ...)` for each source in order, while working on the next ones.

        Args:
            max_bytes_ahead: Bounds the batches that are made before their turn. The next one is
                always made, whatever its size. For a list or another collection the default is
                1 GiB. From an iterator nothing is taken ahead unless this is given; its items are
                then taken on another thread, and stopping early drops those that were taken.
            on_error: "report" yields a video's `MediaError` in its place, and goes on.
        """
        if is_source(sources):
            raise TypeError("sources must be an iterable of videos; for one, call video()")
        recipe = self._recipe(locals(), is_video=True)
        limit = (
            None if max_bytes_ahead is None else positive_int("max_bytes_ahead", max_bytes_ahead)
        )
        chosen, reports, _ = self._choose(decoder), reports_errors(on_error), salvages(on_damage)
        device = open_checked(self._device).device

        def make(planned: Planned) -> Callable[[], Batch]:
            work = functools.partial(run, planned, Runner(open_checked(device), chosen))
            return made_aside(device, lambda: Batch(**contents_of(work())), values_of)

        def guarded(name: str, work: Callable[..., T], *arguments: Any) -> T | MediaError:
            bound = functools.partial(work, *arguments)
            return outcome(bound, name) if reports else bound()

        def measure(source: Source) -> Prepared[Callable[[], Batch] | MediaError]:
            planned = recipe.plan(open_video(source, on_damage, recipe.color))
            return planned.nbytes, lambda: guarded(source.name, make, planned)

        def prepare(source: Source | MediaError) -> Prepared[Callable[[], Batch] | MediaError]:
            found = guarded(source.name, measure, source) if isinstance(source, Source) else source
            return (0, lambda: found) if isinstance(found, MediaError) else found

        is_at_hand = is_collection(sources)

        def source_of(number: int, value: Any) -> Source | MediaError:
            """Ahead of its turn, a file is read in place only if that can disturb no other."""
            in_place = is_independent(value) if is_at_hand else not limit
            return guarded("", as_source, value, f"video {number}", in_place)

        opened = (source_of(*it) for it in enumerate(sources))
        if is_at_hand or limit:
            depth = min(num_threads(), 16)
            results = map_ahead(prepare, opened, depth, limit or 1 << 30, blocking=not is_at_hand)
        else:
            results = (make_batch() for _, make_batch in map(prepare, opened))
        return (it if isinstance(it, MediaError) else it() for it in results)

    def stream(
        self,
        source: SourceLike,
        *,
        fps: float = 2,
        window: float = 4,
        follow: bool = False,
        timeout: float | None = None,
        on_damage: str = "raise",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        min_pixels: int | None = None,
        max_pixels: int | None = None,
    ) -> Generator[Batch, None, None]:
        """Yields a batch for each window of time, as soon as its frames have arrived.

        Args:
            source: A pipe or another stream of MPEG-TS, fragmented MP4 or Matroska, or any video.
            fps: The frame on screen at each multiple of 1 / fps is taken, as in `video`.
            window: In seconds. The last one may be shorter.
            follow: Waits at a file's end for it to grow, for ever or until `timeout`.
            timeout: The seconds without growth after which a followed file counts as finished.
            on_damage: "skip" shows the last whole frame until the next keyframe.
            max_tokens: For each window.
        """
        recipe = self._recipe(locals(), is_video=True)
        windows = Windows.checked(recipe, fps, window)
        if timeout is not None and not (follow and finite_number("timeout", timeout) > 0):
            raise ValueError("timeout must be positive, and needs follow=True")
        salvages(on_damage)
        device = open_checked(self._device).device
        return batches_of(source, windows, device, self._decoder, on_damage, bool(follow), timeout)

    def _recipe(self, arguments: Mapping[str, Any], is_video: bool = False) -> Recipe:
        """From those of a public method."""
        get, sampling = arguments.get, Sampling.among(arguments) if is_video else None
        settings = self._model, self._dtype, get("max_tiles"), get("max_tokens"), sampling
        least, most = get("min_pixels"), get("max_pixels")
        return Recipe.checked(*settings, min_pixels=least, max_pixels=most, color=self._color)

    def _choose(self, decoder: str | None) -> str:
        return self._decoder if decoder is None else check_decoder(decoder, self._device)


def _plan_video(recipe: Recipe, source: Any, on_damage: str, layout: str | None) -> Planned:
    if is_listed(source):
        return recipe.plan_listed(source, layout)
    return recipe.plan(open_video(source, on_damage, recipe.color))
