"""What is taken for a video, and what is not."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageSequence

from pyvlpre import MediaError, Preprocessor, probe, read_frames, read_image
from pyvlpre.datasets.kinds import is_video
from pyvlpre.integrations.internvl import load_video
from pyvlpre.media.source import as_source
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, encoded, noise_image

TILES = Preprocessor("internvl2", dtype=torch.uint8)
FRAMES = [noise_image(120, 90, seed) for seed in range(20)]


def saved(format, frames=FRAMES, **options):
    first, *others = (it.copy() for it in frames)  # saving leaves its settings on them
    return encoded(first, format, save_all=True, append_images=others, **options)


def by_pillow(data):
    return np.stack(
        [it.convert("RGB") for it in ImageSequence.Iterator(Image.open(io.BytesIO(data)))]
    )


@pytest.mark.parametrize(
    ("format", "options", "step"),
    [
        ("GIF", {}, 0.1),
        ("GIF", {"duration": 40}, 0.04),
        ("WEBP", {}, 0.1),
        ("WEBP", {"duration": 50, "lossless": True}, 0.05),
        ("PNG", {"duration": 20}, 0.02),
        ("AVIF", {"duration": 50, "speed": 10}, 0.05),
    ],
)
def test_an_animation_is_a_video_with_pillows_frames(threads, format, options, step):
    expected = by_pillow(data := saved(format, **options))
    assert (probe(data).num_frames, probe(data).duration) == (20, pytest.approx(20 * step))
    assert_same(read_frames(data, [19, 0, 7, 7]), expected[[19, 0, 7, 7]])
    batch = TILES.video(data, indices=[3, 11])
    assert (batch.decoder, batch.timestamps) == ("pillow", pytest.approx([3 * step, 11 * step]))
    assert is_video(as_source(data, ""))
    assert load_video(data, num_segments=2)[1] == [1, 1]


def test_an_apngs_still_is_not_one_of_its_frames():
    data = saved("PNG", FRAMES[:4], default_image=True)
    assert probe(data).num_frames == 3
    assert_same(read_frames(data, [0])[0], FRAMES[1])


def test_frames_keep_their_own_times():
    data = saved("GIF", FRAMES[:3], duration=[100, 700, 200])
    assert TILES.estimate_video(data, fps=5).frame_indices == [0, 1, 1, 1, 2]


@pytest.mark.parametrize("switch", [False, True])
@pytest.mark.parametrize("format", ["GIF", "PNG"])
def test_an_animation_that_is_cut_short(monkeypatch, format, switch):
    expected = by_pillow(data := saved(format, duration=40))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", switch)
    cut = data[: int(0.77 * len(data))]
    with pytest.raises(MediaError, match="damaged near frame 15"):
        probe(cut)
    assert probe(cut, on_damage="skip").num_frames == 15
    assert_same(read_frames(cut, range(15), on_damage="skip"), expected[:15])
    with pytest.raises(MediaError):
        probe(data[: len(data) // 40], on_damage="skip")


def test_a_file_that_only_holds_pictures_is_no_video(tmp_path):
    jpegs, clip = [encoded(it, "JPEG") for it in FRAMES[:3]], write_clip(tmp_path / "clip.ts")
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as document:
        for number, jpeg in enumerate(jpegs):
            document.writestr(f"{number}.jpg", jpeg)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(clip)
    for source, message in [
        (saved("PDF"), "this is a PDF document, not a video"),
        (encoded(FRAMES[0], "PDF"), "this is a PDF document, not a video"),
        (tmp_path / "a.docx", "this is a ZIP archive or an Office document"),
        (tmp_path / "a.tar", "this is an archive"),
        (b"some program's own format" * 9 + b"".join(jpegs), "not a video in a known format"),
    ]:
        with pytest.raises(MediaError, match=message):
            probe(source)
    assert probe(b"".join(jpegs)).num_frames == 3
    capture = write_clip(tmp_path / "a.mjpeg", "mjpeg", pix_fmt="yuvj420p").read_bytes()
    assert probe(capture[500:]).num_frames == 39
    assert probe(clip.read_bytes()[100:]).num_frames == 40  # a recording may start anywhere


def test_later_pages_are_not_dropped_without_a_word(recwarn):
    read_image(encoded(FRAMES[0], "TIFF"))
    smaller = FRAMES[1].copy()
    smaller.encoderinfo = {"tiffinfo": {254: 1}}  # which marks it as a copy of the first
    read_image(encoded(FRAMES[0].copy(), "TIFF", save_all=True, append_images=[smaller]))
    read_image(saved("MPO", FRAMES[:2]))  # as phones store a photo with its depth map
    assert not [it for it in recwarn if "several pages" in str(it.message)]
    with pytest.warns(UserWarning, match="image 0 .* has several pages; only the first is used"):
        batch = TILES.images(saved("TIFF", FRAMES[:3]))
    assert_same(batch.pixel_values, TILES.images(FRAMES[0]).pixel_values)
