"""Choosing a decoder."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from pyvlpre.errors import MediaError, one_of
from pyvlpre.media import nvdec
from pyvlpre.media.dali import images as dali_images
from pyvlpre.media.dali import video as dali_video
from pyvlpre.media.images import Picture, load_all
from pyvlpre.media.index import VideoIndex
from pyvlpre.media.seeking import Misprediction
from pyvlpre.media.video import load_frames
from pyvlpre.pixels import Arrivals

T = TypeVar("T")

DECODERS = ("auto", "pyav", "nvdec", "dali")


def check_decoder(decoder: str, device: torch.device) -> str:
    if one_of("decoder", decoder, DECODERS) == "nvdec" and not nvdec.serves(device):
        raise ValueError("decoder='nvdec' needs device='cuda'")
    return decoder


def decode_images(
    pictures: Sequence[Picture], decoder: str, device: torch.device
) -> tuple[Arrivals, str]:
    if decoder == "dali":
        return dali_images.load_images(pictures, device), dali_images.decoder_name(pictures)
    return load_all(pictures), "pillow"


def decode_video(
    index: VideoIndex,
    indices: Sequence[int],
    decoder: str,
    device: torch.device,
    consume: Callable[[Arrivals], T],
) -> tuple[T, str]:
    """Gives `consume` the frames by their positions in `indices`; a second time if NVDEC, chosen
    automatically, fails. Returns its result and the name of the decoder that served it."""
    positions: dict[int, list[int]] = {}
    for position, frame in enumerate(indices):
        positions.setdefault(frame, []).append(position)
    wanted = sorted(positions)
    suffix = "" if index.packets else "-sequential"

    def by_position(groups: Arrivals) -> Arrivals:
        with contextlib.closing(groups):
            for group in groups:
                yield [(position, it) for frame, it in group for position in positions[frame]]
                del group

    def refuse(obstacle: str | None) -> None:
        if obstacle:
            raise index.source.error(f"decoder={decoder!r} cannot be used: {obstacle}")

    if decoder == "dali":
        refuse(dali_video.obstacle(index, device))
        return consume(by_position(dali_video.load_frames(index, wanted, device))), "dali"
    if decoder == "nvdec" or (decoder == "auto" and nvdec.serves(device)):
        with contextlib.suppress(*(MediaError, Misprediction) if decoder == "auto" else ()):
            refuse(nvdec.obstacle(index))
            frames = load_frames(index, wanted, nvdec.Nvdec(index, device))
            with torch.cuda.device(device):  # the decoder selects it, perhaps on this thread
                return consume(by_position(frames)), "nvdec" + suffix
    return consume(by_position(load_frames(index, wanted))), "pyav" + suffix
