import dataclasses
import io
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre import MediaError, Preprocessor, read_frames
from pyvlpre.media.gpu import nvdec
from pyvlpre.media.gpu.dali import pipelines, segments
from pyvlpre.media.gpu.dali import video as dali_video
from pyvlpre.media.pixels import UPRIGHT
from pyvlpre.media.video.frames import Framing
from pyvlpre.media.video.reading import open_video
from tests.support.clips import B_FRAMES, X265, decode_all, write_clip
from tests.support.helpers import assert_same, encoded, noise_image

pytestmark = pytest.mark.needs("nvidia.dali", "av")


def smooth(number, width, height):
    """Moderate colours that change slowly, so that the way chroma is enlarged hardly shows."""
    world = np.asarray(noise_image(3, 2).resize((width, height))) // 2 + 64
    frame = np.roll(world, 3 * number, 1)
    frame[:32, :32] = 64 + number * 37 % 128
    return frame


def vp9(folder, **options):
    return write_clip(folder / "clip.mp4", "libvpx-vp9", size=(320, 192), draw=smooth, **options)


def distances(frames, candidates):
    return torch.stack(
        [(candidates.int() - it.cpu().int()).abs().float().mean((1, 2, 3)) for it in frames]
    )


@pytest.mark.nvdec
@pytest.mark.parametrize("matrix", [None, "ITU709", "BT2020"])
@pytest.mark.parametrize("full_range", [False, True])
def test_right_frames_in_right_colours(device, tmp_path, matrix, full_range):
    path = vp9(tmp_path, matrix=matrix or "ITU601", full_range=full_range)
    indices = [39, 3, 12, 11, 3, 25]
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        frames = read_frames(path, indices, device, "dali")
    least, nearest = distances(frames, read_frames(path, range(40))).min(1)
    assert nearest.tolist() == indices
    assert least.max() < 2
    assert any("as BT.601" in str(it.message) for it in warned) == bool(matrix)


@pytest.mark.nvdec
def test_rotation_and_the_preprocessor(device, tmp_path, monkeypatch):
    monkeypatch.setattr(dali_video, "_BATCH_BYTES", 2 * 320 * 192 * 3)
    path = vp9(tmp_path, prepare=lambda _, it: it.set_display_rotation(90))
    indices = [0, 1, 2, 30]
    frames = read_frames(path, indices, device, "dali")
    assert frames.shape == (4, 320, 192, 3)
    assert distances(frames, read_frames(path, indices)).diagonal().max() < 2
    batch = Preprocessor("internvl2", device, decoder="dali").video(path, indices=indices)
    assert batch.decoder == "dali"
    assert_same(
        batch.pixel_values, Preprocessor("internvl2").images(frames, max_tiles=1).pixel_values
    )


def test_colours_that_are_simply_wrong_are_refused(tmp_path, monkeypatch):
    run = pipelines.run
    monkeypatch.setattr(pipelines, "run", lambda *it: [clip + 16 for clip in run(*it)])
    with pytest.raises(MediaError, match="DALI's colours differ from FFmpeg's"):
        read_frames(vp9(tmp_path), [5], decoder="dali")


@pytest.mark.parametrize(
    ("name", "codec", "options", "count"),
    [
        ("closed.mp4", "libx264", {}, 3),
        ("edited.mp4", "libx264", {"ticks": range(-7, 33)}, 3),
        ("stream.ts", "libx264", {}, 3),
        ("hevc.mkv", "libx265", {}, 3),
        (
            "open.mp4",
            "libx264",
            {"encoder": {"x264-params": f"{B_FRAMES}:open-gop=1"}, "group": 10},
            1,
        ),
        (
            "open_hevc.mp4",
            "libx265",
            {"encoder": {"x265-params": f"{X265}:open-gop=1"}, "group": 10},
            1,
        ),
    ],
)
def test_segments_of_gpu_only_codecs_decode_to_the_same_frames(
    tmp_path, name, codec, options, count
):
    expected = decode_all(path := write_clip(tmp_path / name, codec, **options))
    index = open_video(path)
    cut = list(segments.cut(index.source, index.packets, [0, 2, 14, 31, 32]))
    assert [frame for it in cut for frame in it.frames] == [0, 2, 14, 31, 32]
    assert len(cut) == count
    for segment in (*cut, *segments.cut(index.source, index.packets, [1, 31, 32], joined=True)):
        (tmp_path / "segment").write_bytes(segment.data)
        decoded = decode_all(tmp_path / "segment")
        for frame, position in zip(segment.frames, segment.positions, strict=True):
            assert_same(decoded[position], expected[frame])


@pytest.mark.cuda
@pytest.mark.nvdec
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_gpu_only_codecs(device, tmp_path, codec):
    path = write_clip(tmp_path / "clip.mp4", codec, size=(320, 192), draw=smooth)
    frames = read_frames(path, [38, 2, 13], device, "dali")
    assert distances(frames, read_frames(path, range(40))).argmin(1).tolist() == [38, 2, 13]


def test_jpeg(device, pytestconfig):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = Image.fromarray(smooth(0, 333, 211))
    files = [
        encoded(picture, "JPEG", exif=exif),
        encoded(picture),
        encoded(picture.convert("L"), "JPEG"),
    ]
    batch = Preprocessor("internvl2", device, torch.uint8).images(
        files, max_tiles=1, decoder="dali"
    )
    expected = Preprocessor("internvl2", dtype=torch.uint8).images(files, max_tiles=1)
    assert batch.decoder == "dali+pillow"
    difference = (batch.pixel_values.cpu().int() - expected.pixel_values.int()).abs().float()
    assert difference.mean() <= (1 if pytestconfig.getoption("backend") == "cuda" else 0)


def test_bad_input_is_named_and_the_next_call_works(tmp_path):
    preprocessor = Preprocessor("internvl2", decoder="dali")
    good = encoded(noise_image(64, 64), "JPEG")
    scan = good.index(b"\xff\xda")
    for bad, cause in [
        (good[:-200], "truncated"),
        (good[: scan + 900] + b"\xff\xd8" * 20 + good[scan + 940 :], "broken|damaged"),
        (good[: scan + 4] + b"\7" + good[scan + 5 :], "broken|damaged"),
    ]:
        with pytest.raises(MediaError, match=f"image 1 .*({cause})"):
            preprocessor.images([good, io.BytesIO(bad)], max_tiles=1)
        assert preprocessor.images(good).decoder == "dali"
    with pytest.raises(MediaError, match="on cpu it decodes mjpeg, vp8, vp9, not h264"):
        preprocessor.video(write_clip(tmp_path / "clip.mp4"))
    with pytest.raises(ValueError, match="decoder='nvdec' needs device='cuda'"):
        preprocessor.images(good, decoder="nvdec")


def test_an_image_that_only_dali_refuses_is_reported():
    good = encoded(noise_image(64, 48), "JPEG")
    preprocessor = Preprocessor("internvl2", decoder="dali")
    assert list(preprocessor.images([good[:-2], good], on_error="report").errors) == [0]


@pytest.mark.parametrize("with_video", [False, True])
def test_the_gpu_graph_passes_dalis_argument_checks(with_video):
    graph = pipelines.define("mixed", None, 4, with_video).serialize()
    assert b"mixed" in graph
    assert b"jpeg_fancy_upsampling" in graph
    assert (b"pad_mode" in graph) == with_video


@pytest.mark.parametrize(
    ("codec", "side", "capable"),
    [
        ("av1", 1920, ["8.6", "8.9", "10.0"]),
        ("h264", 4096, ["7.5", "8.0", "8.6", "8.9", "9.0", "10.0"]),
        ("h264", 4098, ["10.0"]),
        ("vp8", 4098, []),
    ],
)
def test_a_gpu_is_sent_only_what_it_decodes(tmp_path, monkeypatch, codec, side, capable):
    index = open_video(write_clip(tmp_path / "clip.mp4"))
    first, geometry = index.first._replace(size=(side, 64)), Framing((side, 64), UPRIGHT)
    index = dataclasses.replace(index, codec=codec, first=first, geometry=geometry)
    monkeypatch.setattr(nvdec, "driver_fault", lambda: None)
    for name in ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0"):
        generation = tuple(map(int, name.split(".")))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, it=generation: it)
        assert (dali_video.obstacle(index, torch.device("cuda")) is None) == (name in capable)
