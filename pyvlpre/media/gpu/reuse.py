"""Decoders that go on from one run of frames to the next, and from one video to the next.

A hardware decoder is slow to set up. FFmpeg sets up H.264's anew after every flush, and a decoder
that has been drained must be flushed. So the frames that it holds back are pushed out instead, by
giving it the run's keyframe again. That needs an IDR picture, after which nothing earlier counts.
"""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from pyvlpre.media.video.bitstream.h264 import has_idr_picture
from pyvlpre.media.video.container import Packet
from pyvlpre.media.video.pyav import av, packet_of

_MOST_IDLE = 8
_FILLER = -1  # as a timestamp

_idle: list[tuple[Hashable, ReusableDecoder]] = []  # oldest first
_lock = threading.Lock()


@atexit.register  # while CUDA is still there
def forget_decoders() -> None:
    _idle.clear()


class ReusableDecoder:
    """Decodes as FFmpeg's does, but takes a new run after it has been given None."""

    def __init__(self, context: av.VideoCodecContext) -> None:
        self._context = context
        self._keyframe: bytes | None = None  # of the current run
        self._holds_filler = False

    @property
    def skip_frame(self) -> Any:
        return self._context.skip_frame

    @skip_frame.setter
    def skip_frame(self, which: Any) -> None:
        self._context.skip_frame = which

    def decode(self, packet: Packet | None) -> list[av.VideoFrame]:
        context = self._context
        if packet is None:
            frames = self._drain()
        else:
            if self._keyframe is None:
                self._keyframe = bytes(packet)
                if self._holds_filler and not self._starts_afresh():
                    context.flush_buffers()
            frames = context.decode(packet)
        return [frame for frame in frames if frame.pts != _FILLER]

    def _starts_afresh(self) -> bool:
        context, keyframe = self._context, self._keyframe or b""
        return context.name == "h264" and has_idr_picture(keyframe, context.extradata or b"")

    def _drain(self) -> list[av.VideoFrame]:
        context = self._context
        self._holds_filler = self._starts_afresh()
        if self._holds_filler:
            filler = packet_of(self._keyframe or b"")
            filler.pts = _FILLER
            frames = [it for _ in range(context.reorder_depth) for it in context.decode(filler)]
        else:
            frames = context.decode(None)
            context.flush_buffers()
        self._keyframe = None
        return frames


@contextlib.contextmanager
def borrowed(key: Hashable, make: Callable[[], av.VideoCodecContext]) -> Iterator[ReusableDecoder]:
    """A decoder for one whole run. The key must cover everything that `make` tells it.

    One that fails, or is left in the middle of its run, is not used again.
    """
    with _lock:
        found = [n for n, (other, _) in enumerate(_idle) if other == key]
        decoder = _idle.pop(found[-1])[1] if found else None
    decoder = decoder or ReusableDecoder(make())
    yield decoder
    with _lock:
        _idle.append((key, decoder))
        del _idle[:-_MOST_IDLE]
