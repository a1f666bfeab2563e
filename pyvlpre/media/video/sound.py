"""The sound of a part of a video, as a file for other code to load."""

import math
from pathlib import Path

import numpy as np

from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.pyav import av

_UNNOTICED = 0.05  # seconds by which the sound may begin after the first frame


def write_sound(index: VideoIndex, since: float, until: float, rate: int, path: Path) -> str:
    """The times count from the first frame. Returns the name of the file that is to be loaded."""
    from torchcodec.decoders import AudioDecoder, VideoDecoder

    content = index.source.stored
    try:
        decoder = AudioDecoder(content, sample_rate=rate, num_channels=1)
    except ValueError:  # it is silent, and the loader has its own way with that
        if isinstance(content, str):
            return content
        path.write_bytes(content)
        return str(path)
    first = VideoDecoder(content, seek_mode="approximate").metadata.begin_stream_seconds or 0
    start = first + since if since else 0.0
    end = first + until if until < index.duration else None
    begins = decoder.metadata.begin_stream_seconds or 0
    late = min(begins, end or math.inf) - max(start, first)  # seconds, which stay silent
    parts = [np.zeros((1, round(late * rate) if late > _UNNOTICED else 0), np.float32)]
    try:
        parts.append(decoder.get_samples_played_in_range(start, end).data.numpy())
    except RuntimeError as error:
        if "No audio frames" not in str(error):  # as when the range lies outside the sound
            raise index.source.error(f"its sound cannot be decoded: {error}") from error
    if not (samples := np.hstack(parts)).size:
        samples = np.zeros((1, math.ceil((until - since) * rate)), np.float32)
    frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
    frame.sample_rate = rate
    with av.open(str(path), "w", "wav") as file:
        stream = file.add_stream("pcm_f32le", rate, layout="mono")
        file.mux(stream.encode(frame) + stream.encode())
    return str(path)
