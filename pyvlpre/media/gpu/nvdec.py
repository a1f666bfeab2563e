"""NVDEC through PyAV: the same packets as on the CPU, and frames that stay on the GPU.

FFmpeg writes each frame on CUDA's default stream, into memory that it reuses once the frame is
dropped. So a frame is copied to torch's memory on that same stream, where the copy comes after the
write and before the reuse, and the caller's stream then waits for the default one.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pyvlpre.errors import MediaError
from pyvlpre.media.gpu import reuse
from pyvlpre.media.pixels import Arrivals, Coded, Pixels, Plane
from pyvlpre.media.video import reading
from pyvlpre.media.video.colours import LUMA_WEIGHTS, deep_tables, settle_matrix
from pyvlpre.media.video.container import Container
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.opening import HardwareError
from pyvlpre.media.video.pyav import av, nvdec_fault
from pyvlpre.media.video.runs import runs_for

# Their standards define every bit of the output. Older codecs leave the inverse transform open.
_EXACT_CODECS = ("h264", "hevc", "vp8", "vp9")

_CHANGED = "NVDEC cannot follow a change of size or colour format"

# Each open decoder holds GPU memory, and a GPU has at most seven engines.
_FOR_A_VIDEO, _FOR_THE_PROCESS = 8, 16
_permits, _turn = threading.Semaphore(_FOR_THE_PROCESS), threading.Lock()
_turn_to_log = threading.Lock()


@functools.cache
def driver_fault() -> str | None:
    try:
        ctypes.CDLL("libnvcuvid.so.1")
    except OSError as error:
        return (
            f"the driver's video library does not load ({error}); a container needs 'video' in "
            "NVIDIA_DRIVER_CAPABILITIES"
        )
    return None


def beyond_the_gpu(index: VideoIndex, device: torch.device) -> str | None:
    """What the GPU lacks, by the table in NVIDIA's NVDEC Application Note (SDK 13.0)."""
    generation = torch.cuda.get_device_capability(device)
    if index.codec == "av1" and (generation < (8, 6) or generation[0] == 9):
        return "this GPU does not decode av1"
    large = index.codec in ("av1", "hevc", "vp9") or (index.codec == "h264" and generation[0] >= 10)
    if not large and max(index.first.size) > 4096:
        return f"this GPU does not decode {index.codec} with a side over 4096 pixels"
    return driver_fault()


def obstacle(index: VideoIndex, device: torch.device) -> str | None:
    """Why NVDEC would not give the CPU's pixels, if it would not."""
    if fault := nvdec_fault():
        return f"it {fault}"
    if index.codec not in _EXACT_CODECS:
        return f"it decodes only {', '.join(_EXACT_CODECS)} exactly, not {index.codec}"
    if index.readable is not None:
        return "it conceals damage in its own way"
    is_deep = (
        bool(index.ten_bits) and index.codec == "hevc" and index.first.colorspace in LUMA_WEIGHTS
    )
    if not is_deep and (index.first.matrix is None or index.first.interlaced):
        return (
            "it needs progressive 4:2:0 of even size: 10-bit HEVC, or 8 bits in BT.601 or BT.709 "
            "on x86-64"
        )
    colours = index.geometry.colours
    needs_profile = colours and colours.profile and not colours.signal().is_hdr
    if work := index.work_for_the_cpu(converts_colours=is_deep and not needs_profile):
        return work
    return beyond_the_gpu(index, device)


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

    def decoder(self, container: Container) -> contextlib.AbstractContextManager[Any]:
        """One that is idle after a stream with the same parameters, or else a new one."""
        index, stream = self._index, container.stream.codec_context
        depth = index.packets.reorder_depth if index.packets else 0

        def make() -> av.VideoCodecContext:
            try:
                context: Any = av.CodecContext.create(index.codec, "r", hwaccel=self.settings())
            except (av.FFmpegError, NotImplementedError) as error:
                raise HardwareError(index.source.name, error) from error
            context.extradata, context.thread_count = stream.extradata, 1
            context.colorspace, context.color_range = stream.colorspace, stream.color_range
            context.reorder_depth = depth
            return context

        colours = stream.colorspace, stream.color_range
        key = self._device, index.codec, stream.extradata, colours, index.first, depth
        return reuse.borrowed(key, make)

    def explained(self, failure: HardwareError) -> MediaError:
        """FFmpeg gives its reasons only in its log, so this fails once more with the log on."""
        with _turn_to_log, av.logging.Capture() as log:
            level = av.logging.get_level()
            av.logging.set_level(av.logging.ERROR)
            try:
                with contextlib.suppress(MediaError, av.FFmpegError):
                    container = Container(self._index.source, quick=True, hwaccel=self.settings())
                    with contextlib.closing(container):
                        container.decoder(1).decode(next(container.packets()))
            finally:
                av.logging.set_level(level)
        reasons = dict.fromkeys(message.strip() for _, _, message in log)
        return MediaError("; ".join([str(failure), *reasons]))

    def pixels(self, frame: av.VideoFrame) -> Pixels:
        index, stored = self._index, frame.sw_format or frame.format
        colours, step = index.geometry.colours, 2 if index.ten_bits else 1
        is_expected = stored.name == ("p010le" if index.ten_bits else "nv12")
        if not (is_expected and index.first.resembles(frame)):
            raise index.source.error(_CHANGED)
        planes, size, pixels = self._planes(frame, step), index.first.size, None
        if not (colours and colours.conversion(frame)):
            coded = index.ten_bits and Coded(size, planes, colours=index.ten_bits)
            pixels = coded.pixels if coded else Pixels(size, planes, index.first.matrix)
        elif index.ten_bits:
            settle_matrix(frame, colours)
            if found := deep_tables(frame, colours):
                pixels = Coded(size, planes, tables=found[0], matrix=found[1]).pixels
        if not pixels:
            raise index.source.error(_CHANGED)
        return pixels.oriented(index.geometry.orientation)

    def _planes(self, frame: av.VideoFrame, step: int) -> tuple[Plane, ...]:
        """In torch's memory. A sample takes `step` bytes, and U and V lie in pairs."""
        default, length = torch.cuda.default_stream(self._device), step * frame.width
        # On leaving, the stream's guard selects the thread's device, which may be an unused GPU.
        with torch.cuda.device(self._device), torch.cuda.stream(default):
            luma, chroma = (
                torch.as_tensor(_Rows(plane, length), device=self._device)
                .clone(memory_format=torch.contiguous_format)
                .view(-1)
                for plane in frame.planes
            )
        u, v = (Plane(chroma, offset, 2 * step, length) for offset in (0, step))
        return Plane(luma, 0, step, length), u, v


class _Rows:
    """A plane's bytes, by their address on the GPU. PyAV 19 cannot export them by DLPack."""

    def __init__(self, plane: Any, length: int) -> None:
        self._plane = plane  # which keeps the frame for as long as torch needs it
        self.__cuda_array_interface__ = {
            "shape": (plane.height, length),
            "strides": (plane.line_size, 1),
            "typestr": "|u1",
            "data": (plane.buffer_ptr, False),
            "version": 2,
        }


def load_frames(index: VideoIndex, wanted: Sequence[int], device: torch.device) -> Arrivals:
    hardware = Nvdec(index, device)
    runs = runs_for(index.packets, wanted, _FOR_A_VIDEO) if index.packets else ()
    with torch.cuda.device(device):  # the decoder selects it, perhaps on this thread
        try:
            with (
                reserved(len(runs) or 1) as most,
                contextlib.closing(reading.load_frames(index, wanted, hardware, most)) as groups,
            ):
                for group in groups:
                    torch.cuda.current_stream(device).wait_stream(torch.cuda.default_stream(device))
                    yield group
                    del group
        except HardwareError as error:
            raise hardware.explained(error) from error
