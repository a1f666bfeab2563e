import pytest
import torch

from pyvlpre import Preprocessor
from tests.support.helpers import assert_same, noise_image

FRAMES = [noise_image(90, 60, it) for it in range(3)]


def test_only_pixels_change_their_type():
    batch = Preprocessor("qwen2.5-vl").video(FRAMES, fps=3)
    half = batch.to("cpu", torch.bfloat16)
    assert half.pixel_values is half["pixel_values_videos"]
    assert_same(half.pixel_values, batch.pixel_values.bfloat16())
    assert [it.dtype for it in {**half}.values()] == [torch.bfloat16, torch.int64, torch.float32]
    assert half.num_bytes == batch.num_bytes - batch.pixel_values.numel() * 2
    assert (half.timestamps, half.tokens_per_item) == (batch.timestamps, batch.tokens_per_item)
    assert {it.device.type for it in {**batch.to(device="meta")}.values()} == {"meta"}
    with pytest.raises(TypeError, match="floating-point"):
        batch.to(torch.uint8)


def test_a_data_loader_pins_every_tensor(monkeypatch):
    from torch.utils.data._utils.pin_memory import pin_memory

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda it: it + 1)  # which needs a GPU
    batch = Preprocessor("internvl2").images(FRAMES)
    (pinned,) = pin_memory([batch])
    assert_same(pinned.pixel_values, batch.pixel_values + 1)
    assert {**pinned} == {"pixel_values": pinned.pixel_values, "num_patches_list": batch.num_tiles}


@pytest.mark.cuda
def test_pinned_memory_goes_to_the_gpu(backend):
    batch = Preprocessor("internvl2").images(FRAMES).pin_memory()
    assert batch.pixel_values.is_pinned()
    assert_same(batch.to("cuda", non_blocking=True).pixel_values, batch.pixel_values)
