"""Trains a small timm model for a few steps, with its own augmentation, and prints the losses.

With --stock it leaves pyvlpre out, and prints the same losses.
"""

import argparse
import tempfile
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import pyvlpre
from examples.sample_media import scenery


def write_photos(folder: Path) -> None:
    """Two classes of eight pictures."""
    for number in range(16):
        (own := folder / f"class {number % 2}").mkdir(exist_ok=True)
        scenery(500 + 9 * number, 375).rotate(180 * (number % 2)).save(own / f"{number}.jpg")


def train(folder: Path, is_stock: bool) -> None:
    torch.manual_seed(0)
    transform = timm.data.create_transform(224, is_training=True, color_jitter=None)
    if not is_stock:
        transform = pyvlpre.accelerate(transform, strict=True)
    dataset = ImageFolder(folder, transform, loader=Image.open)
    model = timm.create_model("resnet10t", num_classes=len(dataset.classes))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for pixels, labels in DataLoader(dataset, batch_size=4, shuffle=True, num_workers=2):
        loss = torch.nn.functional.cross_entropy(model(pixels), labels)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        print(loss.item())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", action="store_true")
    with tempfile.TemporaryDirectory() as name:
        write_photos(Path(name))
        train(Path(name), parser.parse_args().stock)
