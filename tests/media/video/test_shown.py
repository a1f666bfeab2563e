"""What a container says about how to show its frames, and where it ends."""

from fractions import Fraction

import numpy as np
import pytest

from pyvlpre import MediaError, Preprocessor, probe, read_frames
from pyvlpre.media.video import reading
from tests.support.clips import (
    add_sound,
    decode_all,
    filtered,
    with_aperture,
    write_clear_webm,
    write_clip,
)
from tests.support.helpers import assert_same

pytestmark = pytest.mark.needs("av")


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
@pytest.mark.parametrize("seeks", [True, False])
def test_a_webms_transparency_is_put_on_white(tmp_path, codec, seeks, monkeypatch):
    if not seeks:
        monkeypatch.setattr(reading, "predict_index", lambda _: None)
    clip = write_clear_webm(tmp_path / "clip.webm", codec)
    for number, frame in zip((9, 2), read_frames(clip, [9, 2]), strict=True):
        assert frame[4 * number + 8, 48].max() < 5
        assert frame[4 * number - 6, 48].min() > 250
        assert frame[:, :20].min() > 250


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize(("aperture", "left", "top"), [((80, 40), 8, 12), ((51, 41, 3, -5), 25, 6)])
def test_a_clean_aperture(tmp_path, device, pix_fmt, aperture, left, top):
    clip = write_clip(tmp_path / "clip.mov", pix_fmt=pix_fmt)
    expected = decode_all(clip)[7][top : top + aperture[1], left : left + aperture[0]]
    assert_same(read_frames(with_aperture(clip, *aperture), [7], device)[0], expected)


def test_a_crop_comes_before_the_stretch_and_the_turn(tmp_path):
    def prepare(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    clip = write_clip(tmp_path / "clip.mov", prepare=prepare, turn=90)
    expected = read_frames(clip, [0])[0, 16:-16, 12:-12]
    assert_same(read_frames(with_aperture(clip, 80, 40), [0])[0], expected)


@pytest.mark.newer_pyav  # FFmpeg 7 refuses such a file
@pytest.mark.parametrize("aperture", [(96, 64), (0, 0), (200, 64), (80, 40, 50, 0)])
def test_an_aperture_that_is_no_true_part_is_ignored(tmp_path, aperture):
    info = probe(with_aperture(write_clip(tmp_path / "clip.mov"), *aperture))
    assert (info.width, info.height) == (96, 64)


def test_matroskas_crop(tmp_path):
    """The crop takes the place of an element of the same length."""
    clip = write_clip(tmp_path / "clip.mkv", matrix="ITU709", muxer={"write_crc32": "0"})
    data = clip.read_bytes()
    at = data.index(b"\x55\xb0", data.index(b"\xb0\x81\x60"))  # the colours, after the width
    length = 3 + data[at + 2] - 0x80
    crop = (
        b"\x54\xcc\x81\x0a\x54\xaa" + bytes([0x80 + length - 7]) + (6).to_bytes(length - 7, "big")
    )
    cropped = data[:at] + crop + data[at + length :]
    assert_same(read_frames(cropped, [5])[0], decode_all(clip)[5][:-6, 10:])


def test_a_streams_own_crop_on_the_left(tmp_path):
    expected = decode_all(clip := write_clip(tmp_path / "clip.mp4"))[5][2:, 2:]
    filtered(clip, "h264_metadata=crop_left=2:crop_top=2")
    assert_same(read_frames(clip, [5])[0], expected)


def test_a_jump_of_a_transport_streams_clock_is_closed(tmp_path):
    first = write_clip(tmp_path / "a.ts", ticks=range(50))
    second = write_clip(tmp_path / "b.ts", ticks=range(90000, 90050))
    joined = first.read_bytes() + second.read_bytes()
    assert probe(joined).duration == pytest.approx(4)
    frames = Preprocessor("internvl2").estimate_video(joined, fps=1).frame_indices
    assert frames == [0, 25, 50, 75]


@pytest.mark.parametrize(
    ("name", "ticks"),
    [
        ("pause.mp4", [0, 1, 2, 2500]),
        ("pause.ts", [0, 1, 2, 200]),
        ("slow.ts", range(0, 2000, 500)),
    ],
)
def test_a_true_pause_stays(tmp_path, name, ticks):
    clip = write_clip(tmp_path / name, ticks=ticks, encoder={"x264-params": "bframes=0"})
    times = Preprocessor("internvl2").estimate_video(clip, indices=[3]).timestamps
    assert times == pytest.approx([ticks[3] / 25])


@pytest.mark.parametrize(
    "padding", [b"", b"\0", bytes(9000), b"\xff" * 3000, b"\r\n--end--\r\n"], ids=len
)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clip.mp4", {}),
        ("clip.mkv", {"muxer": {"live": "1"}}),
        ("clip.avi", {"codec": "mpeg4"}),
        ("clip.ivf", {"codec": "libvpx"}),
        ("clip.y4m", {"codec": "wrapped_avframe"}),
        ("clip.mjpg", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_padding_after_the_last_frame_is_no_damage(tmp_path, name, options, padding):
    data = write_clip(tmp_path / name, ticks=range(10), **options).read_bytes()
    assert probe(data + padding).num_frames == 10
    assert_same(read_frames(data + padding, [9]), read_frames(data, [9]))


def test_a_still_picture_under_sound_stays(tmp_path):
    ticks = [*range(10), *range(500, 510)]
    clip = write_clip(tmp_path / "clip.ts", ticks=ticks, prepare=add_sound(21))
    assert probe(clip).duration == pytest.approx(510 / 25)


def test_padding_after_sound_that_outlasts_the_frames(tmp_path):
    clip = write_clip(tmp_path / "clip.nut", "mpeg4", ticks=range(10), prepare=add_sound(2))
    assert probe(clip.read_bytes() + bytes(3)).num_frames == 10


def test_an_avi_with_fewer_bytes_than_it_states_is_damaged(tmp_path):
    clip = write_clip(tmp_path / "clip.avi", "mpeg4")
    data = clip.read_bytes()
    between_frames = data.index(b"00dc", data.index(b"movi") + len(data) // 4)
    with pytest.raises(MediaError, match="the file ends early"):
        probe(data[:between_frames])
    frames = read_frames(data[:between_frames], range(3), on_damage="skip")
    assert_same(frames, np.stack(decode_all(clip)[:3]))
