"""Times accelerated transform pipelines on one thread, and a whole DataLoader."""

import argparse
import random
import statistics
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from PIL import Image
from timm.data import create_transform
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.transforms import v2
from transformers import AutoProcessor

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, require, summarise, write_report

PACKAGES = ("torch", "torchvision", "pillow", "timm", "transformers", "datasets")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TAIL = v1.ToTensor(), v1.Normalize(MEAN, STD)
V2_TAIL = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)
BICUBIC = v1.InterpolationMode.BICUBIC

USUAL = {
    "CLIP": v1.Compose(
        [v1.Resize(224, BICUBIC), v1.CenterCrop(224), lambda it: it.convert("RGB"), *TAIL]
    ),
    "timm": create_transform(224, interpolation="bicubic"),
    "v2": v2.Compose([v2.ToImage(), v2.Resize(256), v2.CenterCrop(224), *V2_TAIL]),
    "RandomResizedCrop": v1.Compose([v1.RandomResizedCrop(224), v1.RandomHorizontalFlip(), *TAIL]),
}
WITH_LITTLE_TO_GAIN = {
    "ToTensor alone": v1.ToTensor(),
    "CIFAR": v1.Compose([v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), *TAIL]),
    "a small crop": v1.Compose([v1.CenterCrop(32), v1.PILToTensor()]),
    "colour jitter": v1.Compose([v1.RandomResizedCrop(224), v1.ColorJitter(0.4, 0.4, 0.4), *TAIL]),
    "a flip first": v1.Compose([v1.RandomHorizontalFlip(1), v1.Resize((224, 224)), *TAIL]),
    "RandAugment": create_transform(224, is_training=True, auto_augment="rand-m9", re_prob=0.25),
}


def pipeline(title: str, stock: Any, image: Image.Image, rounds: int) -> dict[str, Any]:
    """Each round is 20 calls, of which both sides draw the same numbers."""

    def twenty(transform: Any) -> torch.Tensor:
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        for _ in range(19):
            transform(image)
        return transform(image)

    results: dict[str, torch.Tensor] = {}
    contenders = {"stock": stock, "pyvlpre": pyvlpre.accelerate(stock)}
    calls: dict[str, Callable[[], Any]] = {n: partial(twenty, it) for n, it in contenders.items()}
    times = interleaved(calls, results.__setitem__, rounds)
    require(torch.equal(*results.values()), title)
    each = {name: [round(it / 20, 4) for it in values] for name, values in times.items()}
    return summarise(title, each, {"stock": "pyvlpre"})


def loader(photo: Path, rounds: int) -> dict[str, Any]:
    """An epoch of 96 rows in batches of 4, from two workers that are already running."""
    with tempfile.TemporaryDirectory() as name:
        files = [it.read_bytes() for it in media.small_photos(photo, Path(name), 96)]
    rows = datasets.Dataset.from_dict({"image": [{"bytes": it, "path": None} for it in files]})
    stock = AutoProcessor.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct")

    def collate(processor: Any, batch: list[dict[str, Any]]) -> Any:
        images, text = [[it["image"]] for it in batch], ["<image>What is this?"] * len(batch)
        inputs = processor(images=images, text=text, padding=True, return_tensors="pt")
        return inputs.to(torch.bfloat16)

    def epoch(processor: Any, decode: bool) -> Callable[[], Any]:
        own = rows.cast_column("image", datasets.Image(decode=decode))
        options: Any = {"num_workers": 2, "persistent_workers": True}
        batches = DataLoader(own, 4, collate_fn=partial(collate, processor), **options)
        return lambda: [it.pixel_values[:, :, :, ::64, ::64].clone() for it in batches]

    fast = pyvlpre.accelerate(stock, dtype=torch.bfloat16, strict=True)
    results: dict[str, Any] = {}
    contenders = {"stock": epoch(stock, True), "pyvlpre": epoch(fast, False)}
    times = interleaved(contenders, results.__setitem__, rounds)
    require(all(map(torch.equal, *results.values())), "the DataLoader")
    return summarise("A DataLoader for SmolVLM", times, {"stock": "pyvlpre"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "photo")
    parser.add_argument("--rows", default="RSTU", help="which rows to run, such as RS")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--json", type=Path, default=Path("build/training.json"))
    arguments = parser.parse_args()
    path, rounds, results = media.input_file(arguments, "photo"), arguments.rounds, {}
    if "U" in arguments.rows:  # first, while the workers can still be forked safely
        results["U"] = loader(path, max(1, rounds // 3))
    torch.set_num_threads(1)
    pyvlpre.set_num_threads(1)
    warnings.simplefilter("ignore", pyvlpre.FallbackWarning)
    photo = Image.open(path).convert("RGB")
    sizes = [(32, 32), (64, 64), (128, 128), (256, 256), (640, 480), photo.size]
    work = {
        "R": (USUAL, [photo.size], statistics.geometric_mean),
        "S": (USUAL, [(640, 480)], statistics.geometric_mean),
        "T": (USUAL | WITH_LITTLE_TO_GAIN, sizes, min),
    }
    for row, (pipelines, own_sizes, summary) in work.items():
        if row in arguments.rows:
            parts = [
                pipeline(f"{name}, {size[0]}x{size[1]}", stock, photo.resize(size), rounds)
                for name, stock in pipelines.items()
                for size in own_sizes
            ]
            ratio = round(summary([it["speedup"]["stock"] for it in parts]), 2)  # type: ignore[operator]
            print(f"Row {row}: {ratio}x")
            results[row] = {"speedup": ratio, "parts": parts}
    write_report(arguments.json, PACKAGES, {"rows": results})


if __name__ == "__main__":
    main()
