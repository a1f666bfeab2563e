"""Video frames through DALI."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.dali import colour, pipelines
from pyvlpre.media.dali.segments import Segment, cut
from pyvlpre.media.index import VideoIndex
from pyvlpre.pixels import Arrivals

_CPU_CODECS = ("mjpeg", "vp8", "vp9")
_GPU_CODECS = ("av1", "h264", "hevc", "mpeg4", "vp8", "vp9")
_BATCH_BYTES = 512 << 20


def obstacle(index: VideoIndex, device: torch.device) -> str | None:
    codecs = _GPU_CODECS if device.type == "cuda" else _CPU_CODECS
    if index.codec not in codecs:
        return f"on {device.type} it decodes {', '.join(codecs)}, not {index.codec}"
    if index.packets is None:
        return "it relies on timestamps, and this video's cannot be trusted"
    if not index.first.is_plain_420 or index.first.colorspace not in colour.LUMA_WEIGHTS:
        return "it needs progressive 8-bit 4:2:0 of even size"
    if index.geometry.upright_size != index.first.size:
        return "it needs square pixels"
    return None


def _batches(segments: Iterator[Segment], most_frames: int) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    for data, frames, positions in segments:
        for start in range(0, len(frames), most_frames):
            part = Segment(data, *(it[start : start + most_frames] for it in (frames, positions)))
            total = sum(len(it.frames) for it in (*batch, part))
            if total > most_frames or len(batch) == pipelines.BATCH_SIZE:
                yield batch
                batch = []
            batch.append(part)
    if batch:
        yield batch


def load_frames(index: VideoIndex, frames: Sequence[int], device: torch.device) -> Arrivals:
    """Yields (frame number, pixels) in groups. `frames` ascend."""
    assert index.packets
    width, height = index.first.size
    correction = None
    with contextlib.closing(cut(index.source, index.packets, frames)) as segments:
        for number, batch in enumerate(
            _batches(segments, max(1, _BATCH_BYTES // (3 * width * height)))
        ):
            positions = [segment.positions for segment in batch]
            if check := number == 0 and positions[0][0] != 0:
                positions[0] = [0, *positions[0]]
            try:
                clips = pipelines.run(
                    "video",
                    device,
                    encoded=[np.frombuffer(segment.data, np.uint8) for segment in batch],
                    frames=[np.array(it, np.int32) for it in positions],
                )
            except pipelines.DaliError as error:
                raise index.source.error(f"DALI cannot decode the video: {error}") from error
            if [it.shape for it in clips] != [(len(it), height, width, 3) for it in positions]:
                raise index.source.error("DALI returned other frames than were asked for")
            if number == 0:
                correction = colour.correction_for(index, batch[0].data, clips[0][0])
                clips[0] = clips[0][int(check) :]
            group = []
            for segment, clip in zip(batch, clips, strict=True):
                for frame, rgb in zip(segment.frames, clip, strict=True):
                    shown = colour.corrected(rgb, correction) if correction else rgb
                    pixels = array_pixels(shown, "HWC", index.source.name)
                    group.append((frame, pixels.oriented(index.geometry.orientation)))
            yield group
