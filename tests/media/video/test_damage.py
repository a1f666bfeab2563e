import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre import Batch, LimitError, MediaError, Preprocessor, probe, read_frames, set_num_threads
from pyvlpre.media.video import reading
from pyvlpre.media.video.pyav import av
from tests.media.video.test_formats import with_data
from tests.support.clips import decode_all, picture, write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image

TILES = Preprocessor("internvl2", dtype=torch.uint8)
CLIPS = [
    ("libx264", "mp4"),
    ("libx264", "ts"),
    ("libx265", "mp4"),
    ("libvpx-vp9", "webm"),
    ("mjpeg", "avi"),
]


def damaged_clip(folder, codec, suffix):
    """Its 18th packet is cut short. Returns it, and its frames without the damage."""

    def edit(packets):
        data = bytes(packets[17])
        kept = {"libvpx-vp9": 4, "libx265": 7}.get(codec, len(data) // 2)  # these check little
        packets[17] = with_data(packets[17], data[:kept])
        return packets

    options = {"ticks": range(48), "pix_fmt": "yuvj420p" if codec == "mjpeg" else "yuv420p"}
    sound = decode_all(write_clip(folder / f"sound.{suffix}", codec, **options))
    return write_clip(folder / f"clip.{suffix}", codec, edit=edit, **options), np.stack(sound)


@pytest.mark.parametrize(("codec", "suffix"), CLIPS)
def test_damage_is_an_error_that_says_where(tmp_path, threads, codec, suffix):
    path, sound = damaged_clip(tmp_path, codec, suffix)
    where = r"clip\..*: the video is damaged near frame (1[5-9]|20) \(0\.\d\d s\)"
    with pytest.raises(MediaError, match=where) as caught:
        TILES.video(path, fps=25)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    for index in range(48):  # those that do not rest on the damage may still be given
        try:
            assert_same(read_frames(path, [index])[0], sound[index], index)
        except MediaError:
            assert 12 < index < 24 or codec == "libx265"  # where even the index shows it


@pytest.mark.parametrize(("codec", "suffix"), CLIPS)
def test_on_request_the_whole_frames_are_used(tmp_path, threads, codec, suffix):
    path, sound = damaged_clip(tmp_path, codec, suffix)
    batch = TILES.video(path, fps=25, on_damage="skip")
    originally = [round(25 * it) for it in batch.timestamps]
    assert len(originally) == 48
    assert {*range(17), *range(24, 48)} <= set(originally) != set(range(48))
    assert_same(batch.pixel_values, TILES.images(sound[originally], max_tiles=1).pixel_values)
    assert_same(np.stack(decode_all(path))[batch.frame_indices], sound[originally])


@pytest.mark.parametrize("suffix", ["mp4", "avi"])
def test_a_harmless_fault_is_no_damage(tmp_path, threads, suffix):
    def edit(packets):  # an SEI message that claims more bytes than it has
        fault = b"\0\0\0\1\x06\x05\x70abc\x80"
        return [with_data(it, fault + bytes(it)) if it.is_keyframe else it for it in packets]

    path = write_clip(tmp_path / f"clip.{suffix}", edit=edit)
    assert_same(read_frames(path, [0, 30]), np.stack(decode_all(path))[[0, 30]])
    assert TILES.video(path, indices=[30]).decoder.endswith("sequential") == (suffix == "avi")


def test_a_stream_with_a_fault_is_fetched_on_one_thread(tmp_path, monkeypatch):
    """On several, what a decoder makes of a missing picture depends on their timing."""
    counts, frames = [], reading.sequential_frames
    monkeypatch.setattr(
        reading,
        "sequential_frames",
        lambda *it, **more: counts.append(it[1]) or frames(*it, **more),
    )
    set_num_threads(4)
    for name, fault in (("sound.avi", b""), ("faulty.avi", b"\0\0\0\1\x06\x05\x70abc\x80")):
        path = write_clip(
            tmp_path / name,
            edit=lambda packets, fault=fault: [with_data(it, fault + bytes(it)) for it in packets],
        )
        assert_same(read_frames(path, [30])[0], decode_all(path)[30])
    assert counts == [4, 1]


def stored_packets(path):
    with av.open(str(path)) as container:
        return [(it.pos, it.size) for it in container.demux() if it.size]


@pytest.mark.parametrize(
    ("codec", "suffix", "muxer"),
    [
        ("libx264", "mp4", {"movflags": "faststart"}),
        ("libx264", "mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("libx264", "mkv", {}),
        ("libvpx-vp9", "webm", {"live": "1"}),
        ("ffv1", "mkv", {}),
    ],
)
def test_a_cut_that_the_demuxer_passes_over(tmp_path, codec, suffix, muxer):
    path = write_clip(tmp_path / f"clip.{suffix}", codec, muxer=muxer)
    assert probe(path).num_frames == 40
    cut = path.read_bytes()[: stored_packets(path)[29][0]]
    with pytest.raises(MediaError, match=r"damaged near frame 2\d .*the file ends early"):
        probe(cut)
    assert_same(read_frames(cut, range(24), on_damage="skip"), np.stack(decode_all(path)[:24]))


@pytest.mark.parametrize(("codec", "suffix"), [("libvpx-vp9", "webm"), ("libx264", "mkv")])
@pytest.mark.parametrize("cluster_ms", ["100", "440"])
def test_a_hole_that_the_demuxer_passes_over(tmp_path, codec, suffix, cluster_ms):
    muxer = {"cluster_time_limit": cluster_ms}
    path = write_clip(tmp_path / f"clip.{suffix}", codec, ticks=range(48), muxer=muxer)
    data, (position, _) = bytearray(path.read_bytes()), stored_packets(path)[15]
    data[position - 3 : position + 20] = bytes(23)
    with pytest.raises(MediaError, match=r"damaged near frame 1\d .*a part of the file is lost"):
        probe(data)
    batch = TILES.video(data, fps=25, on_damage="skip")
    originally = [round(25 * it) for it in batch.timestamps]
    assert {*range(12), *range(24, 48)} <= set(originally)
    sound = np.stack(decode_all(path))[originally]
    assert_same(batch.pixel_values, TILES.images(sound, max_tiles=1).pixel_values)


def test_a_fault_after_the_last_frame_is_no_damage(tmp_path):
    data = write_clip(tmp_path / "clip.mkv").read_bytes()
    for changed in (data[:-9], data + bytes(99)):  # in the seek index, and past the segment
        assert TILES.video(changed, indices=[39]).decoder == "pyav"


def test_a_damaged_frame_is_refused_by_number(tmp_path):
    path, sound = damaged_clip(tmp_path, "libx264", "mp4")
    assert_same(read_frames(path, [3, 40], on_damage="skip"), sound[[3, 40]])
    with pytest.raises(MediaError, match="frame 22 is damaged"):
        read_frames(path, [3, 22], on_damage="skip")
    with pytest.raises(ValueError, match="on_damage must be one of 'raise', 'skip'"):
        probe(path, on_damage="ignore")


def test_videos_can_go_on_past_bad_files(tmp_path, threads):
    damaged, _ = damaged_clip(tmp_path, "libx264", "mp4")
    good = tmp_path / "sound.mp4"
    sources = [tmp_path / "none.mp4", good, damaged, "data:;base64,a", b"text", good]
    results = list(TILES.videos(sources, num_frames=24, on_error="report"))
    assert [isinstance(it, Batch) for it in results] == [False, True, False, False, False, True]
    causes = {0: "no such file", 2: "damaged near", 3: "video 3 (data URI)", 4: "not a video"}
    assert all(cause in str(results[n]) for n, cause in causes.items())
    assert_same(results[5].pixel_values, TILES.video(good, num_frames=24).pixel_values)
    (result,) = TILES.videos([good], max_tokens=5, on_error="report")
    assert "sound.mp4: max_tokens=5 is too few" in str(result)


def test_images_can_go_on_past_bad_files(threads):
    good = [encoded(noise_image(500, 300 * n), "JPEG") for n in (1, 2)]
    cut, huge = good[0][:5000], b"P6 99999 99999 255 "
    for sources, bad in [([b"text", good[0], cut, huge, good[1], cut], [0, 2, 3, 5]), (good, [])]:
        batch = TILES.images(sources, max_tokens=2000, on_error="report")
        assert list(batch.errors) == bad
        assert_same(batch.pixel_values, TILES.images(good, max_tokens=2000).pixel_values)
    corrupt = bytearray(encoded(noise_image(90, 90)))
    corrupt[50:90] = b"\xff" * 40
    lazy = Image.open(io.BytesIO(corrupt))
    assert list(TILES.images([lazy, good[0]], on_error="report").errors) == [0]
    assert isinstance(TILES.images([*good, huge], on_error="report").errors[2], LimitError)
    with pytest.raises(MediaError, match=r"none of the images can be read.*truncated"):
        TILES.images([cut, b"text"], on_error="report")


def grainy(number, width, height):
    return picture(number, width, height) // 2 + noise(width, height, number) // 6


@pytest.mark.parametrize(
    ("codec", "suffix", "places"),
    [
        ("libx264", "flv", np.linspace(0.15, 0.8, 14)),
        ("libx264", "ts", np.linspace(0.15, 0.8, 7)),
        ("libx265", "mp4", np.linspace(0.15, 0.8, 7)),
        ("mjpeg", "mov", [0.5]),
        ("libvpx", "webm", [1]),
        ("libvpx-vp9", "webm", [0.2, 0.5, 1]),
    ],
)
@pytest.mark.slow
def test_zeros_never_pass_for_a_whole_frame(tmp_path, codec, suffix, places):
    options = {"ticks": range(60), "size": (160, 96), "draw": grainy}
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    path = write_clip(tmp_path / f"clip.{suffix}", codec, pix_fmt=pix_fmt, **options)
    sound = {frame.tobytes() for frame in decode_all(path)}
    for place in places:
        data = bytearray(path.read_bytes())
        end = int(place * len(data))
        data[end - 4096 : end] = bytes(4096)
        with pytest.raises(MediaError, match="damaged"):
            TILES.video(data, fps=25)
        every = range(probe(data, on_damage="skip").num_frames)
        whole = sorted({*TILES.estimate_video(data, indices=every, on_damage="skip").frame_indices})
        assert len(whole) >= 24
        frames = read_frames(data, whole, on_damage="skip").numpy()
        assert {frame.tobytes() for frame in frames} <= sound, place
        assert_same(read_frames(data, whole[-1:], on_damage="skip")[0], frames[-1])


def test_a_file_that_has_lost_frames_has_one_numbering(tmp_path):
    path = write_clip(tmp_path / "clip.mov", "mjpeg", ticks=range(120), pix_fmt="yuvj420p")
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4096] = bytes(4096)
    path.write_bytes(data)
    expected = decode_all(path)
    assert probe(path, on_damage="skip").num_frames == len(expected) < 120
    assert_same(read_frames(path, [100], on_damage="skip")[0], expected[100])
    with pytest.raises(MediaError, match="damaged near frame"):
        read_frames(path, [100])


def test_padding_is_no_damage(tmp_path):
    def padded(packets):
        return [with_data(it, bytes(it) + bytes(600)) for it in packets]

    for name in ("clip.mp4", "clip.h264"):
        assert probe(write_clip(tmp_path / name, edit=padded)).num_frames == 40
    for name in ("clip.flv", "clip.ts"):
        assert probe(write_clip(tmp_path / name).read_bytes() + bytes(5000)).num_frames == 40


def test_joined_recordings_are_no_damage(tmp_path):
    for name, between in (("clip.ts", bytes(1880)), ("clip.flv", b"")):
        data = (path := write_clip(tmp_path / name)).read_bytes()
        path.write_bytes(data + between + data)
        assert probe(path).num_frames == len(decode_all(path))
