"""Older versions of PyAV. tests/distribution/test_wheel.py has the newest."""

import json
import pickle

import numpy as np
import pytest

from pyvlpre import read_frames
from tests.media import versions
from tests.support.helpers import run_python, side_install

pytestmark = pytest.mark.slow

OLDEST = "15.1.0"


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    versions.write_videos(folder := tmp_path_factory.mktemp("videos"))
    return folder, versions.descriptions(folder)


def with_pyav(version, *arguments):
    return run_python(*arguments, path=side_install(f"av=={version}"))


def has_odd_sides(description):
    return (
        isinstance(description, dict) and description["width"] % 2 == description["height"] % 2 == 1
    )


@pytest.mark.parametrize("version", [OLDEST, "16.0.0", "17.0.1", "17.1.0"])
def test_it_gives_the_same_frames(version, videos):
    folder, ours = videos
    assert with_pyav(version, "-c", "import av; print(av.__version__)").strip() == version
    theirs = json.loads(with_pyav(version, "-m", "tests.media.versions", folder))
    nearly = [it for it in ours if version == OLDEST and has_odd_sides(ours[it])]
    for name in nearly:
        theirs[name]["frames"] = ours[name]["frames"]
    assert theirs == ours


def test_with_the_oldest_frames_of_odd_sides_are_within_one_level(videos, tmp_path):
    folder, ours = videos
    paths = [str(folder / it) for it in ours if has_odd_sides(ours[it])]
    code = f"""if True:
        import pickle, pyvlpre
        frames = [pyvlpre.read_frames(it, range(3)).numpy() for it in {paths}]
        open({str(tmp_path / "frames")!r}, "wb").write(pickle.dumps(frames))"""
    with_pyav(OLDEST, "-c", code)
    assert len(paths) >= 5
    for path, theirs in zip(paths, pickle.loads((tmp_path / "frames").read_bytes()), strict=True):
        gaps = np.abs(read_frames(path, range(3)).numpy().astype(int) - theirs)
        assert gaps.max() <= 1
        assert gaps.mean() < 0.005


def test_the_video_tests_pass_with_the_oldest():
    files = ["tests/media/video", "tests/media/test_colour.py", "tests/media/test_isolation.py"]
    with_pyav(OLDEST, "-m", "pytest", "-q", "-m", "not newer_pyav and not slow", *files)
