"""Older versions of PyAV. tests/distribution/test_wheel.py has the newest."""

import json

import pytest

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


@pytest.mark.parametrize("version", [OLDEST, "16.0.0", "17.0.1", "17.1.0"])
def test_it_gives_the_same_frames(version, videos):
    folder, ours = videos
    assert with_pyav(version, "-c", "import av; print(av.__version__)").strip() == version
    theirs = json.loads(with_pyav(version, "-m", "tests.media.versions", folder))
    assert theirs == ours


def test_the_oldest_converts_noise_of_any_shape_as_this_one_does():
    code = "from tests.media import versions; print(*versions.converted_noise())"
    assert with_pyav(OLDEST, "-c", code).split() == list(versions.converted_noise())


def test_the_video_tests_pass_with_the_oldest():
    files = ["tests/media/video", "tests/media/test_colour.py", "tests/media/test_isolation.py"]
    with_pyav(OLDEST, "-m", "pytest", "-q", "-m", "not newer_pyav and not slow", *files)
