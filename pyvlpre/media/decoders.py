"""Choosing a decoder."""

import contextlib
from collections.abc import Sequence

import torch

from pyvlpre.errors import one_of
from pyvlpre.media.gpu import nvdec
from pyvlpre.media.gpu.dali import images as dali_images
from pyvlpre.media.gpu.dali import video as dali_video
from pyvlpre.media.image.pictures import Picture, load_all
from pyvlpre.media.pixels import Arrivals
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.reading import load_frames
from pyvlpre.runtime import cancellation
from pyvlpre.runtime.threads import num_threads

DECODERS = ("auto", "pyav", "nvdec", "dali")


def check_decoder(decoder: str, device: torch.device) -> str:
    if one_of("decoder", decoder, DECODERS) == "nvdec" and device.type != "cuda":
        raise ValueError("decoder='nvdec' needs device='cuda'")
    return decoder


def by_position(groups: Arrivals, indices: Sequence[int], first: int = 0) -> Arrivals:
    """Numbers frames by their positions in `indices`, counted from `first`."""
    positions: dict[int, list[int]] = {}
    for position, frame in enumerate(indices, first):
        positions.setdefault(frame, []).append(position)
    with contextlib.closing(groups):
        for group in groups:
            yield [(position, it) for frame, it in group for position in positions[frame]]
            del group


def decode(
    media: Sequence[Picture] | VideoIndex, frames: Sequence[int], decoder: str, device: torch.device
) -> tuple[Arrivals, str]:
    """The images, or these frames, by their positions; and the name of the decoder."""
    groups, name = _decode(media, frames, decoder, device)
    return _interruptible(groups) if cancellation.signals() else groups, name


def _interruptible(groups: Arrivals) -> Arrivals:
    """The kernels cannot be stopped, so they get only one picture for each thread at a time."""
    with contextlib.closing(groups):
        for group in groups:
            for first in range(0, len(group), size := num_threads()):
                cancellation.check()
                yield group[first : first + size]
            del group


def _decode(
    media: Sequence[Picture] | VideoIndex, frames: Sequence[int], decoder: str, device: torch.device
) -> tuple[Arrivals, str]:
    if not isinstance(media, VideoIndex):
        if decoder == "dali":
            return dali_images.load_images(media, device), dali_images.decoder_name(media)
        return load_all(media), "pillow"
    wanted = sorted(set(frames))
    if not (module := media.codec and {"dali": dali_video, "nvdec": nvdec}.get(decoder)):
        return by_position(load_frames(media, wanted), frames), media.decoder
    if obstacle := module.obstacle(media, device):
        raise media.source.error(f"decoder={decoder!r} cannot be used: {obstacle}")
    name = decoder if media.packets else f"{decoder}-sequential"
    return by_position(module.load_frames(media, wanted, device), frames), name
