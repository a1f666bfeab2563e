"""PyAV, and all that differs between its versions.

It is imported on first use, so that work on images neither loads FFmpeg nor needs it.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from pyvlpre.media.video import swscale
from pyvlpre.plan import Size
from pyvlpre.runtime.versions import release_of

if TYPE_CHECKING:
    import av
else:

    class _Deferred:
        def __getattr__(self, name: str) -> Any:
            return getattr(importlib.import_module("av"), name)

    av = _Deferred()

__all__ = ["av"]

_FOR_NVDEC = 18  # no version before it can leave frames on the GPU
_PALETTE, _NEW_EXTRADATA = 0, 1  # kinds of a packet's side data
FULL_RANGE = 2
_PLANAR = re.compile(r"yuv[aj]?4\d0p(\d+le)?")


@functools.cache
def _is_before(*release: int) -> bool:
    return release_of("av") < release


def _has_ffmpeg_8() -> bool:
    return av.library_versions["libavformat"][0] >= 62


def nvdec_fault() -> str | None:
    if release_of("av")[0] >= _FOR_NVDEC:
        return None
    return f"needs PyAV {_FOR_NVDEC} or later, not {av.__version__}: pip install --upgrade av"


def opening_options(options: dict[str, str], quick: bool) -> dict[str, Any]:
    """For `av.open`. `quick` asks it not to decode frames in order to learn their details."""
    result: dict[str, Any] = {"container_options": options}
    if quick and not _is_before(17, 1):  # these crash if a file reveals a stream late, as FLV does
        result["options"] = {"skip_frame": "all"}
    if _is_before(19):
        result["metadata_errors"] = "ignore"  # in tags that are not UTF-8
    return result


def pass_over(stream: Any) -> None:
    """Spares reading the stream's packets, where that can be asked for."""
    if not _is_before(17, 1):
        stream.discard = av.stream.Discard.all


def expect_reordering(decoder: av.VideoCodecContext, depth: int) -> None:
    """For H.264's decoder, before it is opened. If strict, it expects all that the level allows."""
    if _is_before(17):
        decoder.options = {**decoder.options, "strict": "strict"}
    else:
        decoder.reorder_depth = max(decoder.reorder_depth, depth)


def index_entries(stream: Any) -> Any:
    """FFmpeg's table of its packets, where that can be had."""
    return getattr(stream, "index_entries", None)


def tells_mp4_durations() -> bool:
    """FFmpeg 7 guesses those of reordered frames from the rate."""
    return _has_ffmpeg_8()


def changes_the_decoder(packet: av.Packet[Any]) -> bool:
    if not _is_before(16):
        return packet.has_sidedata("new_extradata") or packet.has_sidedata("palette")
    own = _Packet.from_address(_address_of(packet))
    return any(it.type in (_PALETTE, _NEW_EXTRADATA) for it in own.side_data[: own.side_data_elems])


def primaries_and_transfer(frame: av.VideoFrame) -> tuple[int, int]:
    if not _is_before(17):
        return frame.color_primaries, frame.color_trc
    tags = _tags_of(frame)
    return tags.color_primaries, tags.color_trc


def reformatted(frame: av.VideoFrame, size: Size, format: str, filter: str) -> av.VideoFrame:
    """By the frame's own matrix, range and chroma position. Before version 17 `reformat` ignores
    those, but FFmpeg's filter can follow them."""
    if not _is_before(17):
        return frame.reformat(*size, format, interpolation=filter.upper(), threads=1)
    place, flags = _tags_of(frame).chroma_location, "neighbor" if filter == "point" else filter
    is_plain = (size, format, filter) == ((frame.width, frame.height), "rgb24", "bilinear")
    if is_plain and _lacks_interpolation(frame):
        return _as_in_ffmpeg_8(frame, place)
    scale = f"{size[0]}:{size[1]}:threads=1:flags={flags}"
    places = f"in_chroma_loc={place}:out_chroma_loc={place}"
    return filtered(frame, ("scale", f"{scale}:{places}"), ("format", format))


def _lacks_interpolation(frame: av.VideoFrame) -> bool:
    """On its way straight to RGB, FFmpeg 7 does not weigh two rows of chroma as later ones do."""
    format = frame.format
    is_repeated = format.name in ("yuv420p", "yuvj420p", "yuva420p") and not frame.height % 2
    return not (_has_ffmpeg_8() or is_repeated or format.chroma_height(4) == 4)


def _as_in_ffmpeg_8(frame: av.VideoFrame, siting: int) -> av.VideoFrame:
    format, depth = frame.format, frame.format.components[0].bits
    if not _PLANAR.fullmatch(format.name):  # such as NV12
        frame = filtered(frame, ("format", "yuv420p" + f"{depth}le" * (depth > 8)))
    picture = swscale.YuvPicture(
        [_samples(it, depth) for it in frame.planes[:3]],
        depth,
        (4 // format.chroma_width(4), 4 // format.chroma_height(4)),
        siting,
        frame.colorspace,
        frame.color_range == FULL_RANGE or format.name.startswith("yuvj"),
    )
    return av.VideoFrame.from_ndarray(swscale.to_rgb(picture), "rgb24")


def _samples(plane: Any, depth: int) -> Any:
    flat = np.frombuffer(plane, np.uint8 if depth == 8 else np.uint16)
    return flat.reshape(plane.height, -1)[:, : plane.width]


def filtered(frame: av.VideoFrame, *filters: tuple[str, str]) -> av.VideoFrame:
    """Through FFmpeg's filters, which are given by their names and arguments."""
    graph = av.filter.Graph()
    if not _is_before(17):
        graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    steps = [graph.add(name, arguments) for name, arguments in filters]
    graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
    graph.vpush(frame)
    result = graph.vpull()
    if _is_before(17):  # whose filters forget it
        _tags_of(result).chroma_location = _tags_of(frame).chroma_location
    return result


def packet_of(data: bytes) -> av.Packet[Any]:
    """With the padding that FFmpeg reads, which `av.Packet(data)` would lack."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet


# Versions 15 and 16 have no attributes for what follows, so it is read from FFmpeg's structures.
# Those versions will not change, and nor do the parts of the structures that are declared here.


class _SideData(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("type", ctypes.c_int))


class _Packet(ctypes.Structure):
    _fields_ = (
        *((it, ctypes.c_int64) for it in ("buf", "pts", "dts", "data")),
        *((it, ctypes.c_int) for it in ("size", "stream_index", "flags")),
        ("side_data", ctypes.POINTER(_SideData)),
        ("side_data_elems", ctypes.c_int),
    )


class _Tags(ctypes.Structure):
    _fields_ = tuple(
        (it, ctypes.c_int)
        for it in ("color_range", "color_primaries", "color_trc", "colorspace", "chroma_location")
    )


def _address_of(wrapper: object) -> int:
    """It is the first field of PyAV's object, after Cython's table of methods."""
    field = id(wrapper) + object.__basicsize__ + ctypes.sizeof(ctypes.c_void_p)
    return ctypes.c_size_t.from_address(field).value


def _tags_of(frame: av.VideoFrame) -> _Tags:
    return _Tags.from_address(_address_of(frame) + _offset_of_tags())


@functools.cache
def _offset_of_tags() -> int:
    """It depends on FFmpeg's version, so it is found by a mark."""
    frame, mark = av.VideoFrame(2, 2), 0x5A5A5A5A
    frame.color_range = mark
    return ctypes.string_at(_address_of(frame), 384).index(mark.to_bytes(4, "little"))
