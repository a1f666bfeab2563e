"""Our conversion of 10-bit frames against PyAV's."""

import numpy as np
import pytest

from pyvlpre import _cpu, read_frames
from pyvlpre.media.video import ten_bits
from pyvlpre.media.video.pyav import av
from tests.support.clips import MATRICES, X265, decode_all, rgb_of, write_clip
from tests.support.helpers import assert_same, random_sizes

pytestmark = pytest.mark.needs("av")


def noisy_frame(width, height, end=1024):
    frame, random = av.VideoFrame(width, height, "yuv420p10le"), np.random.default_rng(width)
    for plane in frame.planes:
        samples = np.frombuffer(plane, np.uint16)
        samples[:] = random.integers(-100, end + 100, samples.shape).clip(0, end - 1)
    return frame


def as_array(pixels):
    return pixels.planes[0].memory.reshape(3, *pixels.size[::-1]).transpose(1, 2, 0)


@pytest.mark.parametrize("instruction_set", _cpu.instruction_sets()[-2:])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", [None, "ITU601", "ITU709", "BT2020"])
def test_noise(matrix, full_range, instruction_set, monkeypatch):
    monkeypatch.setattr(ten_bits, "_INSTRUCTION_SET", instruction_set)
    for width, height in [(34, 10), (3840, 12), (36, 2160), *random_sizes(0, 5, 300, 34)]:
        frame = noisy_frame(width + width % 2, height + height % 2)
        frame.colorspace, frame.color_range = MATRICES.get(matrix, 2), 1 + full_range
        expected = rgb_of(frame)
        assert_same(as_array(ten_bits.converted(frame)), expected, (width, height))


@pytest.mark.parametrize("place", range(6))
def test_every_place_of_the_colour_samples(place, tmp_path, monkeypatch):
    """Cameras use the first three."""
    converted, results = ten_bits.converted, []
    monkeypatch.setattr(
        ten_bits, "converted", lambda it: results.append(converted(it)) or results[-1]
    )
    clip = write_clip(
        tmp_path / "hdr.mp4",
        "libx265",
        ticks=range(6),
        pix_fmt="yuv420p10le",
        matrix="ITU709",
        encoder={"x265-params": f"{X265}:chromaloc={place}"},
    )
    assert_same(read_frames(clip, range(6)), np.stack(decode_all(clip)))
    assert [it is not None for it in results] == [place < 3] * 6


def test_other_frames_are_left_to_pyav():
    unusual = noisy_frame(64, 32)
    unusual.colorspace = MATRICES["FCC"]
    frames = noisy_frame(65, 32), noisy_frame(64, 33), noisy_frame(32, 8), noisy_frame(64, 32, 1025)
    assert not any(map(ten_bits.converted, (unusual, *frames)))
