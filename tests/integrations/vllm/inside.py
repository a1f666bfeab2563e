"""The hooks, one by one. test_plugin.py runs this file in vLLM's environment."""

import copy
import inspect
import logging
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, PngImagePlugin
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.media import ImageMediaIO, MediaWithBytes, VideoMediaIO
from vllm.multimodal.media.base import MediaDecodedBudget
from vllm.multimodal.processing.context import InputProcessingContext
from vllm.transformers_utils import processor as loaders
from vllm.transformers_utils.processors import internvl

from pyvlpre.integrations.vllm import _register
from tests.integrations.vllm import checkpoints
from tests.support import models
from tests.support.clips import awkward_clips, write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image
from tests.support.processors import assert_same_output, natively

HAS_BYTES = "do_normalize" in inspect.signature(internvl.build_transform).parameters
PHOTO, ALPHA = noise_image(301, 140), Image.fromarray(noise(70, 45, channels=4))


def turned(format, orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    return encoded(PHOTO, format, exif=exif)


OURS = [encoded(PHOTO, "JPEG"), encoded(PHOTO), *(turned("JPEG", it) for it in range(1, 9))]
THEIRS = [turned("PNG", 6), encoded(ALPHA), encoded(PHOTO, "WEBP")]
THEIRS += [encoded(PHOTO, transparency=(0, 0, 0)), encoded(PHOTO.convert("CMYK"), "JPEG")]
(NOTES := PngImagePlugin.PngInfo()).add_text("pyvlpre", "a text")
THEIRS.append(encoded(ALPHA.convert("RGB").convert("P"), pnginfo=NOTES))
BAD = [OURS[0][:-900], OURS[1][:-900], b"no image"]
LOADING = [{}, {"num_frames": 5}, {"num_frames": -1, "fps": 3}, {"frame_recovery": True}]
LOADING += [{"video_backend": it} for it in ("qwen3_vl", "qwen2_vl", "opencv_dynamic")]


def digest(item):
    return MultiModalHasher.hash_kwargs("blake3", item=item)


def outcome(load, *arguments):
    try:
        return load(*arguments)
    except ValueError as error:
        return str(error).partition("<")[0]


def images(mode):
    return [outcome(ImageMediaIO(mode).load_bytes, it) for it in OURS + THEIRS + BAD]


def video(data, **options):
    return VideoMediaIO(ImageMediaIO(), **options).load_bytes(data)


def tiles():
    processor = internvl.InternVLChatImageProcessor(56, 1, 6, True, True)
    stills = [PHOTO, ALPHA, noise_image(40, 400), ImageMediaIO().load_bytes(OURS[7]).media]
    frames = np.stack([noise(90, 50, it) for it in range(3)])
    return [
        *(processor(stills, return_tensors="pt", max_dynamic_patch=it) for it in (None, 1, 12)),
        internvl.InternVLChatVideoProcessor(56)([frames, torch.from_numpy(frames)]),
        *(as_bytes(stills, frames) if HAS_BYTES else ()),
    ]


def as_bytes(stills, frames):
    images = internvl.InternVLChatImageProcessor(56, 1, 6, True, True, False, False)
    videos = internvl.InternVLChatVideoProcessor(56, do_normalize=False)
    return images(stills, return_tensors="pt"), videos([frames])


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    clips = {name: it.read_bytes() for name, it in awkward_clips(folder).items()}
    middle = len(whole := clips["plain.mp4"]) // 2
    return clips | {"odd damage.mp4": whole[:middle] + bytes(1500) + whole[middle + 1500 :]}


@pytest.fixture(scope="module", autouse=True)
def stock(clips):
    """What vLLM gives before the hooks are in place."""
    results = {mode: images(mode) for mode in ("RGB", None, "L")} | {"tiles": tiles()}
    results |= {name: [video(data, **it) for it in LOADING] for name, data in clips.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYVLPRE_VLLM", "1")
        _register()
    return results


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "pyvlpre")
    return caplog


@pytest.mark.parametrize("mode", ["RGB", None, "L"])
def test_images_and_their_hashes(stock, log, mode):
    for actual, expected in zip(images(mode), stock[mode], strict=True):
        if isinstance(expected, str):
            assert actual == expected
            continue
        assert digest(actual) == digest(expected)
        for it in (copy.deepcopy(actual.media), pickle.loads(pickle.dumps(actual)).media, actual):
            assert_same(np.asarray(it), np.asarray(expected))
    assert log.text.count("our own codec") == len(OURS) * (mode != "L")


def test_an_image_that_was_drawn_on(tmp_path):
    image, processor = ImageMediaIO().load_bytes(OURS[0]).media, models.image_processor("Qwen2VL")
    processor.save_pretrained(tmp_path)
    image.paste("red", (0, 0, 50, 50))
    ours = loaders.cached_get_image_processor(str(tmp_path))
    assert_same_output(ours(image, return_tensors="pt"), processor(image, return_tensors="pt"))


def test_videos_and_their_hashes(stock, clips, log):
    left = set()
    for name, data in clips.items():
        log.clear()
        for options, expected in zip(LOADING, stock[name], strict=True):
            frames, metadata = video(data, **options)
            assert_same_output((frames, metadata), expected.media, f"{name} {options}")
            assert metadata == expected.media[1]
            assert digest(MediaWithBytes(frames, data)) == digest(MediaWithBytes(expected[0], data))
        if "left a video's decoding to vLLM" in log.text:
            left.add(name)
        else:
            assert log.text.count("decoding with pyav") == len(LOADING)
    assert left == {it for it in clips if it.startswith("odd") or it.endswith(".ts")}


def test_videos_that_are_hashed_by_their_frames_differ(tmp_path):
    def frame_of(seed):
        path = write_clip(tmp_path / "clip.mp4", draw=lambda n, *size: noise(*size, n + 50 * seed))
        frames, _ = video(data := path.read_bytes(), num_frames=1)
        assert frames.nbytes < len(data)
        return digest(MediaWithBytes(frames, data))

    assert frame_of(0) == frame_of(0) != frame_of(1)


@pytest.mark.parametrize("limit", ["VLLM_MAX_IMAGE_PIXELS", "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES"])
def test_vllms_limits_come_before_any_decoding(clips, log, monkeypatch, limit):
    monkeypatch.setenv(limit, "1000")
    loader = ImageMediaIO(decoded_budget=MediaDecodedBudget())
    for load, data in ((loader, OURS[0]), (VideoMediaIO(loader), clips["plain.mp4"])):
        with pytest.raises(ValueError, match=limit):
            load.load_bytes(data)
    assert not log.text


def test_vllms_own_internvl(stock, log):
    assert_same_output(tiles(), stock["tiles"])
    assert log.text.count("computing with the") == 3 * 3 + 2 + (3 + 1) * HAS_BYTES


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3"])
@pytest.mark.parametrize("kind", ["images", "videos"])
def test_qwen_as_bytes(tmp_path, log, name, kind):
    checkpoints.write(tmp_path, name)
    load = loaders.cached_get_processor
    stock, ours = loaders.get_processor(str(tmp_path)), load(str(tmp_path))
    given = {"images": PHOTO, "videos": np.stack([noise(90, 50, it) for it in range(4)])}[kind]
    options = {kind: [given], "do_rescale": False, "do_normalize": False, "return_tensors": "pt"}
    part = f"{kind[:-1]}_processor"
    result = natively(getattr(ours, part), **options)
    assert_same_output(result, getattr(stock, part)(**options))
    assert next(iter(result.values())).dtype == torch.uint8
    assert " kernels" in log.text
    assert ours is load(str(tmp_path))


def test_a_processor_that_a_model_built_itself(log):
    context = SimpleNamespace(get_merged_mm_kwargs=dict, _postprocess_output=dict)
    stock = models.image_processor("Qwen2VL")
    result = natively(InputProcessingContext.call_hf_processor, context, stock, {"images": [PHOTO]})
    assert_same_output(result.data, stock([PHOTO], return_tensors="pt").data)
    assert " kernels" in log.text


def test_a_version_that_does_not_fit_is_refused(monkeypatch):
    monkeypatch.setenv("PYVLPRE_VLLM", "1")
    monkeypatch.delattr(loaders, "cached_get_video_processor")
    with pytest.raises(RuntimeError, match=r"fit vllm 0\.35 .* not .*cached_get_video_processor"):
        _register()


def test_a_new_parameter_of_a_replaced_function_is_refused(monkeypatch):
    def later(image, *, input_size, min_num, max_num, use_thumbnail, sharpen=False):
        pass

    monkeypatch.setenv("PYVLPRE_VLLM", "1")
    monkeypatch.setattr(internvl, "image_to_pixel_values_internvl", later)
    with pytest.raises(RuntimeError, match="internvl has a new parameter, sharpen"):
        _register()
