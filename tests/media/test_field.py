import numpy as np
import pytest
import torch

from pyvlpre import MediaError, Preprocessor, probe, read_frames, read_image
from tests.media import field
from tests.support.helpers import assert_same

TILES = Preprocessor("internvl2", dtype=torch.uint8)
CAUSES = {"no_index.mp4": "moov", "audio_only.mp4": "no video stream", "cut_short.jpg": "truncated"}
# The others must be reached by seeking.
SEQUENTIAL = {
    "b_frames.avi",
    "starts_mid_gop.ts",
    "cut_short.mp4",
    "size_change.ts",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    entries = field.build_videos(folder) | field.build_images(folder)
    assert len(entries) == 39
    return [(folder / name, entry) for name, entry in entries.items()]


def assert_card(pixels, number, context):
    reading = field.read_card(pixels.numpy())
    assert (reading.number, reading.orientation) == (number, "upright"), context
    assert reading.colour_error <= 8, context


@pytest.mark.slow
def test_videos(files, threads):
    random = np.random.default_rng(threads)
    for path, entry in files:
        if entry["kind"] != "video" or "error" in entry:
            continue
        policy = {"on_damage": "skip" if entry.get("may_refuse") else "raise"}
        info = probe(path, **policy)
        found = {"frames": info.num_frames, "width": info.width, "height": info.height}
        assert found == {key: entry[key] for key in found}, path.name
        color = "stored" if info.is_hdr else "shown"  # the card has no tone mapping
        whole = info.num_frames - entry.get("may_refuse", 0)
        singly = [[it] for it in range(whole) if threads == 1]
        for indices in [*singly, *random.integers(0, whole, (3, 5)), range(whole)[::-1]]:
            frames = read_frames(path, indices, color=color, **policy)
            assert frames.shape[1:] == (info.height, info.width, 3)
            for index, frame in zip(indices, frames, strict=True):
                assert_card(frame, entry["first_index"] + index, (path.name, index))
        tiles = Preprocessor("internvl2", dtype=torch.uint8, color=color)
        batch = tiles.video(path, num_frames=8, **policy)
        for index, tile in zip(batch.frame_indices, batch.pixel_values, strict=True):
            assert_card(tile.permute(1, 2, 0), entry["first_index"] + index, (path.name, index))
        by_pyav = "pyav" + "-sequential" * (path.name in SEQUENTIAL)
        assert batch.decoder == ("pillow" if path.suffix == ".gif" else by_pyav), path.name


def test_sampling_goes_by_true_times(files):
    named = {path.name: (path, entry) for path, entry in files}
    path, entry = named["variable_rate.mp4"]
    assert TILES.estimate_video(path, indices=range(60)).timestamps == entry["seconds"]
    assert TILES.video(path, fps=1).frame_indices == [0, 21, 26, 31, 36, 42, 55]
    assert TILES.video(path, fps=5, start=1, end=1.6).timestamps == [1, 1.2, 1.4]
    assert TILES.video(path, num_frames=2, start=0.8, end=4.8).frame_indices == [25, 35]
    assert TILES.video(named["animated.gif"][0], indices=[1, 2, 3]).timestamps == [0.04, 0.24, 0.28]
    assert TILES.video(named["dropped_frames.avi"][0], fps=1).frame_indices == [0, 12, 25, 37, 50]
    for name in ("late_start.ts", "edit_list.mp4", "b_frames.avi", "no_duration.webm"):
        assert TILES.video(named[name][0], fps=1).frame_indices == [0, 25, 50], name
    assert probe(named["long_audio.mkv"][0]).duration == 2.4


def test_images(files):
    for path, entry in files:
        if entry["kind"] != "image" or "error" in entry:
            continue
        pixels = read_image(path)
        assert pixels.shape == (entry["height"], entry["width"], 3), path.name
        if entry["first_index"] is None:
            assert pixels[len(pixels) // 2, entry["width"] // 2].tolist() == entry["centre_rgb"]
        else:
            assert_card(pixels, 0, path.name)
        assert_same(TILES.images(path).pixel_values, TILES.images(pixels.numpy()).pixel_values)


def test_refusals(files):
    for path, entry in files:
        if "error" in entry or entry.get("may_refuse"):
            cause = CAUSES.get(path.name, r"damaged near frame \d+ \(\d\.\d\d s\)")
            videos = (probe, TILES.video, lambda it: read_frames(it, [0]))
            for call in videos if entry["kind"] == "video" else (read_image, TILES.images):
                with pytest.raises(MediaError, match=f"{path.name}: .*{cause}"):
                    call(path)
