"""Video frames through DALI."""

import contextlib
from collections.abc import Iterator, Sequence

import torch

from pyvlpre.media.arrays import array_pixels
from pyvlpre.media.gpu import nvdec
from pyvlpre.media.gpu.dali import colour, pipelines
from pyvlpre.media.gpu.dali.segments import Segment, cut
from pyvlpre.media.pixels import Arrivals, Pixels
from pyvlpre.media.video.colours import LUMA_WEIGHTS
from pyvlpre.media.video.index import VideoIndex

_CPU_CODECS = ("mjpeg", "vp8", "vp9")
_GPU_CODECS = ("av1", "h264", "hevc", "mpeg4", "vp8", "vp9")
_BATCH_BYTES = 512 << 20


def obstacle(index: VideoIndex, device: torch.device) -> str | None:
    codecs = _GPU_CODECS if device.type == "cuda" else _CPU_CODECS
    if index.codec not in codecs:
        return f"on {device.type} it decodes {', '.join(codecs)}, not {index.codec}"
    if index.packets is None:
        return "it relies on timestamps, and this video's cannot be trusted"
    if not index.first.is_plain_420 or index.first.colorspace not in LUMA_WEIGHTS:
        return "it needs progressive 8-bit 4:2:0 of even size"
    if work := index.work_for_the_cpu():
        return work
    return nvdec.beyond_the_gpu(index, device) if device.type == "cuda" else None


def most_frames(index: VideoIndex) -> int:
    """DALI gives all that it is asked for at once."""
    width, height = index.first.size
    return max(1, _BATCH_BYTES // (3 * width * height))


def _batches(segments: Iterator[Segment], most: int) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    for data, frames, positions in segments:
        for start in range(0, len(frames), most):
            part = Segment(data, *(it[start : start + most] for it in (frames, positions)))
            total = sum(len(it.frames) for it in (*batch, part))
            if total > most or len(batch) == pipelines.BATCH_SIZE:
                yield batch
                batch = []
            batch.append(part)
    if batch:
        yield batch


class DaliVideo:
    """Asks DALI for the segments of one video, and takes what it gives, in the same order.

    The first segment is also decoded at its keyframe, to compare the colours with FFmpeg's.
    """

    def __init__(self, index: VideoIndex) -> None:
        self._index = index
        self._first: Segment | None = None
        self._correction: list[list[float]] | None = None

    def sample_of(self, segment: Segment) -> pipelines.Sample:
        self._first = self._first or segment
        extra = [0] if segment is self._first and segment.positions[0] else []
        return pipelines.Sample(segment.data, extra + segment.positions)

    def pixels_of(self, segment: Segment, decoded: torch.Tensor) -> list[tuple[int, Pixels]]:
        """With their frame numbers."""
        index = self._index
        width, height = index.first.size
        if decoded.shape != (len(self.sample_of(segment).frames), height, width, 3):
            raise index.source.error("DALI returned other frames than were asked for")
        if segment is self._first:
            self._correction = colour.correction_for(index, segment.data, decoded[0])
        numbered = []
        for frame, rgb in zip(segment.frames, decoded[-len(segment.frames) :], strict=True):
            shown = colour.corrected(rgb, self._correction) if self._correction else rgb
            pixels = array_pixels(shown, "HWC", index.source.name)
            numbered.append((frame, pixels.oriented(index.geometry.orientation)))
        return numbered


def load_frames(index: VideoIndex, frames: Sequence[int], device: torch.device) -> Arrivals:
    """Yields (frame number, pixels) in groups. `frames` ascend."""
    assert index.packets
    clip = DaliVideo(index)
    with contextlib.closing(cut(index.source, index.packets, frames)) as segments:
        for batch in _batches(segments, most_frames(index)):
            try:
                decoded = pipelines.run(device, [clip.sample_of(it) for it in batch])
            except pipelines.DaliError as error:
                raise index.source.error(f"DALI cannot decode the video: {error}") from error
            yield [it for numbered in map(clip.pixels_of, batch, decoded) for it in numbered]
