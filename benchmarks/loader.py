"""Times one epoch over JPEG files of many sizes, to InternVL's float32 tiles, through DALI.

DALI's own graph can make only one tile of each, and its pixels are not the model's.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre.integrations import dali
from pyvlpre.media.gpu.dali.pipelines import library
from pyvlpre.runtime.threads import num_threads
from tests.reference import internvl as recipe
from tests.reference.hf import processor_class

BATCH_SIZE = 16
Epoch = Callable[[], Iterator[torch.Tensor]]  # gives the tiles in parts


def write_photos(photo: Path, folder: Path, count: int) -> list[Path]:
    """Parts of one photograph, from a quarter of it to all of it."""
    whole, random = Image.open(photo).convert("RGB"), np.random.default_rng(0)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        width, height = (int(side * random.uniform(0.5, 1)) for side in whole.size)
        whole.crop((0, 0, width, height)).save(path, quality=90)
    return paths


def pipeline(paths: list[Path], device: str, after_decoding: Callable[[Any], Any]) -> Epoch:
    """It stops at the end of an epoch, so that it does no work in another contender's time."""
    nvidia = library()

    def read() -> Iterator[list[Any]]:
        for start in range(0, len(paths), BATCH_SIZE):
            yield [np.fromfile(it, np.uint8) for it in paths[start : start + BATCH_SIZE]]

    def graph() -> Any:
        files = nvidia.fn.external_source(read, cycle="raise")
        where = "mixed" if device == "cuda" else "cpu"
        options = {"device": where, "jpeg_fancy_upsampling": True, "affine": False}
        return after_decoding(nvidia.fn.decoders.image(files, **options))

    built = nvidia.pipeline_def(graph)(
        batch_size=BATCH_SIZE, num_threads=num_threads(), device_id=0 if device == "cuda" else None
    )

    def epoch() -> Iterator[torch.Tensor]:
        while True:
            try:
                (samples,) = built.run()
            except StopIteration:
                return built.reset()
            yield from map(torch.utils.dlpack.from_dlpack, samples)

    return epoch


def dalis_own(images: Any) -> Any:
    fn, cubic = library().fn, library().types.INTERP_CUBIC
    resized = fn.resize(images, size=(448, 448), interp_type=cubic)
    mean, std = ([255 * it for it in values] for values in (recipe.MEAN, recipe.STD))
    return fn.expand_dims(fn.crop_mirror_normalize(resized, mean=mean, std=std), axes=0)


def stock_batch(processor: Any, paths: list[Path]) -> torch.Tensor:
    return processor([Image.open(it) for it in paths], return_tensors="pt")["pixel_values"]


def data_loader(paths: Any, device: str, max_tiles: int) -> Epoch:
    processor = processor_class("GotOcr2ImageProcessor", "torchvision")(
        size={"height": 448, "width": 448},
        image_mean=recipe.MEAN,
        image_std=recipe.STD,
        crop_to_patches=max_tiles > 1,
    )
    loader = torch.utils.data.DataLoader(
        paths,
        BATCH_SIZE,
        num_workers=num_threads(),
        collate_fn=functools.partial(stock_batch, processor),
        pin_memory=device == "cuda",
        persistent_workers=True,
    )
    return lambda: (it.to(device, non_blocking=True) for it in loader)


def compare(paths: list[Path], device: str, max_tiles: int, rounds: int) -> dict[str, Any]:
    pre = pyvlpre.Preprocessor("internvl2", device)
    options: dict[str, Any] = {"max_tiles": max_tiles}
    loader, decoded = (
        dali.Loader(paths, pre, BATCH_SIZE, **options),
        pipeline(paths, device, lambda it: it),
    )
    epochs: dict[str, Epoch] = {
        "DataLoader": data_loader(paths, device, max_tiles),
        "Loader": lambda: (batch.pixel_values for batch in loader),
        "operator": pipeline(paths, device, lambda it: dali.preprocess(it, pre, **options)),
        # What a C++ plug-in could gain: the same work without the copy into DALI's memory.
        "operator without its copy": lambda: (
            pre.images(it, **options).pixel_values for it in decoded()
        ),
    }
    if max_tiles == 1:
        epochs["DALI's resize"] = pipeline(paths, device, dalis_own)
    expected = pre.images(paths[0], **options).pixel_values
    total = sum(pre.estimate_images(paths, **options).num_tiles)
    distances = {}

    def consume(epoch: Epoch) -> tuple[torch.Tensor, int]:
        parts = epoch()
        first = next(parts)
        kept, count = first[: len(expected)].clone(), len(first)
        del first
        count += sum(map(len, parts))
        if device == "cuda":
            torch.cuda.synchronize()
        return kept, count

    def check(name: str, result: tuple[torch.Tensor, int]) -> None:
        levels = (result[0] - expected).abs().mean().item() * 255 * recipe.STD[0]
        distances[name] = round(levels, 3)
        exact = device == "cpu" and name not in ("DataLoader", "DALI's resize")
        require(result[1] == total and levels <= (0 if exact else 1), name)

    contenders = {name: functools.partial(consume, it) for name, it in epochs.items()}
    times = interleaved(contenders, check, rounds)
    title = f"{len(paths)} photos, {total} tiles, on {device}"
    row = summarise(title, times, {name: "Loader" for name in epochs if name != "Loader"})
    return {**row, "mean_levels_from_the_recipe": distances}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "photo")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--count", type=int, default=160, help="of photos")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, default=Path("build/loader.json"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = write_photos(media.input_file(arguments, "photo"), Path(folder), arguments.count)
        rows = [compare(paths, arguments.device, it, arguments.rounds) for it in (1, 12)]
    gpu = {"gpu": torch.cuda.get_device_name()} if arguments.device == "cuda" else {}
    write_report(arguments.json, ("pillow", "torch", "transformers"), {**gpu, "rows": rows})


if __name__ == "__main__":
    main()
