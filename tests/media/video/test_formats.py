import os
import struct
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image

from examples.sample_media import scenery
from pyvlpre import MediaError, Preprocessor, probe, read_frames, read_image
from pyvlpre.media.video.pyav import av
from tests.media import field
from tests.support.clips import MATRICES, X265, decode_all, looped, picture, write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image

TILES = Preprocessor("internvl2", dtype=torch.uint8)


def assert_equals_plain_decode(path, stream=0):
    expected = np.stack(decode_all(path, stream))
    assert probe(path).num_frames == len(expected)
    for indices in ([len(expected) - 1], [len(expected) // 2, 1], range(len(expected))):
        assert_same(read_frames(path, indices), expected[list(indices)], (path.name, indices))


@pytest.mark.parametrize(
    ("name", "codec", "options", "seeks"),
    [
        ("phone.3gp", "mpeg4", {}, True),
        ("phone.mov", "libx265", {"pix_fmt": "yuv420p10le"}, True),
        ("deep.mkv", "libx265", {"pix_fmt": "yuv444p12le"}, True),
        ("camera.mp4", "libx264", {"pix_fmt": "yuv422p10le"}, True),
        ("camera.m2ts", "libx264", {"encoder": {"x264-params": "interlaced=1"}}, False),
        ("camera.mov", "prores_ks", {"pix_fmt": "yuv422p10le"}, True),
        ("camera.mxf", "mpeg2video", {"encoder": {"bf": "2"}}, False),
        ("webcam.avi", "mjpeg", {"pix_fmt": "yuvj422p"}, True),
        ("night.mp4", "libx264", {"pix_fmt": "gray"}, True),
        ("screen.mkv", "libx264rgb", {"pix_fmt": "rgb24"}, True),
        ("screen.flv", "libx264", {"pix_fmt": "yuv444p"}, True),
        ("screen.mov", "qtrle", {"pix_fmt": "rgb24"}, False),
        ("screen.avi", "zmbv", {"pix_fmt": "bgr0"}, False),
        ("screen.wmv", "wmv2", {}, False),
        ("archive.mkv", "ffv1", {"pix_fmt": "yuv422p16le"}, False),
        ("archive.avi", "huffyuv", {"pix_fmt": "yuv422p"}, True),
        ("archive.mpg", "mpeg1video", {"encoder": {"bf": "2"}}, False),
        ("archive.vob", "mpeg2video", {"encoder": {"bf": "2"}}, False),
        ("archive.flv", "flv", {}, False),
        ("divx.mp4", "mpeg4", {"encoder": {"bf": "2"}}, True),
        ("upside_down.avi", "rawvideo", {"pix_fmt": "bgr24"}, True),
        ("raw.y4m", "rawvideo", {}, True),
        ("raw.h264", "libx264", {}, False),
        ("refresh.mp4", "libx264", {"encoder": {"x264-params": "intra-refresh=1"}}, True),
        ("delimited.ts", "libx265", {"encoder": {"x265-params": X265}}, True),
        ("layers.mp4", "libx265", {"encoder": {"x265-params": f"{X265}:temporal-layers=3"}}, True),
    ],
)
def test_containers_and_codecs(tmp_path, name, codec, options, seeks):
    assert_equals_plain_decode(path := write_clip(tmp_path / name, codec, **options))
    assert TILES.video(path, num_frames=2).decoder == ("pyav" if seeks else "pyav-sequential")


@pytest.mark.needs("torchcodec")
@pytest.mark.parametrize(
    ("pix_fmt", "matrix"), [("yuv420p", "ITU709"), ("yuv420p", "BT2020"), ("yuv422p", None)]
)
def test_interlaced_frames_are_converted_whole(tmp_path, pix_fmt, matrix):
    options = {"encoder": {"x264-params": "interlaced=1"}, "pix_fmt": pix_fmt, "matrix": matrix}
    path = write_clip(tmp_path / "camera.mp4", **options)
    from torchcodec.decoders import VideoDecoder

    assert_same(read_frames(path, range(40)), VideoDecoder(path, dimension_order="NHWC")[:])
    assert TILES.video(path, num_frames=2).decoder == "pyav-sequential"


def test_an_interlaced_frame_keeps_the_place_of_its_colour_samples(tmp_path):
    def first_frame(name, settings):
        options = {"encoder": {"x264-params": f"qp=0:{settings}"}, "pix_fmt": "yuv420p10le"}
        return read_frames(write_clip(tmp_path / name, ticks=range(2), **options), [0])

    assert_same(first_frame("fields.mkv", "interlaced=1"), first_frame("whole.mkv", "interlaced=0"))


@pytest.mark.newer_pyav
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_orientations_of_video(tmp_path, turns, mirror):
    field.write_video(path := tmp_path / "clip.mp4", ticks=range(3), turns=turns, mirror=mirror)
    frame = read_frames(path, [2])[0].numpy()
    assert (frame.shape, field.read_card(frame)[:2]) == ((128, 192, 3), (2, "upright"))


@pytest.mark.parametrize(("aspect", "width"), [("101/100", 96), ("4/3", 128), ("1/2", 48)])
def test_pixels_become_square_before_they_are_turned(tmp_path, aspect, width):
    def prepare(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)

    path = write_clip(tmp_path / "clip.mp4", ticks=range(2), prepare=prepare, turn=90)
    assert read_frames(path, [1]).shape == (1, width, 64, 3)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p10le"])
def test_matrices_and_ranges(tmp_path, matrix, full_range, pix_fmt):
    colours = {"matrix": matrix, "full_range": full_range, "pix_fmt": pix_fmt}
    path = write_clip(
        tmp_path / "clip.mp4", ticks=range(3), draw=field.card, encoder={"crf": "4"}, **colours
    )
    assert_equals_plain_decode(path)
    assert field.read_card(read_frames(path, [0])[0].numpy()).colour_error <= 6


@pytest.mark.parametrize(
    ("matrix", "primaries", "yuv"),
    [(3, 2, (94, 104, 198)), (12, 1, (79, 112, 198)), (8, 2, (85, 94, 197)), (14, 9, (9, 9, 9))],
)
def test_matrices_that_ffmpeg_refuses(tmp_path, matrix, primaries, yuv):
    """Reserved, derived from the primaries, YCgCo, and ICtCp."""
    with av.open(str(path := tmp_path / "clip.mkv"), "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0"}, width=16, height=16)
        stream.pix_fmt = "yuv444p"
        stream.codec_context.colorspace, stream.codec_context.color_primaries = matrix, primaries
        planes = np.full((16, 16, 3), yuv, np.uint8).transpose(2, 0, 1).copy()
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")))
        container.mux(stream.encode())
    if matrix == 14:
        with pytest.raises(MediaError, match="frame 0 cannot be converted to RGB"):
            read_frames(path, [0])
    else:
        assert read_frames(path, [0])[0, 8, 8].tolist() == pytest.approx([200, 40, 40], abs=4)


@pytest.mark.needs("decord", "torchcodec")
@pytest.mark.parametrize(
    ("name", "codec", "options", "distance"),
    [
        ("plain.mp4", "libx264", {"size": (320, 180)}, 0),
        ("fields.mp4", "libx264", {"size": (320, 192), "encoder": {"flags": "+ildct+ilme"}}, 0),
        ("deep.mp4", "libx265", {"size": (320, 180), "pix_fmt": "yuv420p10le"}, 2),
        ("odd.webm", "libvpx-vp9", {"size": (320, 181)}, 2),
    ],
)
def test_the_distance_from_other_decoders(tmp_path, name, codec, options, distance):
    import decord
    from torchcodec.decoders import VideoDecoder

    def draw(number, *size):
        return np.roll(np.asarray(scenery(*size)), number, 1)

    path = write_clip(tmp_path / name, codec, ticks=range(4), draw=draw, **options)
    ours = read_frames(path, range(4)).numpy().astype(int)
    for theirs in (
        decord.VideoReader(str(path))[:].asnumpy(),
        VideoDecoder(path, dimension_order="NHWC")[:].numpy(),
    ):
        print(name, abs(ours - theirs).mean(), abs(ours - theirs).max())
        assert abs(ours - theirs).mean() <= distance


def test_transparent_video_is_shown_on_white(tmp_path):
    frames = [Image.fromarray(noise(40, 30, seed, channels=4)) for seed in range(3)]
    frames[0].save(path := tmp_path / "clip.png", save_all=True, append_images=frames[1:])
    assert_same(read_frames(path, [2])[0], read_image(frames[2]))


@pytest.mark.parametrize(
    "first_is", [pytest.param("a cover", marks=pytest.mark.newer_pyav), "not the default"]
)
def test_the_main_stream_is_chosen(tmp_path, first_is):
    with av.open(str(path := tmp_path / "clip.mkv"), "w") as container:
        if first_is == "a cover":
            container.add_attachment("cover.png", "image/png", encoded(noise_image(300, 300)))
        sizes = [(96, 64)] if first_is == "a cover" else [(200, 100), (96, 64)]
        streams = [container.add_stream("libx264", 25, width=w, height=h) for w, h in sizes]
        streams[-1].disposition = av.stream.Disposition.default.value
        for stream in streams:
            for number in range(20):
                pixels = picture(number, stream.width, stream.height)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode())
    with av.open(str(path)) as container:
        widths = [it.width for it in container.streams.video]
    assert len(widths) == 2
    assert_equals_plain_decode(path, widths.index(96))


def write_tracks(path, lengths, defaults):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("mpeg4", 25, width=it, height=64) for it in (96, 320)]
        for number in defaults:
            streams[number].disposition = av.stream.Disposition.default.value
        for stream, length in zip(streams, lengths, strict=True):
            for number in range(length):
                pixels = picture(number, stream.width, stream.height)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode())
    return path


@pytest.mark.parametrize("defaults", [(), (0,), (0, 1)])
def test_a_track_of_one_picture_is_not_the_film(tmp_path, defaults):
    assert_equals_plain_decode(write_tracks(tmp_path / "clip.mkv", (1, 20), defaults), 1)


@pytest.mark.needs("torchcodec")
@pytest.mark.parametrize(("name", "width"), [("clip.mp4", 320), ("clip.mkv", 96)])
def test_of_two_default_tracks_ffmpegs_best_is_taken(tmp_path, name, width):
    from torchcodec.decoders import VideoDecoder

    path = write_tracks(tmp_path / name, (20, 20), (0, 1))
    assert probe(path).width == width
    assert_same(read_frames(path, [19])[0], VideoDecoder(path, dimension_order="NHWC")[19])


@pytest.mark.newer_pyav
def test_cover_art_alone_is_no_video(tmp_path):
    with av.open(str(path := tmp_path / "song.mka"), "w") as container:
        container.add_attachment("cover.png", "image/png", encoded(noise_image(30, 30)))
        audio = container.add_stream("pcm_s16le", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        sound.sample_rate = 8000
        container.mux(audio.encode(sound))
    with pytest.raises(MediaError, match="no video stream"):
        probe(path)


def units_of(path):
    with av.open(str(path)) as container:
        return [bytes(it) for it in container.demux(video=0) if it.size]


def with_data(packet, data):
    result = av.Packet(data)
    for name in ("pts", "dts", "time_base", "stream", "is_keyframe"):
        setattr(result, name, getattr(packet, name))
    return result


def test_settings_that_change_between_groups(tmp_path):
    """The second half brings new parameter sets once. Its later keyframes do not repeat them."""
    options = {"x264-params": "bframes=0:scenecut=0:chroma-qp-offset=9", "preset": "veryfast"}
    other = units_of(write_clip(tmp_path / "other.h264", encoder=options, ticks=range(48)))

    def edit(packets):
        for number in range(12, 48):
            data = other[number]
            if number > 12 and packets[number].is_keyframe:
                data = data[data.index(b"\0\0\1\x65") :]
            packets[number] = with_data(packets[number], data)
        return packets

    encoder = {"x264-params": "bframes=0:scenecut=0"}
    path = write_clip(tmp_path / "clip.mp4", ticks=range(48), encoder=encoder, edit=edit)
    assert_equals_plain_decode(path)
    assert TILES.video(path, indices=[40], snap="keyframe").frame_indices == [12]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize(("outer", "decoder"), [(None, "pyav-sequential"), ("ITU601", "pyav")])
def test_joined_parts_with_other_colour_tags(tmp_path, codec, outer, decoder):
    with (tmp_path / "joined.ts").open("wb") as file:
        for number, matrix in enumerate([outer, "ITU709", outer]):
            ticks = range(24 * (number + 1), 24 * (number + 2))
            part = write_clip(tmp_path / "part.ts", codec, ticks=ticks, matrix=matrix)
            file.write(part.read_bytes())
    looped(file.name, str(path := tmp_path / "joined.mp4"), 1)
    expected, indices = np.stack(decode_all(path)), [3, 23, 30, 47, 50, 71]
    assert_same(read_frames(path, indices), expected[indices])
    assert TILES.video(path, indices=[70]).decoder == decoder


@pytest.mark.parametrize("oddity", ["no picture", "two pictures"])
def test_packets_that_are_not_one_frame(tmp_path, oddity):
    def edit(packets):
        if oddity == "no picture":  # only a delimiter, in place of the last of its group
            packets[11] = with_data(packets[11], b"\0\0\0\1\x09\xf0")
        else:
            packets[10] = with_data(packets[10], bytes(packets[10]) + bytes(packets.pop(11)))
        return packets

    encoder = {"x264-params": "bframes=0:scenecut=0"}
    path = write_clip(tmp_path / "clip.mp4", encoder=encoder, edit=edit)
    expected = decode_all(path)
    assert probe(path, on_damage="skip").num_frames == len(expected)
    assert_same(read_frames(path, [30], on_damage="skip")[0], expected[30])


def test_a_false_count_in_the_header(tmp_path):
    data = bytearray(write_clip(path := tmp_path / "clip.avi", "mpeg4").read_bytes())
    for tag, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", data, data.index(tag) + offset, 1000)
    path.write_bytes(data)
    assert (probe(path).num_frames, probe(path).duration) == (40, 1.6)


def test_snapping_to_keyframes(tmp_path):
    for name in ("clip.mp4", "clip.avi"):
        path = write_clip(tmp_path / name, ticks=range(100))
        exact = TILES.estimate_video(path, num_frames=5).frame_indices
        batch = TILES.video(path, num_frames=5, snap="keyframe")
        assert (exact, batch.frame_indices) == ([9, 29, 49, 68, 88], [12, 24, 48, 72, 84])
        assert batch.timestamps == [it / 25 for it in batch.frame_indices]
        assert_same(
            batch.pixel_values, TILES.video(path, indices=[12, 24, 48, 72, 84]).pixel_values
        )
        moved = TILES.estimate_video(path, indices=[0, 6, 7, 99], snap="keyframe").frame_indices
        assert moved == [0, 0, 12, 96]
    with pytest.raises(ValueError, match="snap must be one of 'keyframe'"):
        TILES.video(path, snap=True)


@pytest.mark.parametrize(
    "name",
    [
        "видео 動画 🎥",
        "%03d",
        "a*?[b]",
        "-i",
        " \t\n",
        "'\"$(x)`",
        "a#b?c=d",
        os.fsdecode(b"\xff\xfe"),
    ],
)
def test_any_file_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    expected = read_frames(write_clip(tmp_path / "clip.mp4", ticks=range(3)), [2])
    (tmp_path / "clip.mp4").rename(tmp_path / f"{name}.jpg")  # and the wrong suffix
    assert_same(read_frames(f"{name}.jpg", [2]), expected)
    (tmp_path / name).write_bytes(encoded(noise_image(5, 4)))
    assert_same(read_image(name), noise(5, 4))
