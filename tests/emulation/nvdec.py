"""FFmpeg's software decoders stand in for NVDEC. Their frames come as NV12 or P010."""

import numpy as np

from pyvlpre.media.gpu import nvdec


def rows_of(plane, length, kind):
    return np.frombuffer(plane, kind).reshape(plane.height, -1)[:, :length]


def install(monkeypatch):
    pixels = nvdec.Nvdec.pixels

    def repacked(self, frame):
        is_deep = frame.format.name == "yuv420p10le"
        kind = np.uint16 if is_deep else np.uint8
        packed = type(frame)(frame.width, frame.height, "p010le" if is_deep else "nv12")
        luma, chroma = (rows_of(it, frame.width, kind) for it in packed.planes)
        y, u, v = (rows_of(it, it.width, kind) << 6 * is_deep for it in frame.planes)
        luma[:], chroma[:, 0::2], chroma[:, 1::2] = y, u, v
        for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(packed, tag, getattr(frame, tag))
        return pixels(self, packed)

    monkeypatch.setattr(nvdec.Nvdec, "settings", lambda self: None)
    monkeypatch.setattr(nvdec.Nvdec, "pixels", repacked)
