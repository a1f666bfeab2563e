"""The drop-in, against the real qwen-vl-utils."""

import functools
import http.server
import importlib
import inspect
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import pyvlpre
from pyvlpre import MediaError, _cpu
from pyvlpre.integrations import qwen_vl_utils as ours
from pyvlpre.integrations.qwen_vl_utils import _sampling, _videos
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.media.video.stock import StockReader
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, noise, noise_image, random_sizes, run_python
from tests.support.qwen import assert_within_the_bound
from tests.support.servers import data_url, user

pytestmark = pytest.mark.needs("qwen_vl_utils", "torchcodec", "decord")

SMALL = {"min_pixels": 4000}


@pytest.fixture
def original():
    return importlib.import_module("qwen_vl_utils.vision_process")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    write_clip(folder / "clip.mp4", size=(160, 96), ticks=range(75))
    photo, clear = noise_image(230, 150), Image.fromarray(noise(130, 90, channels=4))
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photo.save(folder / "photo.jpg")
    photo.save(folder / "a é.png")
    photo.save(folder / "turned.jpg", exif=exif)
    photo.save(folder / "keyed.png", transparency=(0, 0, 0))
    photo.convert("L").save(folder / "grey.jpg")
    photo.convert("CMYK").save(folder / "cmyk.jpg")
    photo.convert("P").save(folder / "palette.png", transparency=3)
    photo.convert("P").save(folder / "palette.gif", transparency=3)
    clear.save(folder / "clear.png", dpi=(90, 90))
    clear.save(folder / "clear.webp")
    clear.convert("LA").save(folder / "grey clear.png")
    Image.fromarray(noise(70, 50)[..., 0].astype(np.uint16) * 2).save(folder / "deep.png")
    return folder


@pytest.fixture(autouse=True)
def _among_the_files(files, monkeypatch):
    monkeypatch.chdir(files)


@pytest.fixture
def server(files, monkeypatch):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if "private" in self.path and self.headers["Authorization"] != "Basic bWU6c2VzYW1l":
                return self.send_error(401)
            return super().do_GET()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=files)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as it:
        threading.Thread(target=it.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{it.server_port}"
        it.shutdown()


def assert_same_result(actual, expected, context=None):
    if isinstance(expected, Image.Image):
        assert (actual.mode, actual.info) == (expected.mode, expected.info), context
        assert_same(actual, expected, context)
    elif isinstance(expected, torch.Tensor):
        assert_within_the_bound(actual, expected, context)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected), context
        for key in expected:
            assert_same_result(actual[key], expected[key], (context, key))
    elif isinstance(expected, list | tuple):
        assert (type(actual), len(actual)) == (type(expected), len(expected)), context
        for pair in zip(actual, expected, strict=True):
            assert_same_result(*pair, context)
    else:
        assert actual == expected, context


@pytest.fixture
def check(original, monkeypatch):
    """Compares one function's results. Ours must come from the kernels."""

    def forbidden(*_, **__):
        raise AssertionError("the stock resize ran")

    def compare(name, *arguments, **options):
        expected = getattr(original, name)(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(Image.Image, "resize", forbidden)
            patch.setattr(StockReader, "frames", forbidden)
            patch.setattr(torch._C._nn, "_upsample_bicubic2d_aa", forbidden)
            actual = getattr(ours, name)(*arguments, **options)
        assert_same_result(actual, expected, (arguments, options))
        return actual

    return compare


def test_the_public_functions_have_the_originals_signatures(original):
    def parameters(function):
        return [(it.name, it.default) for it in inspect.signature(function).parameters.values()]

    package = vars(importlib.import_module("qwen_vl_utils"))
    assert ours.__all__ == sorted(name for name, it in package.items() if inspect.isfunction(it))
    for name in ours.__all__:
        assert parameters(getattr(ours, name)) == parameters(package[name])


def test_smart_resize(original):
    random = np.random.default_rng(0)
    for width, height in random_sizes(0, 3000, 9000):
        bounds = [None, None] if width % 3 == 0 else sorted(random.integers(1, 2e6, 2).tolist())
        arguments = height, width, [28, 32, 56][height % 3], *bounds
        if max(width, height) > 200 * min(width, height):
            with pytest.raises(ValueError, match="aspect ratio"):
                ours.smart_resize(*arguments)
        else:
            assert ours.smart_resize(*arguments) == original.smart_resize(*arguments), arguments


def test_images_of_every_mode_and_source(check, files):
    paths = sorted(it for it in files.iterdir() if it.suffix != ".mp4")
    for path in paths:
        for source in (path.name, f"file://{path}", f"file://{path.name}"):
            check("fetch_image", {"image": source})
        check("fetch_image", {"image_url": data_url(path.read_bytes())})
        expected = check("fetch_image", {"image": Image.open(path)})
        for source in (Image.open(path), path, path.read_bytes()):
            assert_same_result(ours.fetch_image({"image": source}), expected, path)


@pytest.mark.parametrize("patch", [14, 16])
def test_the_options_of_an_image(check, patch):
    for options in (
        {"min_pixels": 90000},
        {"max_pixels": 5000},
        {"min_pixels": 20000, "max_pixels": 20000.0},
        {"max_pixels": float("inf")},
        {"resized_height": 100, "resized_width": 300, "max_pixels": 5000},
        {"resized_height": 5, "resized_width": 9},
        {"resized_height": 100},
    ):
        check("fetch_image", {"image": "photo.jpg", **options}, image_patch_size=patch)


@pytest.mark.parametrize(
    "options",
    [
        {"min_pixels": 30000, "fps": 6},
        {"nframes": 5},
        {"nframes": 7, "max_pixels": 9000},
        {"fps": 99, "max_frames": 11},
        {"fps": 0.1, "min_frames": 5},
        {"fps": 4, "total_pixels": 40000},
        {"video_start": 0.5, "video_end": 2.01, "fps": 7},
        {"video_start": -3, "video_end": 99},
        {"video_start": 2.8},
        {"video_end": 0.1, "max_pixels": 10**9},
        {"resized_height": 70, "resized_width": 200},
    ],
    ids=str,
)
def test_the_options_of_a_video(check, options):
    check("fetch_video", {"video": "clip.mp4", **SMALL, **options}, 14, True, True)


def test_random_samples_have_the_originals_frames(original):
    random = np.random.default_rng(0)
    for _ in range(2000):
        length, fps = int(random.integers(1, 9000)), random.choice([12, 25, 30000 / 1001])
        drawn = {"min_frames": 40, "max_frames": 900, "video_start": 60, "video_end": 300}
        drawn |= {"fps": 40} if length % 2 else {"nframes": 300}
        element = {key: random.uniform(0, it) for key, it in drawn.items() if random.random() < 0.5}

        def outcome(ends, count, *arguments):
            try:
                first, last, *_ = ends(*arguments)
                return first, last, count(arguments[0], last - first + 1, arguments[2])
            except ValueError:
                return None

        theirs = original.calculate_video_frame_range, original.smart_nframes
        actual = outcome(_sampling._ends, _sampling._count, element, length, fps)
        assert actual == outcome(*theirs, element, length, fps), (element, length, fps)


@pytest.mark.parametrize("options", [{}, {"sample_fps": 1, "raw_fps": 30}, {"max_pixels": 9000}])
def test_lists_of_frames(check, options, threads):
    frames = ["photo.jpg", "file://turned.jpg", noise_image(228, 149), "grey.jpg", "keyed.png"]
    for video in (frames, tuple(frames[:2]), frames[:1]):
        check("fetch_video", {"video": video, **SMALL, **options}, 14, True, True)
    sides = {"resized_height": 90, "resized_width": 130}
    check("fetch_video", {"video": ["clear.png", "photo.jpg"], **sides}, 16, True, True)


def test_conversations_and_each_form_of_result(check, files):
    first = user(
        {"type": "image", "image": "photo.jpg"},
        {"type": "text", "text": "And?"},
        {"type": "video", "video": f"file://{files}/clip.mp4", **SMALL},
        {"image_url": "clear.png", "max_pixels": 5000},
    )
    plain = [{"role": "system", "content": "Be brief."}]
    for kwargs in (False, True):
        for metadata in (False, True):
            check("process_vision_info", plain + first, kwargs, metadata, 16)
    check("process_vision_info", [first, user({"video": ["photo.jpg"] * 3})], True)
    check("process_vision_info", plain, return_video_kwargs=True)
    assert check("extract_vision_info", [plain, first])[0] is first[0]["content"][0]


def test_one_lazy_image_may_be_given_many_times(original, threads):
    def messages():
        image = Image.open("photo.jpg")
        return user(*[{"image": image, "max_pixels": 4000 * n} for n in range(1, 9)])

    expected = original.process_vision_info(messages())
    assert_same_result(ours.process_vision_info(messages()), expected)


def test_urls(check, server, files):
    urls = [f"http://{server}/{it}" for it in ("photo.jpg", "a é.png", "a%20%C3%A9.png?a=b")]
    urls.append(f"http://me:sesame@{server}/clear.png?private")
    check("process_vision_info", user(*[{"image": it} for it in urls * 2]))
    check("fetch_video", {"video": urls[:3], **SMALL})
    expected = check("fetch_video", {"video": "clip.mp4", **SMALL})
    for source in (f"http://{server}/clip.mp4", data_url((files / "clip.mp4").read_bytes())):
        assert_same(ours.fetch_video({"video": source, **SMALL}), expected)
    with pytest.raises(OSError, match=f"http://{server}/none.jpg: cannot download it.*404"):
        ours.fetch_image({"image": f"http://me:sesame@{server}/none.jpg"})


def test_the_context_length_comes_from_the_environment(check, original, monkeypatch):
    usual = check("fetch_video", element := {"video": "clip.mp4", **SMALL})
    monkeypatch.setattr(original, "MODEL_SEQ_LEN", 40)
    monkeypatch.setenv("MODEL_SEQ_LEN", "4e1")
    assert check("fetch_video", element).numel() < usual.numel()
    monkeypatch.setenv("MODEL_SEQ_LEN", "long")
    with pytest.raises(ValueError, match="MODEL_SEQ_LEN must be a number"):
        ours.fetch_video(element)


@pytest.mark.slow
def test_a_full_size_clip_with_each_instruction_set(check, tmp_path, monkeypatch):
    path = write_clip(tmp_path / "portrait.mp4", size=(1080, 1920), ticks=range(9))
    for name in _cpu.instruction_sets():
        monkeypatch.setenv("PYVLPRE_ISA", name)
        assert check("fetch_video", {"video": str(path)}).shape == (4, 3, 1008, 560)


def test_without_a_stock_decoder_wrong_timestamps_are_answered_by_counting(original, monkeypatch):
    def resized(frames, *more, real=_videos.resized):
        if frames.video.packets:
            raise Misprediction
        return real(frames, *more)

    monkeypatch.setattr(_videos, "resized", resized)
    monkeypatch.setattr(StockReader, "is_installed", lambda _: False)
    element = {"video": "clip.mp4", **SMALL}
    assert_same_result(ours.fetch_video(element), original.fetch_video(element))


@pytest.mark.parametrize(
    ("element", "kind", "message"),
    [
        ({"image": "none.jpg"}, FileNotFoundError, "none.jpg: no such file"),
        ({"video": "file:///none.mp4"}, FileNotFoundError, "/none.mp4: no such file"),
        ({"image": "clip.mp4"}, OSError, "clip.mp4: not an image"),
        ({"image": "data:image/png;base64,a"}, MediaError, "image 0 .data URI.: bad base64"),
        ({"image_url": {"url": "photo.jpg"}}, TypeError, "image 0 must be a path"),
        ({"video": None}, TypeError, "the video must be a path"),
        ({"type": "image"}, ValueError, "has none of the keys"),
        ("a word", TypeError, "a list of dicts"),
        ({"image": noise_image(900, 4)}, ValueError, "image 0: the aspect ratio of 900x4"),
        ({"image": "photo.jpg", "max_pixels": 9}, ValueError, "photo.jpg: max_pixels is 9"),
        ({"image": "photo.jpg", "max_pixels": "9"}, TypeError, "photo.jpg: max_pixels must be"),
        ({"image": noise_image(900, 9), "max_pixels": 4000}, ValueError, "lose a whole side"),
        ({"video": "clip.mp4", "fps": 1, "nframes": 4}, ValueError, "clip.mp4: give fps or"),
        ({"video": "clip.mp4", "nframes": 80}, ValueError, "clip.mp4: cannot take 80 of 75"),
        ({"video": "clip.mp4", "fps": float("nan")}, ValueError, "clip.mp4: fps must be finite"),
        ({"video": "clip.mp4", "video_start": 9}, ValueError, "clip.mp4: video_start=9"),
        ({"video": []}, MediaError, "the list of frames is empty"),
        ({"video": ["photo.jpg", "clear.png"]}, MediaError, "clear.png: this frame becomes"),
        ({"video": ["photo.jpg"], "sample_fps": 0}, ValueError, "the list of frames"),
    ],
)
def test_bad_input_is_named(element, kind, message):
    with pytest.raises(kind, match=message):
        ours.process_vision_info(user(element))


def test_the_limits_hold():
    pyvlpre.set_limits(frames=2)
    for video in ("clip.mp4", ["photo.jpg"] * 3):
        with pytest.raises(pyvlpre.LimitError, match="frames"):
            ours.fetch_video({"video": video})


@pytest.mark.slow
def test_it_needs_neither_the_original_nor_what_that_imports():
    hidden = ["qwen_vl_utils", "torchvision", "torchcodec", "decord", "requests"]
    code = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys({hidden}))
        from pyvlpre.integrations.qwen_vl_utils import process_vision_info
        content = [{{"image": sys.argv[1] + "/photo.jpg"}}, {{"video": sys.argv[1] + "/clip.mp4"}}]
        images, videos = process_vision_info([{{"role": "user", "content": content}}])
        print(images[0].size, len(videos[0]))"""
    assert run_python("-c", code, Path.cwd()) == "(224, 140) 6\n"
