"""Small videos in which every frame differs, and the plain decode that defines their frames."""

import io
import itertools
import math
import struct
from fractions import Fraction

import numpy as np

from pyvlpre.media.video import pyav
from pyvlpre.media.video.pyav import av, reformatted
from tests.support.helpers import noise_image

RATE = 25
B_FRAMES = "bframes=3:b-adapt=0:scenecut=0"
X265 = f"{B_FRAMES}:pools=none:log-level=none"
ENCODERS = {
    "libx264": {"preset": "veryfast", "x264-params": B_FRAMES},
    "libx265": {"preset": "ultrafast", "x265-params": f"{X265}:open-gop=0"},
    "libvpx": {"cpu-used": "8"},
    "libvpx-vp9": {"cpu-used": "8"},
    "libsvtav1": {"preset": "11", "svtav1-params": "lp=1"},
}
# FFmpeg's number for each matrix, by the name that PyAV converts with.
MATRICES = {"ITU601": 6, "ITU709": 1, "FCC": 4, "SMPTE240M": 7, "BT2020": 9}


def picture(number, width, height):
    """A pan over blurred noise, which gives the encoder real motion to predict."""
    world = np.asarray(noise_image(width // 8 + 2, height // 8 + 2).resize((width, height)))
    frame = np.roll(world, (number, 2 * number), (0, 1))
    frame[: height // 4, : width // 4] = number * 37 % 256, number * 11 % 256, number // 7 % 256
    return frame


def write_clip(
    path,
    codec="libx264",
    *,
    ticks=range(40),
    size=(96, 64),
    group=12,
    pix_fmt="yuv420p",
    matrix=None,
    full_range=False,
    encoder=None,
    muxer=None,
    prepare=None,
    edit=None,
    turn=0,
    draw=picture,
):
    """`ticks` are showing times in frames. `prepare` may change the container and the stream before
    encoding, and `edit` the list of packets after it. `turn` is an MP4 file's angle in degrees."""
    options = {**ENCODERS.get(codec, {}), **(encoder or {})}
    if codec == "libx264":  # with AVX-512, its output would differ from one run to the next
        options["x264-params"] = f"cpu-independent=1:{options['x264-params']}"
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, RATE, options)
        context = stream.codec_context
        context.width, context.height = size
        context.pix_fmt, context.gop_size, context.thread_count = pix_fmt, group, 1
        if matrix:
            context.colorspace, context.color_range = MATRICES[matrix], 1 + full_range
        packets = list(prepare(container, stream) or []) if prepare else []
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(draw(number, *size), "rgb24")
            frame = converted(frame, pix_fmt, matrix, full_range)
            frame.pts, frame.time_base = tick, Fraction(1, RATE)
            packets += stream.encode(frame)
        packets += stream.encode()
        container.mux(edit(packets) if edit else packets)
    return _turned(path, turn) if turn else path


def converted(frame, pix_fmt, matrix=None, full_range=False):
    """Through FFmpeg's filter, which every version of PyAV can ask for any matrix."""
    colours = f"out_color_matrix={MATRICES[matrix]}:out_range={1 + full_range}:" if matrix else ""
    return pyav.filtered(frame, ("scale", f"{colours}flags=bilinear"), ("format", pix_fmt))


def _turned(path, degrees):
    """Not every version of PyAV can write the matrix, so it is put in the track's header here."""
    data = bytearray(path.read_bytes())
    cosine, sine = (round(65536 * it(math.radians(degrees))) for it in (math.cos, math.sin))
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, cosine, -sine, 0, sine, cosine)
    path.write_bytes(data)
    return path


def rgb_of(frame):
    """PyAV's rgb24, as its versions from 17 on give it."""
    return reformatted(frame, (frame.width, frame.height), "rgb24", "bilinear").to_ndarray()


def _as_one_picture(frame):
    """PyAV would convert an interlaced frame's fields apart, unlike other decoders."""
    return pyav.filtered(frame, ("setfield", "prog")) if frame.interlaced_frame else frame


def add_sound(seconds, codec="aac", start=0):
    """For `prepare`: a tone that rises, so that each part of it differs."""

    def prepare(container, _):
        stream, time = container.add_stream(codec, 48000, layout="mono"), np.arange(48000 * seconds)
        tone = 0.5 * np.sin(2 * np.pi * (200 + time / 1000) * time / 48000, dtype=np.float32)
        frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
        frame.sample_rate, frame.pts = 48000, 48000 * start
        return stream.encode(frame) + stream.encode()

    return prepare


def filtered(path, description):
    """Passes a file's packets through one of FFmpeg's bitstream filters."""
    with av.open(io.BytesIO(path.read_bytes())) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        change = av.bitstream.BitStreamFilterContext(description, source.streams.video[0], stream)
        for packet in (it for read in source.demux() if read.size for it in change.filter(read)):
            packet.stream = stream
            target.mux(packet)
    return path


def with_box(path, name, content):
    """Adds a box to the sample entry of an MP4 or MOV file of H.264, whose index comes last."""
    data, box = bytearray(path.read_bytes()), struct.pack(">I4s", 8 + len(content), name) + content
    at = data.rindex(b"moov")
    for holder in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(holder, at)
        struct.pack_into(">I", data, at - 4, struct.unpack_from(">I", data, at - 4)[0] + len(box))
    at = data.index(b"avcC", at) - 4
    path.write_bytes(data[:at] + box + data[at:])
    return path


def with_aperture(path, width, height, across=0, down=0):
    return with_box(path, b"clap", struct.pack(">8i", width, 1, height, 1, across, 1, down, 1))


def write_clear_webm(path, codec="libvpx-vp9"):
    """A black bar that moves down a clear ground."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, RATE, {"auto-alt-ref": "0", "g": "4"})
        stream.width, stream.height, stream.pix_fmt = 96, 64, "yuva420p"
        for number in range(10):
            rgba = np.zeros((64, 96, 4), np.uint8)
            rgba[4 * number : 4 * number + 16, 32:64, 3] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgba, "rgba")))
        container.mux(stream.encode())
    return path


def decode_all(path, stream=0):
    """Every frame from the start, as PyAV's rgb24."""
    frames = []
    with av.open(str(path)) as container:
        container.streams.video[stream].thread_count = 1
        for packet in container.demux(video=stream):
            try:
                decoded = map(_as_one_picture, packet.decode())
                frames += map(rgb_of, decoded)
            except av.InvalidDataError:
                continue
    return frames


def awkward_clips(folder):
    """By name. Those that begin with "odd" are left to some or all of the stock decoders."""

    def turned(angle, **mirror):
        return lambda container, stream: stream.set_display_rotation(angle, **mirror)

    def tagged(primaries, transfer):
        def prepare(container, stream):
            stream.codec_context.color_primaries = primaries
            stream.codec_context.color_trc = transfer

        return {"matrix": "ITU709", "prepare": prepare}

    def second_track(container, first):
        first.disposition = 0
        stream = container.add_stream("libx264", RATE, width=96, height=64)
        stream.disposition = av.stream.Disposition.default.value
        frames = [av.VideoFrame.from_ndarray(picture(99 + n, 96, 64), "rgb24") for n in range(40)]
        return [it for frame in (*frames, None) for it in stream.encode(frame)]

    def stretched(container, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    tags = {"x264-params": f"{B_FRAMES}:colorprim=bt709:transfer=bt709"}
    kinds = {
        "plain.mp4": {},
        "tagged.mp4": {"matrix": "ITU709", "encoder": tags},
        "full range.mov": {"matrix": "ITU601", "full_range": True},
        "upright.mp4": {"prepare": turned(-90)},
        "upside down.mp4": {"prepare": turned(180)},
        "stretched.mp4": {"prepare": stretched},
        "slowing.mp4": {"ticks": [*range(30), *range(30, 70, 4)]},
        "hastening.mp4": {"ticks": [*range(0, 40, 4), *range(40, 70)]},
        "hevc.mp4": {"codec": "libx265"},
        "vp9.webm": {"codec": "libvpx-vp9"},
        "h264.mkv": {},
        "sound.webm": {"codec": "libvpx", "prepare": add_sound(1, "libopus")},
        "av1.mp4": {"codec": "libsvtav1"},
        "mpeg4.avi": {"codec": "mpeg4"},
        "mjpeg.mov": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
        "h264.flv": {"encoder": {"x264-params": "bframes=0"}},
        "one group.ts": {"group": 99},
        "message.mp4": {},
        "message and turn.mp4": {"prepare": turned(90)},
        **{f"colours {it}.mp4": tagged(*it) for it in zip((4, 5, 6, 7), (4, 5, 6, 7), strict=True)},
        **{f"transfer {it}.mp4": tagged(1, it) for it in (13, 14, 15)},
        "odd P3.mp4": tagged(12, 13),
        "odd BT.2020.mp4": tagged(9, 14),
        "odd PQ.mp4": tagged(9, 16),
        "odd HLG.mp4": tagged(1, 18),
        "odd tracks.mkv": {"prepare": second_track},
        "odd mirror.mp4": {"prepare": turned(0, hflip=True)},
        "odd slant.mp4": {"prepare": turned(60)},
        "odd turn.mkv": {"prepare": turned(180)},
        "odd end.mkv": {"muxer": {"live": "1"}},
        "odd crop.mp4": {},
        "odd depth.mp4": {"pix_fmt": "yuv420p10le"},
        "odd size.webm": {"codec": "libvpx-vp9", "size": (97, 65)},
        "odd cut.mp4": {"ticks": range(-5, 35)},
        "odd count.mkv": {"ticks": [*range(30), *range(30, 70, 4)]},
    }
    clips = {name: write_clip(folder / name, **it) for name, it in kinds.items()}
    for name in ("message.mp4", "message and turn.mp4"):
        filtered(clips[name], "h264_metadata=display_orientation=insert:rotate=180")
    filtered(clips["odd crop.mp4"], "h264_metadata=crop_left=2:crop_top=2")
    whole = clips["odd end.mkv"].read_bytes()
    clips["odd end.mkv"].write_bytes(whole[: len(whole) * 3 // 4])
    parts = [
        write_clip(
            folder / f"{it}.h264",
            size=(it, 64),
            ticks=range(12),
            encoder={"x264-params": "bframes=0"},
        )
        for it in (96, 128)
    ]
    clips["odd change.mp4"] = joined(parts, folder / "odd change.mp4")
    return clips


def joined(raw_streams, path):
    """Its packets are stamped in the order in which they are stored."""
    data = io.BytesIO(b"".join(it.read_bytes() for it in raw_streams))
    with av.open(data) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(it for it in source.demux() if it.size):
            packet.stream, packet.time_base = stream, Fraction(1, RATE)
            packet.pts = packet.dts = number
            packet.duration = 1
            target.mux(packet)
    return path


def looped(clip, path, times, **options):
    """The clip's packets again and again, as one longer video."""
    with av.open(str(clip)) as source, av.open(path, "w", **options) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [it for it in source.demux(video=0) if it.size]
        length = len(packets) * packets[0].duration
        for turn, packet in itertools.product(range(times), packets):
            copy = pyav.packet_of(bytes(packet))
            copy.pts, copy.dts = packet.pts + turn * length, packet.dts + turn * length
            copy.duration, copy.is_keyframe = packet.duration, packet.is_keyframe
            copy.time_base, copy.stream = packet.time_base, stream
            target.mux(copy)
    return path
