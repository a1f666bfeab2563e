"""Choosing a decoder."""

import bisect
import contextlib
from collections.abc import Sequence

import torch

from pyvlpre.errors import one_of
from pyvlpre.media.gpu import nvdec
from pyvlpre.media.gpu.dali import images as dali_images
from pyvlpre.media.gpu.dali import video as dali_video
from pyvlpre.media.image.loading import load_all
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.pixels import Arrivals
from pyvlpre.media.video.index import Frames
from pyvlpre.media.video.reading import load_frames
from pyvlpre.runtime import cancellation
from pyvlpre.runtime.threads import num_threads

DECODERS = ("auto", "pyav", "nvdec", "dali")

Media = Sequence[Picture] | Frames


def check_decoder(decoder: str, device: torch.device) -> str:
    if one_of("decoder", decoder, DECODERS) == "nvdec" and device.type != "cuda":
        raise ValueError("decoder='nvdec' needs device='cuda'")
    return decoder


def decode(
    media: Sequence[Media], wanted: Sequence[int], decoder: str, device: torch.device
) -> tuple[Arrivals, str]:
    """The pictures of all the media are numbered in a row, and `wanted` ascends. Also returns the
    name of the decoder."""
    if len(media) == 1 and len(wanted) == len(media[0]):
        groups, name = _decode(media[0], decoder, device)
    else:
        parts = [(*_decode(it, decoder, device), numbers) for it, numbers in _parts(media, wanted)]
        name = next((it for _, it, _ in parts if it != "pillow"), "pillow")
        groups = _one_after_another([(it, numbers) for it, _, numbers in parts])
    is_divided = cancellation.signals() and device.type == "cpu"
    return _interruptible(groups) if is_divided else groups, name


def _parts(media: Sequence[Media], wanted: Sequence[int]) -> list[tuple[Media, Sequence[int]]]:
    """Each with its pictures' numbers. All the images are one, so that they decode in parallel."""
    parts: list[tuple[Media, Sequence[int]]] = []
    images, end = dict[int, Picture](), 0
    for it in media:
        first, end = end, end + len(it)
        if not (own := wanted[bisect.bisect_left(wanted, first) : bisect.bisect_left(wanted, end)]):
            continue
        if isinstance(it, Frames):
            parts.append((Frames(it.video, [it.numbers[n - first] for n in own]), own))
        elif it[0].is_stack:
            parts.append((it, range(first, end)))
        else:
            images |= {n: it[n - first] for n in own}
    return [*parts, (list(images.values()), list(images))] if images else parts


def _one_after_another(parts: Sequence[tuple[Arrivals, Sequence[int]]]) -> Arrivals:
    for groups, numbers in parts:
        with contextlib.closing(groups):
            for group in groups:
                yield [(numbers[position], it) for position, it in group]
                del group


def _by_position(groups: Arrivals, indices: Sequence[int]) -> Arrivals:
    """Numbers frames by their positions in `indices`."""
    positions: dict[int, list[int]] = {}
    for position, frame in enumerate(indices):
        positions.setdefault(frame, []).append(position)
    with contextlib.closing(groups):
        for group in groups:
            yield [(position, it) for frame, it in group for position in positions[frame]]
            del group


def _interruptible(groups: Arrivals) -> Arrivals:
    """The CPU's kernels cannot be stopped, so they get one picture for each thread at a time."""
    with contextlib.closing(groups):
        for group in groups:
            for first in range(0, len(group), size := num_threads()):
                cancellation.check()
                yield group[first : first + size]
            del group


def _decode(media: Media, decoder: str, device: torch.device) -> tuple[Arrivals, str]:
    if not isinstance(media, Frames):
        if decoder == "dali" and not all(it.in_memory for it in media):
            return dali_images.load_images(media, device), dali_images.decoder_name(media)
        return load_all(media, device if device.type == "cuda" else None), "pillow"
    index, frames = media.video, media.numbers
    wanted = sorted(set(frames))
    if not (module := index.codec and {"dali": dali_video, "nvdec": nvdec}.get(decoder)):
        return _by_position(load_frames(index, wanted), frames), index.decoder
    if obstacle := module.obstacle(index, device):
        raise index.source.error(f"decoder={decoder!r} cannot be used: {obstacle}")
    name = decoder if index.packets else f"{decoder}-sequential"
    return _by_position(module.load_frames(index, wanted, device), frames), name
