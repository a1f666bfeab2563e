"""`accelerate` on frames whose levels are held as float32, as qwen-vl-utils returns them."""

import numpy as np
import pytest
import torch

from pyvlpre import FallbackWarning, accelerate
from pyvlpre.integrations.qwen_vl_utils import process_vision_info
from tests.support.clips import write_clip
from tests.support.helpers import noise, noise_image
from tests.support.models import MODELS
from tests.support.processors import assert_same_output, natively, video_processor
from tests.support.servers import user

SIZES = {"Qwen2VL": (84, 56), "Qwen3VL": (96, 64), "InternVL": (56, 56)}


def frames(name, count=4, seed=0):
    """With the strides that the original gives them."""
    stack = np.stack([noise(*SIZES[name], seed + n) for n in range(count)])
    return torch.from_numpy(stack).permute(0, 3, 1, 2).float()


@pytest.mark.parametrize("name", SIZES)
@pytest.mark.parametrize("do_resize", [False, True])
def test_whole_levels_are_native(device, name, do_resize):
    fast = accelerate(stock := video_processor(name), device)
    options = {"do_resize": do_resize, "do_sample_frames": False, "return_tensors": "pt"}
    for videos in (
        [frames(name)],
        [frames(name, seed=9)],  # a remembered call
        [frames(name, 3).contiguous()],
        [frames(name, 8)[::2], frames(name, seed=5)],
        [frames(name).numpy()],
    ):
        assert_same_output(natively(fast, videos, **options), stock(videos, **options))


@pytest.mark.parametrize("bad", [0.5, -1, 256])
def test_other_values_go_to_the_original_even_in_a_remembered_call(bad):
    fast = accelerate(stock := video_processor("Qwen2VL"))
    (spoilt := frames("Qwen2VL"))[-1, -1, -1, -1] = bad
    for _ in range(2):
        with pytest.warns(FallbackWarning, match="whole numbers from 0 to 255"):
            result = fast([spoilt], return_tensors="pt")
        assert_same_output(result, stock([spoilt], return_tensors="pt"))
        natively(fast, [frames("Qwen2VL")], return_tensors="pt")


@pytest.mark.parametrize(
    ("video", "reason"),
    [
        (frames("Qwen2VL").double(), "arrays must be"),
        (frames("Qwen2VL").requires_grad_(), "arrays must be"),
    ],
)
def test_another_kind_of_float_goes_to_the_original(video, reason):
    stock = video_processor("Qwen2VL")
    with pytest.warns(FallbackWarning, match=reason):
        result = accelerate(stock)([video], return_tensors="pt")
    assert_same_output(result, expected := stock([video], return_tensors="pt"))
    assert result.pixel_values_videos.requires_grad == expected.pixel_values_videos.requires_grad


def test_a_real_resize_is_in_floats_too():
    stock, videos = video_processor("Qwen2VL"), [frames("Qwen3VL")]
    result = natively(accelerate(stock), videos, return_tensors="pt")
    assert_same_output(result, stock(videos, return_tensors="pt"))


@pytest.mark.parametrize(("name", "patch"), [("qwen2.5", 14), ("qwen3", 16)])
def test_the_model_cards_call_of_the_whole_processor(name, patch, tmp_path):
    stock, _ = MODELS[name]()
    clip = {"type": "video", "video": str(write_clip(tmp_path / "clip.mp4")), "min_pixels": 4000}
    messages = user({"type": "image", "image": noise_image(150, 90)}, clip)
    images, videos, options = process_vision_info(messages, True, True, patch)
    videos, options["video_metadata"] = map(list, zip(*videos, strict=True))
    options |= {"text": stock.apply_chat_template(messages, tokenize=False), "do_resize": False}
    options |= {"images": images, "videos": videos, "return_tensors": "pt"}
    assert_same_output(natively(accelerate(stock), **options), stock(**options))
