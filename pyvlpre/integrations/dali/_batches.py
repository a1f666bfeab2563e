"""From some files to one batch."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pyvlpre.backends.base import Backend
from pyvlpre.batch import Batch, contents_of
from pyvlpre.errors import MediaError
from pyvlpre.integrations.dali._entries import Entry, Image, Settings, Video, open_entry
from pyvlpre.media.gpu.dali.pipelines import DaliError, Decoder, Sample
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.media.source import as_source
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.pipeline.outcomes import outcome
from pyvlpre.pipeline.recipe import Delegated, Planned
from pyvlpre.pipeline.running import Result, execute
from pyvlpre.plan.items import BatchPlan, starts
from pyvlpre.preprocessor import Preprocessor
from pyvlpre.runtime import logger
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
        self, sources: Mapping[int, tuple[Any, Any]], settings: Settings, reports: bool
    ) -> None:
        self._sources, self._settings, self._reports = sources, settings, reports
        self._entries: dict[int, Entry] = {}
        self._decoded: dict[int, list[Pixels]] = {}  # by DALI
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
        family, dtype = self._settings.images.family, self._settings.images.dtype
        while entries := dict(self._entries):
            plan = family.collate([item for it in entries.values() for item in it.plan.items])
            tensors = execute(plan, self._arrivals(entries), backend, dtype, "the batch")
            if entries == self._entries:  # otherwise the layout has changed
                return self._batch(plan, tensors, backend)
        plan = _emptied(family.collate([family.plan((448, 448))]))
        return self._batch(plan, [backend.empty(it, dtype) for it in plan.shapes.values()], backend)

    def _open(self, position: int) -> Entry | MediaError:
        _, source = self._sources[position]
        if not isinstance(source, MediaError):
            source = outcome(functools.partial(as_source, source, f"source {position}"), "")
        if isinstance(source, MediaError):
            return source
        return outcome(lambda: open_entry(source, self._settings), source.name)

    def _put(self, position: int, result: Entry | MediaError) -> None:
        if not isinstance(result, MediaError):
            self._entries[position] = result
        elif self._reports:
            self._errors[position] = result
            self._entries.pop(position, None)
            self._fallbacks.pop(position, None)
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
                    self._decoded[position] = self._entries[position].pixels(result)
                except MediaError as error:
                    self._fallbacks[position] = str(error)

        asked = dict(in_parallel(sample, self._entries))
        self._fallbacks |= {at: it for at, it in asked.items() if isinstance(it, str)}
        if samples := {at: it for at, it in asked.items() if isinstance(it, Sample)}:
            decode(samples)

    def _arrivals(self, entries: Mapping[int, Entry]) -> Arrivals:
        """Goes on past a file that fails, so that one more try is enough."""
        firsts = dict(zip(entries, starts(len(it.frames) for it in entries.values()), strict=True))
        if decoded := self._decoded.items():
            yield [it for at, pixels in decoded for it in enumerate(pixels, firsts[at])]
        left = {at: it for at, it in entries.items() if at not in self._decoded}
        images = {at: it.picture for at, it in left.items() if isinstance(it, Image)}
        for at, result in in_parallel(lambda at: outcome(images[at].load, ""), images):
            if isinstance(result, MediaError):
                self._put(at, result)
            else:
                yield [(firsts[at], result)]
        for at, entry in left.items():
            if isinstance(entry, Video):
                try:
                    yield from entry.decode(firsts[at])
                except Misprediction:
                    self._put(at, outcome(entry.counted_from_the_start, entry.name))
                except MediaError as error:
                    self._put(at, type(error)(*error.args))

    def _batch(self, plan: BatchPlan, tensors: list[torch.Tensor], backend: Backend) -> LoadedBatch:
        entries, recipe = self._entries.values(), self._settings.images
        planned = Planned(recipe, (), recipe.family, plan)
        if any(isinstance(it, Video) for it in entries):
            frames = [frame for it in entries for frame in it.frames]
            times = [time for it in entries for time in it.times]
            planned = planned._replace(frames=frames, timestamps=times)
        own = {it.own_decoder for at, it in self._entries.items() if at not in self._decoded}
        decoders = own | {"dali"} if self._decoded else own
        return LoadedBatch(
            **contents_of(Result(planned, tensors, backend, "+".join(sorted(decoders)))),
            errors=self._errors,
            sources=[self._sources[at][0] for at in self._entries],
            frames_per_source=[len(it.frames) for it in entries],
            fallbacks=self._fallbacks,
        )


def _emptied(plan: BatchPlan) -> BatchPlan:
    """The same inputs, with no rows."""
    shapes = {name: (0, *shape[1:]) for name, shape in plan.shapes.items()}
    inputs: dict[str, Any] = {
        key: [] if isinstance(it, list) else np.empty((0, *it.shape[1:]), it.dtype)
        for key, it in plan.inputs.items()
    }
    return BatchPlan((), shapes, inputs, (), (), (), (), (), {}, plan.unit)


def check_preprocessor(pre: Preprocessor) -> None:
    if not isinstance(pre, Preprocessor):
        raise TypeError(f"pre must be a Preprocessor, not {type(pre).__name__}")
    if isinstance(pre._family, Delegated):
        raise ValueError("DALI works with the presets' families, and this model has none")
