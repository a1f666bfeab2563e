"""The hand-off to a vision encoder."""

import collections
from collections.abc import Callable, Iterable, Iterator

import torch

from pyvlpre.batch import Batch
from pyvlpre.errors import positive_int


def encode_tiles(
    encoder: Callable[[torch.Tensor], torch.Tensor],
    batches: Batch | Iterable[Batch],
    chunk_size: int,
    *,
    pad: bool = False,
) -> Iterator[list[torch.Tensor]]:
    """Runs `encoder` over the tiles of many batches, `chunk_size` at a time.

    Chunks run across images and batches, so only the last can be short. Batches are taken as they
    are needed, which overlaps the encoder with `Preprocessor.videos`.

    Args:
        encoder: Takes [tiles, 3, height, width], and returns a row for each tile. It may reuse its
            output buffer.
        pad: Fills the last chunk with zeros, for an engine of fixed shape.

    Yields:
        For each batch in order, the features of each of its images or frames.
    """
    size = positive_int("chunk_size", chunk_size)
    return _encode(encoder, [batches] if isinstance(batches, Batch) else batches, size, pad)


def _tiles(batch: Batch) -> list[torch.Tensor]:
    if batch._unit != "tile":
        raise ValueError("this family has patches, not tiles; its encoder takes `model_inputs`")
    return batch.split(batch.pixel_values.flatten(0, -4))


def _take(queue: collections.deque[torch.Tensor], count: int) -> torch.Tensor:
    parts = []
    while count:
        part = queue.popleft()
        if len(part) > count:
            queue.appendleft(part[count:])
        parts.append(part[:count])
        count -= len(parts[-1])
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _encode(
    encoder: Callable[[torch.Tensor], torch.Tensor], batches: Iterable[Batch], size: int, pad: bool
) -> Iterator[list[torch.Tensor]]:
    tiles: collections.deque[torch.Tensor] = collections.deque()
    features: collections.deque[torch.Tensor] = collections.deque()
    owed: collections.deque[list[int]] = collections.deque()

    def run(count: int) -> Iterator[list[torch.Tensor]]:
        chunk = _take(tiles, count)
        if pad and count < size:
            chunk = torch.cat([chunk, chunk.new_zeros((size - count, *chunk.shape[1:]))])
        output = encoder(chunk)
        if not isinstance(output, torch.Tensor) or output.shape[:1] != chunk.shape[:1]:
            got = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
            raise ValueError(f"the encoder must return a tensor of {len(chunk)} rows, not {got}")
        features.append(output[:count].clone())
        while owed and sum(owed[0]) <= sum(map(len, features)):
            yield [_take(features, rows) for rows in owed.popleft()]

    for batch in batches:
        tiles.extend(_tiles(batch))
        owed.append(batch.num_tiles)
        for _ in range(sum(map(len, tiles)) // size):
            yield from run(size)
    if tiles:
        yield from run(sum(map(len, tiles)))
