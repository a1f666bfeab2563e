"""Epochs, shards and prefetching."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pyvlpre.backends import backend_for
from pyvlpre.backends.streams import made_aside
from pyvlpre.batch import values_of
from pyvlpre.errors import SourceTypeError, int_from, one_of, positive_int
from pyvlpre.integrations.dali._batches import Assembly, LoadedBatch, check_preprocessor
from pyvlpre.integrations.dali._entries import Recipes
from pyvlpre.media.gpu.dali.pipelines import Decoder, library
from pyvlpre.media.source import SourceLike, as_source, is_source
from pyvlpre.media.video.reading import salvages
from pyvlpre.pipeline import sampling
from pyvlpre.pipeline.outcomes import outcome, reports_errors
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.preprocessor import Preprocessor
from pyvlpre.runtime.prefetch import Prepared, map_ahead


class Loader:
    """Batches of images and videos, decoded by one DALI pipeline. Each pass over it is an epoch.

    Args:
        sources: Files of either kind. Every shard must be given the same, in the same order.
        batch_size: The number of files in a batch. The last of an epoch may have fewer.
        shard_id, num_shards: Together the shards take every file exactly once an epoch.
        even_shards: Gives all shards the same number of batches, as DDP needs.
        shuffle, seed: The order depends only on the seed and the number of the epoch.
        prefetch: How many batches are made ahead of their turn.
        on_error: "report" leaves bad files out, and lists them in `batch.errors`.
        decoder: "pyav" decodes everything with our own decoders, which are exact.
        max_tiles, max_tokens: For each file.
        options: The sampling options of `Preprocessor.video`.
    """

    def __init__(
        self,
        sources: Iterable[SourceLike],
        pre: Preprocessor,
        batch_size: int,
        *,
        shard_id: int = 0,
        num_shards: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        even_shards: bool = True,
        prefetch: int = 2,
        on_error: str = "raise",
        on_damage: str = "raise",
        decoder: str = "dali",
        max_tiles: int | None = None,
        max_tokens: int | None = None,
        **options: Any,
    ) -> None:
        check_preprocessor(pre)
        if unknown := (options.keys() - sampling.OPTIONS) | (options.keys() & {"select"}):
            raise TypeError(f"Loader has no option {min(unknown)!r}")
        self._reports = reports_errors(on_error)
        self._sources = _listed(sources, self._reports)
        self._batch_size = positive_int("batch_size", batch_size)
        if int_from(0, "shard_id", shard_id) >= positive_int("num_shards", num_shards):
            raise ValueError(f"shard_id must be under num_shards ({num_shards}), not {shard_id}")
        self._shard, self._even = slice(shard_id, None, num_shards), even_shards
        self._shuffle, self._seed, self._epoch = shuffle, int_from(0, "seed", seed), 0
        self._prefetch = positive_int("prefetch", prefetch)
        recipe = functools.partial(
            Recipe.checked, pre._model, pre._dtype, max_tiles, max_tokens, color=pre._color
        )
        self._recipes = Recipes(recipe(), recipe(sampling.Sampling.among(options)), on_damage)
        salvages(on_damage)
        self._device = backend_for(pre._device).device
        self._decoder, self._process = None, os.getpid()
        if one_of("decoder", decoder, ("dali", "pyav")) == "dali":
            library()  # a missing DALI is reported now
            self._decoder = Decoder(self._device, min(self._batch_size, len(self._sources)))

    def __len__(self) -> int:
        """The number of batches in an epoch of this shard."""
        shard = slice(0, None, self._shard.step) if self._even else self._shard
        return -(-len(range(len(self._sources))[shard]) // self._batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Gives the next pass this number, as when training resumes. Passes count from 0."""
        self._epoch = int_from(0, "epoch", epoch)

    def __iter__(self) -> Iterator[LoadedBatch]:
        if os.getpid() != self._process:
            raise RuntimeError("a Loader works only in the process that made it")
        order = np.arange(len(self._sources))
        if self._shuffle:
            np.random.default_rng([self._seed, self._epoch]).shuffle(order)
        self._epoch += 1
        own, size = order[self._shard], self._batch_size
        cuts = list(range(size, len(own), size))
        if len(cuts) + 1 < len(self):  # this shard has one file less, and its last batch is full
            cuts.append(len(own) - size // 2)
        batches = (it.tolist() for it in np.split(own, cuts)[: len(self)])

        def prepare(positions: list[int]) -> Prepared[Callable[[], LoadedBatch]]:
            files = {it: self._sources[it] for it in positions}
            assembly = Assembly(files, self._recipes, self._reports)
            make = functools.partial(assembly.make, backend_for(self._device), self._decoder)
            return 0, lambda: made_aside(self._device, make, values_of)

        return (take() for take in map_ahead(prepare, batches, self._prefetch, 0))


def _listed(sources: Iterable[SourceLike], reports: bool) -> list[tuple[Any, Any]]:
    """Each as it was given, and as it is kept. All but paths are read now, while they are open."""
    if is_source(sources):
        raise TypeError("sources must be an iterable of files, not one file or folder")
    listed = []
    for position, source in enumerate(sources):
        kept: Any = source
        if not isinstance(source, str | os.PathLike):
            kept = outcome(functools.partial(as_source, source, f"source {position}"), "")
        if isinstance(kept, SourceTypeError) and not reports:
            raise kept
        listed.append((source, kept))
    if not listed:
        raise ValueError("there are no sources")
    return listed
