"""The preprocessing of any model that transformers knows: its own processor, traced."""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from pyvlpre.backends.executor import fitting_part
from pyvlpre.errors import MediaError, UnfitSize, Unsupported
from pyvlpre.media.image.pictures import unstacked
from pyvlpre.media.video.index import Frames
from pyvlpre.pipeline.preprocessing import Counted, Preprocessing
from pyvlpre.pipeline.recording import Recording
from pyvlpre.pipeline.runner import Outputs, Runner
from pyvlpre.pipeline.sampling import as_indices
from pyvlpre.plan import Size
from pyvlpre.plan.clips import Clip
from pyvlpre.plan.counts import Counts, shared
from pyvlpre.plan.geometry import Geometry
from pyvlpre.processors import detail
from pyvlpre.processors.call import Settings
from pyvlpre.processors.parts import accelerated, with_settings, without_decoding
from pyvlpre.processors.prompts import Answer, Prompter
from pyvlpre.processors.stand_ins import Opened, Sampled, black, metadata_of
from pyvlpre.processors.survey import Survey

_LEVELS = {"rescale_factor": 1.0, "do_normalize": False}  # some classes need floats on the way


class NoLevels(Unsupported):
    """The processor does not work without normalising."""


@dataclass(frozen=True)
class TracedProcessor(Preprocessing):
    prompter: Prompter = field(compare=False, repr=False)
    digest: str  # of all that determines the model's processor
    like: str
    is_video: bool = False  # its video processor is used
    limit: int | None = None  # instead of the processor's own detail

    takes_any_like = False

    def count(self, sizes: tuple[Size, ...], rate: float | None = None) -> Counts:
        return self._counts(sizes, _blank_answer(self, sizes, rate if self.is_video else None))

    def run(
        self, parts: Sequence[Counted], runner: Runner, dtype: torch.dtype, out: torch.Tensor | None
    ) -> Outputs:
        """Parts with like settings share a call, so that the processor itself pads them."""
        by_kind: Any = sorted(parts, key=lambda it: it.model.is_video)  # type: ignore[attr-defined]
        calls = itertools.groupby(by_kind, lambda it: it.model)
        answer = Answer.joined([model._answer(list(own), runner, dtype) for model, own in calls])
        if out is not None:
            out = fitting_part(out, answer.pixels.shape, dtype, runner.backend.device)
            answer.inputs[answer.main] = out.copy_(answer.pixels)
        if len(parts) == 1:
            counts = self._counts(parts[0].counts.sizes, answer)
        else:
            sizes, tiles, tokens = (
                [it for part in parts for it in getattr(part.counts, name)]
                for name in ("sizes", "num_tiles", "tokens")
            )
            counts = answer.counts(sizes, tiles, tokens)
        geometry = [it for part in parts for it in part.counts.geometry or ()]
        known = geometry if len(geometry) == len(counts.sizes) else None
        return Outputs(replace(counts, geometry=known), answer.pixels, answer.inputs)

    def _counts(self, sizes: Sequence[Size], answer: Answer) -> Counts:
        """A processor may treat an image in another way if there are several, so each one's share
        of the tokens is an estimate."""
        if self.is_video:
            steps = len(sizes) if answer.grid is None else int(answer.grid[:, 0].sum())
            each = math.ceil(len(sizes) / steps)  # frames that share their tokens
            tiles = [max(1, answer.tiles // len(sizes))] * len(sizes)
            weights = [int(not n % each) for n in range(len(sizes))]
            geometry = answer.geometry and [*answer.geometry] * len(sizes)
        else:
            alone = [_blank_answer(self, (it,), None) for it in sizes]
            tiles, weights = [max(1, it.tiles) for it in alone], [it.tokens for it in alone]
            geometry = _unpadded(answer.geometry, alone)
        if 0 < answer.tiles < sum(tiles):
            tiles = shared(answer.tiles, [1] * len(tiles))
        return answer._replace(geometry=geometry).counts(
            sizes, tiles, shared(answer.tokens, weights)
        )

    def _answer(self, parts: Sequence[Counted], runner: Runner, dtype: torch.dtype) -> Answer:
        part = _changed(self, dtype == torch.uint8)
        settings = Settings(str(runner.backend.device), dtype=dtype, runner=runner)
        samples = [self._sample(it.media, it.counts.sizes[0], it.rate, runner) for it in parts]
        try:
            answer = self.prompter.ask(with_settings(part, settings), samples)
        except NotImplementedError as error:
            if dtype != torch.uint8:
                raise
            raise NoLevels(f"{type(part).__name__} cannot give uint8: {error}") from error
        return answer.to(runner.backend.device, dtype)

    def _sample(self, media: Any, size: Size, rate: float | None, runner: Any = None) -> Any:
        """A video, or else a list of images."""
        if self.is_video:
            return Sampled.of(media, metadata_of(len(media), rate or 1, size))
        if isinstance(media, Frames):
            recording = Recording(runner)
            media = recording.decoded(recording.add(media))
        media = unstacked(media)
        opened = {it: Opened(it) for it in media}  # two threads must not load one picture
        return [opened[it] for it in media]

    @property
    def part(self) -> Any:
        return self.prompter.videos if self.is_video else self.prompter.images

    @property
    def detail(self) -> int:
        return self.limit or detail.of(self.part)

    @property
    def max_tiles(self) -> int | None:
        return self.detail if detail.has_tiles(self.part) else None

    def with_detail(self, detail: int) -> "TracedProcessor":
        return replace(self, limit=detail)

    def with_max_tiles(self, max_tiles: int) -> "TracedProcessor":
        if not detail.has_tiles(self.part):
            raise Unsupported(f"{type(self.part).__name__} has no setting for the most tiles")
        return self.with_detail(max_tiles)

    def for_video(self) -> "TracedProcessor":
        if self.prompter.videos is None:
            return self.with_detail(1) if detail.has_tiles(self.part) else self
        if self.like == "pillow":
            raise Unsupported("transformers' video classes cannot compute like Pillow")
        return replace(self, is_video=True)

    def sample(self, clip: Clip, num_frames: int | None) -> list[int]:
        rule = [getattr(self.part, it, None) for it in ("do_sample_frames", "fps", "num_frames")]
        if not self.is_video or not (num_frames or any(rule)):
            return super().sample(clip, num_frames)
        names = self.part.valid_kwargs.__annotations__
        options = {it: value for it in names if (value := getattr(self.part, it, None)) is not None}
        options |= {"num_frames": num_frames, "fps": None} if num_frames else {}
        with contextlib.suppress(ValueError, TypeError):  # not every rule can give a number
            metadata = metadata_of(clip.length, clip.fps)
            chosen = as_indices(self.part.sample_frames(metadata=metadata, **options))
            if chosen and len(chosen) == (num_frames or len(chosen)):
                return [min(clip.first + it, clip.last) for it in chosen]
        return clip.evenly(num_frames or min(clip.length, 8), centred=False)


@functools.lru_cache(maxsize=64)
def _changed(model: TracedProcessor, is_bytes: bool) -> Any:
    """An accelerated copy of its part, which takes the call's settings as its own."""
    part = accelerated(detail.limited(model.part, model.limit))
    vars(part).update(_LEVELS if is_bytes else {})
    return part


@functools.lru_cache(maxsize=256)
def _blank_answer(model: TracedProcessor, sizes: tuple[Size, ...], rate: float | None) -> Answer:
    """Its large tensors have no values."""
    survey = Survey()

    def ask(part: Any) -> Answer:
        return model.prompter.ask(part, [model._sample([*map(black, sizes)], sizes[0], rate)])

    try:
        answer = without_decoding(_changed(model, False), ask, survey=survey)
    except MediaError:
        raise
    except (ValueError, RuntimeError) as error:
        if len(set(sizes)) == 1:
            raise UnfitSize(sizes[0], str(error)) from error
        for size in sizes:
            _blank_answer(model, (size,), None)  # which names the one that is at fault, if one is
        cause = f"these images cannot share a batch; batch them apart: {error}"
        raise Unsupported(cause) from error
    geometry = survey.geometry(sizes[:1] if model.is_video else sizes)
    return answer.without_values(survey.resized if len(set(sizes)) == 1 else None, geometry)


def _unpadded(
    geometry: Sequence[Geometry] | None, alone: Sequence[Answer]
) -> list[Geometry] | None:
    """Without the padding that only makes the images of a batch alike."""
    if not geometry:
        return None
    pairs = zip(geometry, [it.geometry[0] if it.geometry else None for it in alone], strict=True)
    return [own if own and own.matrix == it.matrix else it for it, own in pairs]
