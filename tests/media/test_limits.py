import itertools
import json
import signal
import struct
import subprocess
import sys
import time
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import pyvlpre
from pyvlpre import LimitError, Preprocessor, probe, read_frames, read_image, resize, set_limits
from pyvlpre.integrations.internvl import load_image, load_video
from pyvlpre.runtime import memory
from tests.support.clips import write_clip
from tests.support.helpers import FAMILIES, ROOT, encoded, noise, noise_image

FLOATS = Preprocessor("internvl2")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("limits") / "clip.mp4", ticks=range(100))


def png_claiming(width, height):
    data = encoded(noise_image(2, 2))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


TOO_MUCH = {
    "size 60000x60000 is over the limit of 268,435,456 pixels": lambda _: FLOATS.images(
        png_claiming(60000, 60000)
    ),
    "has a side over": lambda _: read_image(png_claiming(2**27, 1)),
    "size 20000x20000": lambda _: read_image(np.broadcast_to(np.uint8(0), (20000, 20000, 4))),
    "resized picture of 17000x17000": lambda _: resize(noise(2, 2), (17000, 17000)),
    "resized picture of 99999x99999": lambda _: resize(
        noise(1, 99999), (99999, 1), like="torchvision"
    ),
    "num_frames=1000000000 is over the limit of 65,536": lambda it: FLOATS.video(
        it, num_frames=10**9
    ),
    "fps=1e[+]300 for 4 s": lambda it: FLOATS.estimate_video(it, fps=1e300),
    "number of indices": lambda it: read_frames(it, itertools.repeat(0)),
    "num_segments": lambda it: load_video(it, num_segments=10**9),
    "grid of up to 1000000000 tiles": lambda it: FLOATS.video(it, max_tiles=10**9),
    "max_num": lambda _: load_image(noise(2, 2), max_num=10**9),
    "clip.mp4: a batch of 40,000 tiles": lambda it: FLOATS.video(it, num_frames=40000),
    r"48,168,960,000 bytes.*set_limits\(output_bytes": lambda it: FLOATS.video(
        it, num_frames=20000
    ),
}


@pytest.mark.parametrize("message", TOO_MUCH)
def test_too_much_is_refused_before_any_output_is_allocated(clip, monkeypatch, message):
    monkeypatch.setattr(memory, "allocate", None)
    with pytest.raises(LimitError, match=message):
        TOO_MUCH[message](clip)


def test_an_estimate_tells_the_cost_of_what_is_refused(clip):
    assert FLOATS.estimate_video(clip, num_frames=20000).num_bytes == 48_168_960_000


def test_limits_are_adjustable(clip, tmp_path):
    assert set_limits() == pyvlpre.Limits()
    needed = {"pixels": 448 * 448, "frames": 3, "tiles": 3, "output_bytes": 3 * 12 * 448 * 448}
    for name, least in needed.items():
        set_limits(**{name: least - 1})
        with pytest.raises(LimitError, match=f"set_limits.{name}="):
            FLOATS.video(clip, num_frames=3)
        assert getattr(set_limits(**{name: least}), name) == least
        assert FLOATS.video(clip, num_frames=3).num_tokens == 768
    with pytest.raises(ValueError, match="pixels must be at least 1"):
        set_limits(pixels=0)


@pytest.mark.parametrize("later", [(200, 200), (1600, 1600)])
def test_a_size_that_grows_later(tmp_path, later):
    parts = [
        write_clip(tmp_path / "part.h264", size=size, ticks=range(count)).read_bytes()
        for size, count in (((96, 64), 60), (later, 2))
    ]
    set_limits(pixels=96 * 64)
    with pytest.raises(LimitError, match="frame size"):
        probe(b"".join(parts))
    with pytest.raises(LimitError, match="frame size"):
        probe(parts[1])


def test_sizes_in_a_config(tmp_path):
    for settings in ({"force_image_size": 10**6}, {"max_dynamic_patch": 10**9}):
        config = {
            "model_type": "internvl_chat",
            "dynamic_image_size": True,
            "force_image_size": 448,
        }
        (tmp_path / "config.json").write_text(json.dumps(config | settings))
        with pytest.raises(LimitError):
            Preprocessor.from_pretrained(tmp_path).images(noise(9, 9))


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.slow
def test_a_200_megapixel_photo(format):
    data = encoded(Image.new("L", (16320, 12240), 77), format)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batch = Preprocessor("internvl2", dtype=torch.uint8).images(data)
    assert batch.num_tiles == [13]
    assert (batch.pixel_values == 77).all()


def test_8k_video(tmp_path):
    def draw(number, width, height):
        return np.full((height, width, 3), 255 * number, np.uint8)

    encoder = {"preset": "ultrafast", "x264-params": ""}
    path = write_clip(
        tmp_path / "a.mp4", size=(7680, 4320), ticks=range(2), draw=draw, encoder=encoder
    )
    batch = Preprocessor("internvl2", dtype=torch.uint8).video(path, indices=[1])
    assert (batch.pixel_values >= 253).all()


LONG_CALLS = {
    "resizing": "pre.images([np.zeros((5000, 5000, 3), np.uint8)] * 30000, max_tiles=1)",
    "indexing": "pyvlpre.probe(video)",
    "working ahead": "list(pre.videos([video] * 3))",
}


@pytest.mark.parametrize("call", LONG_CALLS)
@pytest.mark.slow
def test_ctrl_c_ends_a_call_that_would_take_many_minutes(tmp_path, call):
    def draw(_, width, height):
        return np.zeros((height, width, 3), np.uint8)

    path = write_clip(tmp_path / "a.h264", size=(1920, 1080), ticks=range(12), draw=draw)
    code = f"""
import numpy as np, pyvlpre, signal, torch
signal.signal(signal.SIGINT, signal.default_int_handler)
pyvlpre.set_num_threads(2)
pre = pyvlpre.Preprocessor("internvl2", dtype=torch.uint8)
video = open({str(path)!r}, "rb").read() * 50000
print(flush=True)
{LONG_CALLS[call]}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()


@pytest.mark.parametrize("model", FAMILIES)
def test_planning_allocates_nothing_of_an_outputs_size(model):
    photos, pre = [np.broadcast_to(np.uint8(0), (3000, 4000, 3))] * 300, Preprocessor(model)
    set_limits(output_bytes=1 << 20)
    tracemalloc.start()
    try:
        assert pre.estimate_images(photos, max_tokens=400_000).num_tokens <= 400_000
        with pytest.raises(LimitError):
            pre.images(photos)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
