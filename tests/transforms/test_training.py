"""Workers, and the two training runs of docs/training.md."""

import os
import resource

import pytest
import torch
import transformers
from torch.utils.data import DataLoader
from torchvision import transforms as v1

import pyvlpre
from tests.support.helpers import assert_same, noise_image, run_python
from tests.support.models import MODELS, default_class

IMAGES = [noise_image(90 + it, 70, it) for it in range(12)]
STOCK = v1.Compose([v1.Resize((400, 300)), v1.ToTensor()])


class Described:
    """Gives a result, and the file that held its memory when it was made."""

    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        result = self.transform(image)
        pixels = getattr(result, "pixel_values", result)
        assert pixels.is_shared()
        return pixels, os.fstat(pixels.untyped_storage()._get_shared_fd()).st_ino


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_workers_memory_is_handed_over_and_reused_only_when_it_is_free(start):
    fast = Described(pyvlpre.accelerate(STOCK, strict=True))
    loader = DataLoader(
        IMAGES * 4, None, num_workers=1, collate_fn=fast, multiprocessing_context=start
    )
    kept, files = {}, set()
    for number, (pixels, file) in enumerate(loader):
        assert os.fstat(pixels.untyped_storage()._get_shared_fd()).st_ino == file
        assert_same(pixels, STOCK(IMAGES[number % 12]))
        files.add(file)
        if number % 10 == 0:
            kept[number] = pixels[1:].numpy()
    assert len(files) < 16
    for number, pixels in kept.items():
        assert_same(pixels, STOCK(IMAGES[number % 12])[1:])


@pytest.mark.parametrize("kind", ["torchvision", "pil"])
def test_a_processor_writes_to_shared_memory_too(kind):
    stock = (
        default_class("GotOcr2")()
        if kind == "torchvision"
        else transformers.GotOcr2ImageProcessorPil()
    )
    fast = pyvlpre.accelerate(stock, strict=True)
    described = Described(lambda it: fast(it, return_tensors="pt"))
    (pixels, _), *_ = DataLoader(IMAGES[:1], None, num_workers=1, collate_fn=described)
    assert_same(pixels, stock(IMAGES[0], return_tensors="pt").pixel_values)


def test_a_large_batch_does_not_use_up_the_descriptors():
    def collate(images):
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 80,) * 2)  # noqa: PTH208
        return torch.stack([fast(it) for it in images])[:, :, :9]

    fast = pyvlpre.accelerate(STOCK, strict=True)
    (batch,) = DataLoader(IMAGES * 8, 96, num_workers=1, collate_fn=collate)
    assert_same(batch[-1], STOCK(IMAGES[-1])[:, :9])


def same_losses(*arguments):
    ours, stock = (run_python("-m", *arguments, *it).split() for it in ([], ["--stock"]))
    assert ours == stock
    assert len({float(it) for it in ours}) == 4


@pytest.mark.slow
def test_timm_gives_the_stock_losses():
    same_losses("examples.train_with_timm")


@pytest.mark.slow
def test_trl_gives_the_stock_losses(tmp_path):
    processor, config = MODELS["qwen2.5"]()
    processor.save_pretrained(tmp_path)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    same_losses("examples.train_with_trl", str(tmp_path))
