"""NVDEC through PyAV: the same packets as on the CPU, and NV12 frames that stay on the GPU.

FFmpeg writes each frame on CUDA's default stream, into memory that it reuses once the frame is
dropped. So a frame is copied to torch's memory on that same stream, where the copy comes after the
write and before the reuse, and the caller's stream then waits for the default one.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from pyvlpre.media.index import VideoIndex
from pyvlpre.media.pyav import av
from pyvlpre.pixels import Pixels, Plane

# Their standards define every bit of the output. Older codecs leave the inverse transform open.
_EXACT_CODECS = ("h264", "hevc", "vp8", "vp9")

# Each open decoder holds GPU memory, and a GPU has at most seven engines.
_FOR_A_VIDEO, _FOR_THE_PROCESS = 8, 16
_permits, _turn = threading.Semaphore(_FOR_THE_PROCESS), threading.Lock()


def serves(device: torch.device) -> bool:
    return device.type == "cuda"


def obstacle(index: VideoIndex) -> str | None:
    """Why NVDEC would not give the CPU's pixels, if it would not."""
    if not hasattr(av.VideoFrame, "sw_format"):
        return "it needs PyAV 18"
    if index.codec not in _EXACT_CODECS:
        return f"it decodes only {', '.join(_EXACT_CODECS)} exactly, not {index.codec}"
    if index.readable is not None:
        return "it conceals damage in its own way"
    if index.first.matrix is None:
        return "it needs progressive 8-bit 4:2:0 of even size, in BT.601 or BT.709, on x86-64"
    if index.geometry.upright_size != index.first.size:
        return "it needs square pixels"
    return None


@contextlib.contextmanager
def reserved(runs: int) -> Iterator[int]:
    """Waits until a video may have decoders, and tells how many."""
    count = min(runs, _FOR_A_VIDEO)
    with contextlib.ExitStack() as held:
        with _turn:  # or two callers could each hold a part, and wait for the other's
            for _ in range(count):
                held.enter_context(_permits)
        yield count


class Nvdec:
    def __init__(self, index: VideoIndex, device: torch.device) -> None:
        self._index = index
        self._device = device

    def settings(self) -> Any:
        """Call on the thread that opens the file, since it makes torch's context current there.

        FFmpeg can also ask for the primary context itself, but refuses one that torch has started.
        """
        torch.cuda.set_device(self._device)
        torch.cuda.default_stream(self._device).query()
        return av.codec.hwaccel.HWAccel(
            "cuda",
            device=str(self._device.index or 0),
            allow_software_fallback=False,
            options={"primary_ctx": "0", "current_ctx": "1"},
            is_hw_owned=True,
        )

    def pixels(self, frame: av.VideoFrame) -> Pixels:
        first = self._index.first
        stored = frame.sw_format or frame.format
        if stored.name != "nv12" or not first.resembles(frame):
            raise self._index.source.error("NVDEC cannot follow a change of size or colour format")
        default = torch.cuda.default_stream(self._device)
        # On leaving, the stream's guard selects the thread's device, which may be an unused GPU.
        with torch.cuda.device(self._device), torch.cuda.stream(default):
            # PyAV refuses the stream that torch would pass to __dlpack__, so it gets no say.
            luma, chroma = (
                torch.utils.dlpack.from_dlpack(plane.__dlpack__())
                .clone(memory_format=torch.contiguous_format)
                .view(-1)
                for plane in frame.planes
            )
        width = frame.width
        planes = (Plane(luma, 0, 1, width), Plane(chroma, 0, 2, width), Plane(chroma, 1, 2, width))
        return Pixels(first.size, planes, first.matrix).oriented(self._index.geometry.orientation)

    def hand_over(self) -> None:
        """Call on the consuming thread, before it uses pixels."""
        torch.cuda.current_stream(self._device).wait_stream(torch.cuda.default_stream(self._device))
