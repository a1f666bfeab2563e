"""From a file, or a part of it, to a prompt."""

import copy
import pickle
import re

import numpy as np
import pytest
import torch
from transformers.video_utils import VideoMetadata

from pyvlpre import MediaError, Preprocessor, accelerate, count_tokens, read_frames
from tests.support.clips import write_clip
from tests.support.helpers import assert_same
from tests.support.models import MODELS, chat, conversation
from tests.support.processors import assert_same_output, forbid_the_stock_decoder
from tests.support.scenes import write_scene
from tests.support.servers import files_served


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("chat") / "clip.mp4", ticks=range(250))


def video(path, **options):
    return {"type": "video", "video": str(path), **options}


def times_in(processor, inputs):
    return [
        float(it) for it in re.findall(r"<([\d.]+) s", processor.decode(inputs["input_ids"][0]))
    ]


@pytest.mark.parametrize("name", ["qwen3", "qwen2.5", "internvl", "llava-onevision"])
def test_a_range_equals_stock_given_its_frames(clip, name):
    stock = MODELS[name]()[0]
    frames = list(range(150, 200, 13))
    part = video(clip, start=6, end=8, fps=25 / 13)
    metadata = VideoMetadata(50, 25, duration=10, frames_indices=frames)
    prompt = stock.apply_chat_template(conversation([part]))
    given = {"videos": [read_frames(clip, frames).numpy()], "video_metadata": [metadata]}
    expected = stock(text=[prompt], **given, do_sample_frames=False, return_tensors="pt")
    actual = chat(accelerate(stock), [part])
    assert_same_output(dict(sorted(actual.items())), dict(sorted(expected.items())))
    assert count_tokens(stock, conversation([part])) == actual["input_ids"].shape[1]
    assert part == video(clip, start=6, end=8, fps=25 / 13)
    if name == "qwen2.5":  # two frames a second, and two to a grid
        assert_same(torch.as_tensor(actual["second_per_grid_ts"]), torch.tensor([1.0]))


def test_the_times_are_true_at_an_uneven_rate(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", ticks=[*range(50), *range(50, 250, 5)])
    fast = accelerate(MODELS["qwen3"]()[0])
    assert times_in(fast, chat(fast, [video(clip, select="even", timestamps=[1, 1, 6, 7])])) == [
        1,
        6.5,
    ]


@pytest.mark.parametrize("budget", [7, 20])
def test_a_budget(clip, budget):
    stock = MODELS["qwen3"]()[0]
    parts = [video(clip, max_tokens=budget), video(clip, end=1)]
    inputs = chat(accelerate(stock), parts)
    assert budget / 2 < inputs["video_grid_thw"][0].prod() // 4 <= budget
    assert count_tokens(stock, conversation(parts)) == inputs["input_ids"].shape[1]


def test_a_selection_names_the_moment(tmp_path):
    scene = write_scene(tmp_path / "scene.mp4", "event", 20, (128, 96))
    fast, parts = accelerate(MODELS["qwen3"]()[0]), [video(scene.path, select="changes")]
    inputs = chat(fast, parts)
    assert scene.recall(np.array(times_in(fast, inputs)) + 0.05) == 1
    assert count_tokens(fast, conversation(parts)) == inputs["input_ids"].shape[1]


def test_a_list_of_frames_and_a_single_frame(clip):
    stock, frames = MODELS["qwen3"]()[0], list(read_frames(clip, range(6)).numpy())
    fast, part = accelerate(stock), {"type": "video", "video": frames, "max_frames": 4}
    plain = {"do_sample_frames": False}
    assert_same_output(chat(fast, [part], **plain), chat(stock, [part], **plain))
    assert times_in(fast, chat(fast, [part | {"start": 2, "fps": 1}])) == [2.5, 4.5]
    one = video(clip, select="changes", snap="keyframe", start=4.8, end=4.9)
    assert times_in(fast, chat(fast, [one])) == [4.8]


def test_a_copy_takes_the_options_and_saves_as_the_original(clip, tmp_path):
    stock = MODELS["qwen3"]()[0]
    fast = accelerate(stock)
    for it in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), accelerate(fast)):
        assert isinstance(it, type(stock))
        assert times_in(it, chat(it, [video(clip, start=9, num_frames=2)])) == [9.5]
    (other := copy.copy(fast)).chat_template = "Another"
    assert other.apply_chat_template(conversation([])) == "Another"
    assert fast.to_json_string() == stock.to_json_string()


def test_a_url_reaches_our_decoder(clip, monkeypatch):
    stock = MODELS["qwen3"]()[0]
    with files_served(clip.parent) as address:
        parts = [{"type": "video", "url": f"{address}/clip.mp4"}]
        expected = chat(stock, parts)
        forbid_the_stock_decoder(monkeypatch)
        assert_same_output(chat(fast := accelerate(stock), parts), expected)
        assert times_in(fast, chat(fast, [parts[0] | {"start": 9, "num_frames": 2}])) == [9.5]
        with pytest.raises(MediaError, match=r"gone\.mp4: cannot download it.*404"):
            chat(fast, [video(f"{address}/gone.mp4?key=secret")])


@pytest.mark.parametrize(
    ("part", "options", "message"),
    [
        ({"start": 20}, {}, r"clip\.mp4: start \(20.0 s\) is not before"),
        ({"start": 1, "url": "b.mp4"}, {}, "needs exactly one of"),
        ({"max_tokens": 50}, {"do_resize": False}, "max_tokens and do_resize contradict"),
        ({"max_tokens": 50}, {"size": {"longest_edge": 9, "shortest_edge": 9}}, "contradict"),
    ],
)
def test_bad_options(clip, part, options, message):
    with pytest.raises(ValueError, match=message):
        chat(accelerate(MODELS["qwen3"]()[0]), [video(clip) | part], **options)


@torch.no_grad()
def test_a_batch_goes_straight_into_a_model(clip):
    from transformers import AutoModelForImageTextToText

    processor, config = MODELS["qwen3"]()
    model = AutoModelForImageTextToText.from_config(config).eval()
    batch = Preprocessor("qwen3-vl").video(clip, indices=[0, 9])
    inputs = chat(accelerate(processor), [video(clip, select="even", timestamps=[0, 0.36])])
    text = {key: it for key, it in inputs.items() if key not in batch}
    assert_same(model(**text, **batch.to("cpu")).logits, model(**inputs).logits)
