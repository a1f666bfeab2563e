"""Videos of many kinds, and all that pyvlpre makes of them: python -m tests.media.versions FOLDER

One version of PyAV writes them, so that others can be shown to read the same.
"""

import dataclasses
import hashlib
import itertools
import json
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from pyvlpre import MediaError, probe, read_frames
from pyvlpre.errors import Unsupported
from pyvlpre.media.source import path_source
from pyvlpre.media.video.drop_in import known_index
from pyvlpre.media.video.pyav import reformatted
from tests.media import field
from tests.support import clips, colours

FORMATS = ("yuv422p", "yuv444p", "yuv420p10le", "yuv422p10le", "yuv444p10le", "gray")


def write_videos(folder):
    def stretch(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    field.build_videos(folder)
    clips.awkward_clips(folder)
    for matrix in ("ITU601", "ITU709", "BT2020"):
        for name in FORMATS:
            clips.write_clip(folder / f"{name} {matrix}.mp4", pix_fmt=name, matrix=matrix)
        own = {"matrix": matrix, "ticks": range(3)}
        clips.write_clip(folder / f"full {matrix}.mp4", pix_fmt="yuv444p", full_range=True, **own)
        clips.write_clip(folder / f"odd {matrix}.webm", "libvpx-vp9", size=(97, 65), **own)
        clips.write_clip(folder / f"stretched {matrix}.mp4", prepare=stretch, **own)
        fields = {"x264-params": "interlaced=1"}
        clips.write_clip(folder / f"interlaced {matrix}.mp4", encoder=fields, **own)
    for transfer in (16, 18):
        for name in ("yuv420p10le", "yuv444p10le", "yuv420p"):
            colours.write_hdr(folder / f"hdr {transfer} {name}.mp4", transfer, pix_fmt=name)
    clips.write_clip(folder / "prores.mov", "prores", pix_fmt="yuv422p10le")
    clips.write_clip(folder / "mpeg2.mpg", "mpeg2video")
    clips.write_clear_webm(folder / "clear.webm")
    clips.with_aperture(clips.write_clip(folder / "aperture.mov"), 80, 40)


def converted_noise():
    """A name and a digest for each format that subsamples its rows, at odd and tiny sizes too."""
    formats = "yuv420p", "yuv420p10le", "yuv420p12le", "yuv440p", "yuv440p10le", "yuv410p"
    sizes = (97, 65), (96, 65), (97, 64), (96, 64), (641, 361), (20, 5), (7, 7)
    for name, size, tags in itertools.product(formats, sizes, [(2, 1), (1, 2), (9, 1)]):
        frame, random = av.VideoFrame(*size, name), np.random.default_rng(0)
        frame.colorspace, frame.color_range = tags
        depth = frame.format.components[0].bits
        for plane in frame.planes:
            rows = np.frombuffer(plane, "u1" if depth == 8 else "u2").reshape(plane.height, -1)
            rows[:, : plane.width] = random.integers(1 << depth, size=(plane.height, plane.width))
        rgb = reformatted(frame, size, "rgb24", "bilinear").to_ndarray()
        yield f"{name}:{size[0]}x{size[1]}:{hashlib.sha256(rgb.tobytes()).hexdigest()[:8]}"


def is_known(path):
    try:
        return bool(known_index(path_source(str(path))))
    except (Unsupported, MediaError):
        return False


def described(path):
    try:
        info = probe(path)
        frames = read_frames(path, [info.num_frames - 1, *range(0, info.num_frames, 3)])
    except MediaError as error:
        return type(error).__name__
    digest = hashlib.sha256(frames.numpy()).hexdigest()[:16]
    return dataclasses.asdict(info) | {"frames": digest, "known": is_known(path)}


def descriptions(folder):
    return {it.name: described(it) for it in sorted(folder.iterdir())}


if __name__ == "__main__":
    print(json.dumps(descriptions(Path(sys.argv[1]))))
