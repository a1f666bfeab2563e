"""Whatever stock lmdeploy serves, we serve with the same token ids and pixels."""

import random

import pytest
from PIL import ExifTags, Image

from pyvlpre.pipeline import recipe
from tests.integrations.lmdeploy import engine
from tests.integrations.lmdeploy.hosts import assert_same_request
from tests.support.clips import awkward_clips
from tests.support.helpers import encoded, noise, noise_image
from tests.support.servers import data_url, part, text, user

ALPHA = Image.fromarray(noise(70, 45, channels=4))
PHOTO = noise_image(150, 64)
(TURNED := Image.Exif())[ExifTags.Base.Orientation] = 6
JPEG = encoded(PHOTO, "JPEG", exif=TURNED)
FILES = [JPEG, JPEG[:-900], encoded(ALPHA), encoded(PHOTO.convert("P"), "GIF")]
FILES += [encoded(PHOTO.convert("CMYK"), "JPEG"), encoded(noise_image(9, 3))]
OBJECTS = [PHOTO, ALPHA, PHOTO.convert("L"), PHOTO.convert("P")]
FRAMES = ",".join(data_url(encoded(noise_image(64, 48, n), "JPEG"))[23:] for n in range(5))

# lmdeploy's own options, with values that are usual and values that are not.
BESIDE_AN_IMAGE = {
    "detail": ["low", "high", "auto"],
    "max_dynamic_patch": [1, 2, 3, 0, "4", None],
    "min_pixels": [784, 30000],
    "max_pixels": [3136, 9000],
}
LOADING = {
    "image": {"image_mode": ["RGB", "L", "RGBA"], "detail": ["low"], "max_pixels": [3136]},
    "video": {"num_frames": [-1, 0, 1, 3, 8, 100000], "fps": [-1, 0.5, 2, 7.5, 100]},
}
BOUNDS = {"min_pixels": [1024, 50000], "max_pixels": [8192, 20000, 90000]}


def some(chance, options):
    return {key: chance.choice(values) for key, values in options.items() if chance.random() < 0.4}


def image_part(chance):
    options, kind = some(chance, BESIDE_AN_IMAGE), chance.choice(["image_url", "image"])
    given = data_url(chance.choice(FILES)) if chance.random() < 0.7 else chance.choice(OBJECTS)
    forms = [
        {"type": kind, kind: {"url": given, **options}},
        {"type": kind, kind: given, **options},
    ]
    if isinstance(given, Image.Image):
        forms.append({"type": "image_data", "image_data": {"data": given, **options}})
    return chance.choice(forms)


def video_part(chance, clips):
    clip = chance.choice(clips)
    inline = data_url(clip.read_bytes(), "video/mp4")
    url = chance.choice([str(clip), clip.as_uri(), inline, f"data:video/jpeg;base64,{FRAMES}"])
    return chance.choice([part("video", url), {"type": "video", "video": url}])


def request(chance, clips):
    def turn():
        parts = [text("What?")]
        for _ in range(chance.randint(1, 2)):
            is_video = clips and chance.random() < 0.6
            parts.append(video_part(chance, clips) if is_video else image_part(chance))
        return user(*chance.sample(parts, len(parts)))

    messages = turn()
    if chance.random() < 0.3:
        messages += [{"role": "assistant", "content": "That."}, *turn()]
    return messages, {
        "media_io_kwargs": {kind: some(chance, it) for kind, it in LOADING.items()},
        "mm_processor_kwargs": {kind: some(chance, BOUNDS) for kind in LOADING},
    }


def served(pipe, messages, **options):
    """What the engine got, or else the code of the refusal."""
    engine.requests.clear()
    response = pipe([dict(it) for it in messages], **options)
    if not engine.requests:
        return response.error_code
    ids, items, _ = engine.requests.pop()
    return list(ids), [dict(it) for it in items]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return awkward_clips(tmp_path_factory.mktemp("clips"))


@pytest.mark.parametrize("count", [12, pytest.param(120, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["internvl2", "internvl", "qwen2.5", "qwen3", "qwen3 capped"])
def test_generated_requests(pipelines, clips, caplog, name, count):
    stock, ours = (pipelines(name, it) for it in (False, True))
    chance, routes = random.Random(f"{name} {count}"), []
    for _ in range(count):
        messages, options = request(chance, list(clips.values()) if "qwen3" in name else [])
        if isinstance(expected := served(stock, messages, **options), tuple):
            caplog.clear()
            actual = served(ours, messages, **options)
            assert isinstance(actual, tuple), (actual, caplog.text)
            assert_same_request(actual, expected)
            routes.append("to lmdeploy" in caplog.text)
    assert len(routes) > count * 0.6
    assert set(routes) == {False, True}


@pytest.mark.slow
def test_a_video_is_left_to_lmdeploy_only_with_a_log_line(pipelines, clips, caplog):
    stock, ours, left = pipelines("qwen3", False), pipelines("qwen3"), set()
    for name, clip in clips.items():
        caplog.clear()
        messages = user(part("video", clip), text("What?"))
        if name == "odd end.mkv":  # OpenCV cannot count its frames, and lmdeploy refuses it
            assert served(ours, messages) == served(stock, messages)
            continue
        assert_same_request(served(ours, messages), served(stock, messages))
        left |= {name} if "pyvlpre left video 1 to lmdeploy: " in caplog.text else set()
    assert left == {it for it in clips if it.startswith("odd")} - {"odd end.mkv"}


def test_another_decoder_and_another_size_are_lmdeploys(pipelines, clips, caplog, monkeypatch):
    stock, ours = (pipelines("qwen3", it) for it in (False, True))
    messages = user(part("video", clips["plain.mp4"]), text("What?"))
    with monkeypatch.context() as patch:
        patch.setattr("pyvlpre.families.qwen_vl.QwenVL.fit", lambda *_: (96, 96))
        patch.setattr(recipe, "_fitted", recipe._fitted.__wrapped__)  # past the cache of plans
        assert_same_request(served(ours, messages), served(stock, messages))
    assert "gives it another size" in caplog.text
    monkeypatch.setenv("LMDEPLOY_VIDEO_BACKEND", "decord")
    assert_same_request(served(ours, messages), served(stock, messages))
    assert "asks for decord" in caplog.text


def test_our_own_options_still_choose_the_frames_for_lmdeploy(pipelines, clips):
    messages = user(part("video", clips["plain.mp4"], start=1, num_frames=2), text("What?"))
    ids, _ = served(pipe := pipelines("qwen3 capped"), messages)
    assert "<1.3 seconds>" in pipe.async_engine.tokenizer.decode(ids)


@pytest.mark.parametrize("words", [1, 3000])
def test_a_request_that_is_too_long_gets_the_same_code(pipelines, words):
    image = part("image", data_url(JPEG), max_dynamic_patch=1 if words > 1 else 12)
    for ours in (False, True):
        pipe = pipelines("internvl2", ours, session_len=2048)
        assert served(pipe, user(image, text("?" * words))) == "context_length_exceeded"
