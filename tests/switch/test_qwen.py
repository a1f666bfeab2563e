import importlib
import io
import sys
import types
from pathlib import Path

import pytest
import qwen_vl_utils
import torch
from PIL import Image

from pyvlpre.integrations.qwen_vl_utils import _in_place
from pyvlpre.switch.differences import difference
from tests.support.clips import awkward_clips, write_clip
from tests.support.helpers import noise_image, side_install
from tests.switch.test_pillow import damaged

original = qwen_vl_utils.vision_process


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return str(
        write_clip(tmp_path_factory.mktemp("qwen") / "a.mp4", size=(320, 180), ticks=range(60))
    )


@pytest.fixture
def reasons(switched_on):
    def compare(element, package=qwen_vl_utils):
        def call():
            try:
                return package.fetch_video(dict(element), 14, True, True)
            except Exception as error:
                return type(error).__name__, str(error)

        expected = call()
        with switched_on() as counts:
            assert not difference(actual := call(), expected), element
        if isinstance(expected[0], tuple):
            assert actual[0][0].stride() == expected[0][0].stride()
        return counts.reasons("utils's videos")

    return compare


@pytest.mark.parametrize("reader", ["torchcodec", "decord"])
def test_files_and_the_constants_that_a_program_sets(reasons, clip, monkeypatch, reader):
    monkeypatch.setattr(original, "get_video_reader_backend", lambda: reader)
    assert reasons({"video": clip}) == [""]
    assert reasons({"video": f"file://{clip}", "video_start": 0.5, "nframes": 6}) == [""]
    for name, value in {"FPS": 5, "VIDEO_MIN_TOKEN_NUM": 4, "VIDEO_MAX_TOKEN_NUM": 20}.items():
        monkeypatch.setattr(original, name, value)
    assert reasons({"video": clip}) == [""]
    assert all(reasons({"video": clip, "nframes": 900}))
    assert all(reasons({"video": "missing.mp4"}))


def test_images_and_lists_of_frames(reasons, switched_on):
    assert reasons({"video": [noise_image(300, 200, it) for it in range(3)]}) == [""]
    messages = [{"role": "user", "content": [{"image": noise_image(500, 300)}]}]
    expected = qwen_vl_utils.process_vision_info(messages)
    with switched_on() as counts:
        assert not difference(qwen_vl_utils.process_vision_info(messages), expected)
    assert counts.reasons("resize") == [""]


def test_a_programs_own_reader(switched_on, clip, monkeypatch):
    def reads_the_file(element):  # as ms-swift's does
        element["video"] = io.BytesIO(Path(element["video"]).read_bytes())
        return original._read_video_torchcodec(element)

    def changes_the_frames(change):
        def read(element):
            video, *rest = reads_the_file(element)
            return change(video), *rest

        return read

    readers = [
        reads_the_file,
        *map(changes_the_frames, (lambda it: it.flip(3), torch.Tensor.zero_)),
    ]
    for read in readers:
        monkeypatch.setitem(original.VIDEO_READER_BACKENDS, "torchcodec", read)
        expected = qwen_vl_utils.fetch_video({"video": clip})
        with switched_on() as counts:
            assert not difference(qwen_vl_utils.fetch_video({"video": clip}), expected)
            assert not original._read_video_torchcodec({"video": clip})[0].is_meta
        assert (counts.reasons("utils's videos") == [""]) == (read is reads_the_file)


def test_a_torch_that_rounds_in_another_way(reasons, clip, monkeypatch):
    monkeypatch.setattr(_in_place, "is_as_torch", lambda *_: False)
    assert "left the resize to torch" in reasons({"video": clip})[0]


def test_a_name_that_was_imported_before(switched_on, clip, monkeypatch):
    (program := types.ModuleType("program")).fetch_video = stock = qwen_vl_utils.fetch_video
    monkeypatch.setitem(sys.modules, "program", program)
    with switched_on() as counts:
        program.fetch_video({"video": clip})
    assert counts.reasons("utils's videos") == [""]
    assert program.fetch_video is stock


@pytest.mark.slow
def test_qwen_omni_utils(reasons, clip, monkeypatch, request):
    request.addfinalizer(lambda: sys.modules.pop("qwen_omni_utils.v2_5.vision_process"))
    monkeypatch.syspath_prepend(side_install("qwen-omni-utils==0.0.9"))
    with monkeypatch.context() as patch:
        for name in ("audioread", "librosa"):  # which only its sound needs
            patch.setitem(sys.modules, name, types.ModuleType(name))
        package = importlib.import_module("qwen_omni_utils")
    assert reasons({"video": clip}, package) == [""]


@pytest.mark.slow
def test_awkward_clips(reasons, tmp_path):
    clips = awkward_clips(tmp_path)
    native = {
        name
        for name, it in clips.items()
        if reasons({"video": str(it), "min_pixels": 4000}) == [""]
    }
    assert {"plain.mp4", "upright.mp4", "hevc.mp4", "vp9.webm", "av1.mp4"} <= native
    assert not native & {"odd depth.mp4", "odd PQ.mp4", "odd mirror.mp4"}


def test_a_damaged_frame_in_a_list(switched_on):
    with switched_on(), pytest.raises(OSError, match="broken data stream"):
        qwen_vl_utils.fetch_video({"video": [Image.open(io.BytesIO(damaged()))]})
