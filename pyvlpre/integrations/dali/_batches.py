"""From some files to one batch."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from pyvlpre.backends.base import Backend
from pyvlpre.batch import Batch, contents_of
from pyvlpre.errors import MediaError
from pyvlpre.integrations.dali._entries import Entry, Recipes, Video, entry_for, open_entry
from pyvlpre.media.gpu.dali.pipelines import DaliError, Decoder, Sample
from pyvlpre.media.source import as_source
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.pipeline.outcomes import outcome
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import Result, run
from pyvlpre.plan.counts import Counts
from pyvlpre.preprocessor import Preprocessor
from pyvlpre.processors.stand_ins import black
from pyvlpre.runtime import limits, logger
from pyvlpre.runtime.workers import in_parallel


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedBatch(Batch):
    """The keys of `errors` and `fallbacks` are positions in the loader's sources."""

    sources: list[Any] = field(repr=False)
    """Those that are in the batch, in its order, as they were given."""
    frames_per_source: list[int]
    """How many entries of `num_tiles` each source has. An image has one."""
    fallbacks: dict[int, str]
    """Why DALI did not decode a source that our own decoder did."""


class Assembly:
    """The making of one batch. Throughout, a file goes by its position in the loader's sources."""

    def __init__(
        self, sources: Mapping[int, tuple[Any, Any]], recipes: Recipes, reports: bool
    ) -> None:
        self._sources, self._recipes, self._reports = sources, recipes, reports
        self._entries: dict[int, Entry] = {}
        self._decoded: dict[int, Planned] = {}  # by DALI
        self._fallbacks: dict[int, str] = {}
        self._errors: dict[int, MediaError] = {}

    def make(self, backend: Backend, decoder: Decoder | None) -> LoadedBatch:
        opened = dict(in_parallel(self._open, self._sources))
        for position in self._sources:
            self._put(position, opened[position])
        if decoder:
            self._decode_with_dali(decoder, backend.device)
        for position, reason in self._fallbacks.items():
            logger.debug("%s: not decoded by DALI: %s", self._entries[position].name, reason)
        with contextlib.suppress(MediaError, Misprediction):
            return self._batch(backend)
        for position, entry in list(self._entries.items()):  # each alone, to find the bad ones
            alone = functools.partial(run, self._planned(position), Runner(backend))
            result = outcome(alone, entry.name)
            self._put(position, entry_for(result.planned) if isinstance(result, Result) else result)
        return self._batch(backend)

    def _planned(self, position: int) -> Planned:
        return self._decoded.get(position) or self._entries[position].planned

    def _open(self, position: int) -> Entry | MediaError:
        _, source = self._sources[position]
        if not isinstance(source, MediaError):
            source = outcome(functools.partial(as_source, source, f"source {position}"), "")
        if isinstance(source, MediaError):
            return source
        return outcome(lambda: open_entry(source, self._recipes), source.name)

    def _put(self, position: int, result: Entry | MediaError) -> None:
        if not isinstance(result, MediaError):
            self._entries[position] = result
        elif self._reports:
            self._errors[position] = result
            self._entries.pop(position, None)
            self._fallbacks.pop(position, None)
            self._decoded.pop(position, None)
        else:
            raise result

    def _decode_with_dali(self, decoder: Decoder, device: torch.device) -> None:
        """Whatever goes wrong here, our own decoder gives the verdict on the file."""

        def sample(position: int) -> Sample | str:
            entry = self._entries[position]
            try:
                return entry.obstacle(device) or entry.sample()
            except (MediaError, Misprediction) as error:
                return str(error)

        def decode(samples: dict[int, Sample]) -> None:
            try:
                results = decoder.run(list(samples.values()))
            except DaliError as error:
                if len(samples) == 1:
                    self._fallbacks |= dict.fromkeys(samples, f"it failed: {error}")
                    return
                numbered, middle = list(samples.items()), len(samples) // 2
                for half in (numbered[:middle], numbered[middle:]):
                    decode(dict(half))
                return
            for position, result in zip(samples, results, strict=True):
                try:
                    self._decoded[position] = self._entries[position].with_pixels(result)
                except MediaError as error:
                    self._fallbacks[position] = str(error)

        asked = dict(in_parallel(sample, self._entries))
        self._fallbacks |= {at: it for at, it in asked.items() if isinstance(it, str)}
        if samples := {at: it for at, it in asked.items() if isinstance(it, Sample)}:
            decode(samples)

    def _batch(self, backend: Backend) -> LoadedBatch:
        entries, recipe = self._entries.values(), self._recipes.images
        runner = Runner(backend, name="the batch")
        if parts := [self._planned(it) for it in self._entries]:
            tiles = sum(sum(it.counts.num_tiles) for it in parts)
            limits.check_output(sum(it.nbytes for it in parts), runner.name, tiles)
            counted = [it.counted for it in parts]
            counts, pixels, inputs = parts[0].model.run(counted, runner, recipe.dtype, None)
        else:  # the usual inputs, with no rows
            _, pixels, inputs, _ = run(
                recipe._replace(max_tokens=None).plan([black((448, 448))]), runner
            )
            counts = Counts((), (), (), (), (), "tile", None, 0, 0, ())
            emptied = {
                id(it): it[:0] if getattr(it, "ndim", isinstance(it, list)) else it
                for it in inputs.values()
            }
            pixels, inputs = (
                emptied[id(pixels)],
                {name: emptied[id(it)] for name, it in inputs.items()},
            )
        planned = Planned(recipe, (), recipe.model, counts)
        if any(isinstance(it, Video) for it in entries):
            frames = [frame for it in entries for frame in it.frames]
            times = [time for it in entries for time in it.times]
            planned = planned._replace(frames=frames, timestamps=times)
        each = [it.planned.geometry for it in entries]
        geometry = None if None in each else [it for own in each for it in own or ()]
        own = {it.own_decoder for at, it in self._entries.items() if at not in self._decoded}
        runner.ran = "+".join(sorted(own | {"dali"} if self._decoded else own))
        contents = contents_of(Result(planned, pixels, inputs, runner))
        contents["geometry"] = geometry
        return LoadedBatch(
            **contents,
            errors=self._errors,
            sources=[self._sources[at][0] for at in self._entries],
            frames_per_source=[len(it.frames) for it in entries],
            fallbacks=self._fallbacks,
        )


def check_preprocessor(pre: Preprocessor) -> None:
    if not isinstance(pre, Preprocessor):
        raise TypeError(f"pre must be a Preprocessor, not {type(pre).__name__}")
