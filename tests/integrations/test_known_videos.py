"""Each drop-in gives the stock frames, and decodes only the known videos itself."""

import importlib
import warnings

import pytest
import torch
import torchvision

from pyvlpre import FallbackWarning, MediaError, accelerate, read_frames
from pyvlpre.integrations import internvl, qwen_vl_utils
from pyvlpre.media.video import reading, stock
from pyvlpre.media.video.seeking import Misprediction
from tests.integrations.test_qwen_vl_utils import assert_same_result
from tests.reference import internvl as card
from tests.support.clips import awkward_clips
from tests.support.helpers import assert_same, side_install
from tests.support.processors import assert_same_output, video_processor

pytestmark = pytest.mark.needs("av", "qwen_vl_utils", "torchcodec", "decord")

CALL = {"return_tensors": "pt", "return_metadata": True}
# What differs from "the odd ones are left to it": its header is right, or it cannot read the file.
NATIVE = {"torchcodec": {"odd count.mkv", "odd cut.mp4"}, "decord": {"odd count.mkv"}}
NATIVE["torchvision"] = NATIVE["torchcodec"]
UNREADABLE = {
    "torchcodec": {"odd change.mp4", "odd crop.mp4", "one group.ts"},
    "decord": {"av1.mp4", "odd end.mkv", "one group.ts"},
    "torchvision": {"odd change.mp4"},
}
TURNED = {"upright.mp4", "upside down.mp4", "message and turn.mp4"}  # which torchvision ignores


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return {name: str(it) for name, it in awkward_clips(tmp_path_factory.mktemp("clips")).items()}


@pytest.fixture
def no_stock_decoder(monkeypatch):
    monkeypatch.setattr(stock.StockReader, "is_installed", lambda *_: False)


@pytest.fixture
def earlier_torchvision(monkeypatch):
    """The last that decodes video, which it does in Python."""
    folder = side_install("torchvision==0.25.0") / "torchvision" / "io"
    monkeypatch.setattr(torchvision.io, "__path__", [*torchvision.io.__path__, str(folder)])
    monkeypatch.setattr(torchvision, "get_video_backend", lambda: "pyav", raising=False)
    spec = importlib.util.spec_from_file_location("torchvision.io.earlier", folder / "video.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(torchvision.io, "read_video", module.read_video, raising=False)
    monkeypatch.setattr(stock.Torchvision, "is_installed", lambda *_: True)


def compare(clips, reader, ours, theirs, assert_equal, monkeypatch):
    left, decoded, frames = set(), set(), stock.StockReader.frames
    monkeypatch.setattr(stock.StockReader, "frames", lambda *it: decoded.add(name) or frames(*it))
    for name in sorted(clips.keys() - UNREADABLE[reader]):
        expected = theirs(clips[name])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert_equal(ours(clips[name]), expected, name)
        left |= {name for it in caught if f"{clips[name]} to {reader}, since" in str(it.message)}
    odd = {it for it in clips if it.startswith("odd")} - NATIVE[reader] - UNREADABLE[reader]
    assert left == decoded == odd | (TURNED if reader == "torchvision" else set())


def test_accelerate(clips, monkeypatch):
    theirs = video_processor("Qwen3VL", fps=5)
    ours = accelerate(theirs)
    calls = (lambda it: ours(it, **CALL)), (lambda it: theirs(it, **CALL))
    compare(clips, "torchcodec", *calls, assert_same_output, monkeypatch)
    with pytest.raises(FallbackWarning, match="yuv420p10le"):
        accelerate(theirs, strict=True)(clips["odd depth.mp4"])
    with pytest.raises(MediaError, match="torchcodec cannot decode it"):
        ours(clips["odd change.mp4"])


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["torchcodec", "decord", "torchvision"])
def test_the_qwen_recipe(clips, reader, request, monkeypatch):
    original = importlib.import_module("qwen_vl_utils.vision_process")
    monkeypatch.setattr(original, "get_video_reader_backend", lambda: reader)
    monkeypatch.setenv("FORCE_QWENVL_VIDEO_READER", reader)
    if reader == "torchvision":
        request.getfixturevalue("earlier_torchvision")

    def fetcher(module, **more):
        options = {"fps": 5, "min_pixels": 4000, **more}
        return lambda it: module.fetch_video({"video": it, **options}, 14, True, True)

    calls = fetcher(qwen_vl_utils), fetcher(original)
    compare(clips, reader, *calls, assert_same_result, monkeypatch)
    with warnings.catch_warnings(action="ignore"):
        cuts = (fetcher(it, video_start=0.5, video_end=1.3) for it in (qwen_vl_utils, original))
        assert_same_result(*(it(clips["plain.mp4"]) for it in cuts))


@pytest.mark.slow
def test_internvls_card(clips, monkeypatch):
    def assert_equal(actual, expected, name):
        assert actual[1] == expected[1], name
        assert_same(actual[0], expected[0], name)

    def ours(path):
        return internvl.load_video(path, (0, 1), 56, num_segments=5)

    def theirs(path):
        return card.load_video(path, (0, 1), 56, count=5)

    compare(clips, "decord", ours, theirs, assert_equal, monkeypatch)
    assert ours(clips["av1.mp4"])[1] == [1] * 5


def test_frames_that_fail_on_the_way_come_from_the_stock_decoder(clips, monkeypatch):
    def fail(*_):
        raise Misprediction

    theirs = video_processor("Qwen3VL")
    monkeypatch.setattr(reading, "frame_pixels", fail)
    with pytest.warns(FallbackWarning, match="timestamps proved wrong"):
        result = accelerate(theirs)(clips["plain.mp4"], **CALL)
    assert_same_output(result, theirs(clips["plain.mp4"], **CALL))


@pytest.mark.filterwarnings("error::pyvlpre.FallbackWarning")
def test_without_a_stock_decoder_ours_serves(clips, no_stock_decoder, tmp_path):
    def frames(path):
        ours = accelerate(video_processor("InternVL", do_resize=False, do_normalize=False))
        return ours(str(path), do_rescale=False, do_sample_frames=False).pixel_values_videos[0]

    def plain(name):
        return read_frames(clips[name], range(40)).permute(0, 3, 1, 2)

    assert_same(frames(clips["odd depth.mp4"]), plain("odd depth.mp4"))
    assert_same(frames(clips["message.mp4"]), plain("plain.mp4"))
    assert 20 < len(stopped := frames(clips["odd end.mkv"])) < 40
    assert torch.equal(stopped[:20], plain("h264.mkv")[:20])

    with open(clips["plain.mp4"], "rb") as file:  # noqa: PTH123
        middle = len(whole := file.read()) // 2
    (tmp_path / "a.mp4").write_bytes(whole[:middle] + bytes(1500) + whole[middle + 1500 :])
    with pytest.raises(MediaError, match=r"a\.mp4: the video is damaged") as caught:
        frames(tmp_path / "a.mp4")
    assert "on_damage" not in str(caught.value)
