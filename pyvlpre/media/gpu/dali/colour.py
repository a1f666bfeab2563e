"""DALI 2.4 converts all video to RGB as if it were BT.601. This undoes that for other matrices."""

from __future__ import annotations

import contextlib
import warnings

import numpy as np
import torch
from numpy.typing import NDArray

from pyvlpre.media.source import Source
from pyvlpre.media.video.colours import LUMA_WEIGHTS
from pyvlpre.media.video.container import Container
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.pyav import av, reformatted

_BT601 = 6
_TOLERANCE = 4.0  # in levels, between the means of 16 x 16 blocks


def is_bt601(colorspace: int) -> bool:
    return LUMA_WEIGHTS.get(colorspace) == LUMA_WEIGHTS[_BT601]


def _to_yuv(colorspace: int) -> NDArray[np.float64]:
    red, blue = LUMA_WEIGHTS[colorspace]
    luma = np.array([red, 1 - red - blue, blue])
    return np.array([luma, (np.eye(3)[2] - luma) / (1 - blue), (np.eye(3)[0] - luma) / (1 - red)])


def _block_means(rgb: torch.Tensor) -> torch.Tensor:
    planes = rgb.permute(2, 0, 1).float()
    return torch.nn.functional.avg_pool2d(planes, 16, ceil_mode=True).cpu()


def correction_for(
    index: VideoIndex, segment: bytes, first: torch.Tensor
) -> list[list[float]] | None:
    """Compares DALI's first frame of a segment with FFmpeg's. That tells which matrix DALI used,
    and refuses any other difference, such as a wrong range."""
    source = Source(index.source.name, segment)
    with contextlib.closing(Container(source, quick=True)) as container:
        decoder = container.stream.codec_context
        frame: av.VideoFrame = (decoder.decode(next(container.packets())) + decoder.decode(None))[0]
    seen = _block_means(first)

    def distance(colorspace: int) -> float:
        frame.colorspace = colorspace
        rgb = reformatted(frame, (frame.width, frame.height), "rgb24", "bilinear").to_ndarray()
        expected = _block_means(torch.from_numpy(rgb))
        return float((expected - seen).abs().mean()) if expected.shape == seen.shape else np.inf

    stated = index.first.colorspace
    as_bt601, as_stated = distance(_BT601), distance(stated)
    if min(as_bt601, as_stated) > _TOLERANCE:
        raise index.source.error("DALI's colours differ from FFmpeg's; use decoder='auto'")
    if is_bt601(stated) or as_stated < as_bt601 - 1:
        return None
    warnings.warn(
        "DALI converts this video's colours as BT.601. They are corrected, except the most "
        "saturated, which DALI has clipped. decoder='auto' is exact.",
        stacklevel=1,
    )
    return (np.linalg.inv(_to_yuv(stated)) @ _to_yuv(_BT601)).tolist()


def corrected(rgb: torch.Tensor, matrix: list[list[float]]) -> torch.Tensor:
    red, green, blue = rgb.float().unbind(-1)
    mixed = torch.stack([r * red + g * green + b * blue for r, g, b in matrix], -1)
    return mixed.round_().clamp_(0, 255).to(torch.uint8)
