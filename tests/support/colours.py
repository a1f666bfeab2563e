"""A chart of colours, ICC profiles, and HDR clips of an SDR picture."""

import io
import itertools
import struct

import numpy as np
from PIL import Image, ImageCms

from pyvlpre.media.video.pyav import av
from tests.support.clips import RATE, converted

PQ, HLG = 16, 18
# In XYZ under D50.
SRGB = (0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)
P3 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
ADOBE = (0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)
PROPHOTO = (0.7977, 0.2880, 0), (0.1352, 0.7119, 0), (0.0313, 0.0001, 0.8249)
_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])


def chart():
    """Twelve flat patches of everyday colours, in sRGB: 192 x 144."""
    patches = "785041 c89682 5f7da0 556e41 d77d2d 465aaa af323c 46964b e6c828 f0f0f0 7d7d7d 323232"
    return (
        np.frombuffer(bytes.fromhex(patches), np.uint8).reshape(3, 4, 3).repeat(48, 0).repeat(48, 1)
    )


def gaps(first, second):
    return np.abs(np.asarray(first).astype(int) - np.asarray(second))


def _fixed(*values):
    return b"".join(struct.pack(">i", round(it * 65536)) for it in values)


def _profile(kind, space, connection, tags, name="A profile"):
    text = b"desc\0\0\0\0" + struct.pack(">I", len(name) + 1) + name.encode("latin-1") + bytes(79)
    tags = tags | {b"wtpt": b"XYZ \0\0\0\0" + _fixed(0.9642, 1, 0.8249), b"desc": text}
    table, body, start = b"", b"", 132 + 12 * len(tags)
    for tag, data in tags.items():
        table += tag + struct.pack(">II", start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    head = (
        struct.pack(">I", start + len(body)) + bytes(4) + b"\2\x10\0\0" + kind + space + connection
    )
    head = (head + bytes(12) + b"acsp").ljust(68, b"\0") + _fixed(0.9642, 1, 0.8249)
    return head.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


def gamma_curve(gamma):
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(256 * gamma))


def listed_srgb_curve(count):
    signal = np.linspace(0, 1, count)
    light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return (
        b"curv\0\0\0\0" + struct.pack(">I", count) + (light * 65535).round().astype(">u2").tobytes()
    )


SRGB_CURVE = b"para\0\0\0\0\0\3\0\0" + _fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def rgb_profile(primaries, curve=SRGB_CURVE, **naming):
    tags = {}
    for channel, xyz in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags |= {channel + b"XYZ": b"XYZ \0\0\0\0" + _fixed(*xyz), channel + b"TRC": curve}
    return _profile(b"mntr", b"RGB ", b"XYZ ", tags, **naming)


def grey_profile(gamma):
    return _profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": gamma_curve(gamma)})


def lattice_profile(space):
    """It has no matrix, but only the L*a*b* of each corner of its RGB or CMYK."""
    inks = [(100, 0, 0), (94, -5, 96), (51, 76, -2), (50, 70, 50)]
    inks += [(58, -39, -50), (53, -67, 29), (26, 23, -47), (25, 0, 0)]
    is_cmyk = space == b"CMYK"
    corners = itertools.chain(*((it, (12, 0, 0)) for it in inks)) if is_cmyk else inks[::-1]
    table = bytes(it for light, a, b in corners for it in (round(light * 2.55), a + 128, b + 128))
    ramp, count = bytes(range(256)), 3 + is_cmyk
    lattice = b"mft1\0\0\0\0" + bytes([count, 3, 2, 0]) + _fixed(*np.eye(3).flat)
    lattice += ramp * count + table + ramp * 3
    return _profile(b"prtr", space, b"Lab ", {b"A2B0": lattice, b"A2B1": lattice})


def managed(image, profile):
    """What LittleCMS makes of it."""
    srgb = ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB"))


def in_profile(rgb, profile):
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(Image.fromarray(rgb), srgb, io.BytesIO(profile))


def hdr_signal(nits, transfer):
    """BT.2100's R'G'B', from 0 to 1, for light in BT.709's primaries."""
    nits = nits @ _TO_BT2020.T
    if transfer == PQ:
        power = (nits / 10000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = np.maximum(nits / 1000 @ [0.2627, 0.6780, 0.0593], 1e-9)[..., None]
    scene = nits / 1000 * luminance ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def nits_of(rgb):
    return 203 * (np.asarray(rgb) / 255) ** 2.4


def write_signal(path, signal, primaries, transfer, pix_fmt="yuv420p10le", full_range=False):
    """Three frames of R'G'B' from 0 to 1, in H.264 without loss."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"qp": "1", "preset": "ultrafast"})
        context = stream.codec_context
        context.height, context.width, _ = signal.shape
        context.pix_fmt, context.colorspace, context.color_range = pix_fmt, 9, 1 + full_range
        context.color_primaries, context.color_trc = primaries, transfer
        for _ in range(3):
            frame = av.VideoFrame.from_ndarray((signal * 65535).round().astype("<u2"), "rgb48le")
            container.mux(stream.encode(converted(frame, pix_fmt, "BT2020", full_range)))
        container.mux(stream.encode())
    return path


def write_hdr(path, transfer, nits=None, **format):
    signal = hdr_signal(nits_of(chart()) if nits is None else nits, transfer)
    return write_signal(path, signal, 9, transfer, **format)
