"""A range of a video, for a model that hears it too."""

import numpy as np
import pytest
import transformers
from transformers.audio_utils import load_audio

from pyvlpre import accelerate, count_tokens
from tests.integrations.transformers.test_chat import video
from tests.support.clips import add_sound, write_clip
from tests.support.helpers import noise
from tests.support.models import chat, conversation
from tests.support.processors import (
    assert_same_output,
    byte_tokenizer,
    image_processor,
    video_processor,
)

HEARD = {"load_audio_from_video": True}
TEMPLATE = (
    "{% for part in messages[0].content %}{% if part.type == 'video' %}<v><video></v>"
    "{% elif part.type == 'audio' %}<a><audio></a>{% endif %}{% endfor %}"
)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("omni") / "clip.mp4"
    return write_clip(path, ticks=range(100), prepare=add_sound(4))


@pytest.fixture(scope="module")
def stock():
    tokens = {f"{it}_token": f"<{it}>" for it in ("image", "video", "audio")}
    for kind in ("vision", "audio"):
        tokens |= {f"{kind}_bos_token": f"<{kind[0]}>", f"{kind}_eos_token": f"</{kind[0]}>"}
    return transformers.Qwen2_5OmniProcessor(
        image_processor=image_processor("Qwen2VL"),
        video_processor=video_processor("Qwen2VL", min_frames=2),
        feature_extractor=transformers.WhisperFeatureExtractor(),
        tokenizer=byte_tokenizer(**tokens),
        chat_template=TEMPLATE,
    )


def test_each_video_has_its_own_interval(stock, clip):
    parts = [video(clip, start=0, fps=0.5), video(clip), video(clip, end=1, num_frames=4)]
    assert chat(accelerate(stock), parts)["video_second_per_grid"].tolist() == [4, 1, 0.5]


@pytest.mark.parametrize("fps", [0.5, 1])
def test_the_whole_range_with_its_sound_equals_stock(stock, clip, fps):
    expected = chat(stock, [video(clip)], fps=fps, **HEARD)
    parts = [video(clip, start=0, fps=fps)]
    assert_same_output(chat(accelerate(stock), parts, **HEARD), expected)
    assert count_tokens(stock, conversation(parts), **HEARD) == expected["input_ids"].shape[1]


def test_the_sound_is_that_of_the_range(stock, clip, monkeypatch):
    heard, extractor = [], type(stock.feature_extractor)

    def listen(self, audio, call=extractor.__call__, **options):
        heard.extend(audio)
        return call(self, audio, **options)

    monkeypatch.setattr(extractor, "__call__", listen)
    parts = [video(clip, start=1, end=3, fps=2), video(clip, start=3, fps=2)]
    chat(accelerate(stock), parts, **HEARD)
    whole = load_audio(str(clip))
    np.testing.assert_allclose(heard[0], whole[16000:48000], atol=0.01)
    np.testing.assert_allclose(heard[1], whole[48000:], atol=0.01)


@pytest.mark.parametrize("start", [0, 1, 3.5])
def test_sound_that_covers_only_a_part_stays_in_step(stock, tmp_path, start):
    clip = write_clip(tmp_path / "a.mkv", ticks=range(150), prepare=add_sound(1, start=2))
    inputs = chat(accelerate(stock), [video(clip, start=start, end=start + 1.5, fps=2)], **HEARD)
    assert abs(inputs["feature_attention_mask"].sum() - 150) <= 1  # 100 for each second


def test_a_silent_video_is_treated_as_stock_treats_it(stock, tmp_path):
    clip = write_clip(tmp_path / "silent.mp4", ticks=range(100))
    expected = chat(stock, [video(clip)], fps=1, **HEARD)
    assert_same_output(chat(accelerate(stock), [video(clip, start=0, fps=1)], **HEARD), expected)


def test_what_cannot_be_heard_is_refused(stock, clip):
    with pytest.raises(ValueError, match=r"load_audio_from_video.*same fps"):
        chat(accelerate(stock), [video(clip, start=0, fps=1), video(clip)], **HEARD)
    frames = {"type": "video", "video": [noise(64, 64)] * 4, "start": 0}
    with pytest.raises(ValueError, match="load_audio_from_video needs a file"):
        chat(accelerate(stock), [frames], **HEARD)
