"""Times the CUDA path in bfloat16: from decoded frames, for each family, and from video files.

Every contender is timed on the host, from the call until the GPU has finished.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, require, summarise, write_report
from examples.sample_media import scenery
from pyvlpre.media.gpu import nvdec
from tests.reference import internvl as recipe
from tests.reference.hf import processor_class
from tests.support.helpers import is_installed

FAMILIES = ("internvl2", "deepseek-vl-7b", "phi-4-multimodal", "qwen2.5-vl", "qwen3-vl", "smolvlm")


def finished(call: Callable[[], Any]) -> Callable[[], Any]:
    def wait() -> Any:
        result = call()
        torch.cuda.synchronize()
        return result

    return wait


def shares(call: Callable[[], Any], rounds: int) -> dict[str, float]:
    """The host's time and the GPU's, apart: the GPU is kept busy while the call queues its work."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    on_host, on_gpu = [], []
    for _ in range(rounds):
        torch.cuda._sleep(10_000_000)  # type: ignore[no-untyped-call]
        start.record()
        started = time.perf_counter()
        call()
        on_host.append(1000 * (time.perf_counter() - started))
        end.record()
        end.synchronize()
        on_gpu.append(start.elapsed_time(end))
    return {
        "host_ms": round(statistics.median(on_host), 4),
        "gpu_ms": round(statistics.median(on_gpu), 4),
    }


def portrait_frames(count: int, size: tuple[int, int] = (1080, 1920)) -> torch.Tensor:
    width, height = size
    world = np.asarray(scenery(width + count, height))
    return torch.from_numpy(np.stack([world[:, n : n + width] for n in range(count)]))


def copy_of_as_many(*tensors: torch.Tensor) -> Callable[[], torch.Tensor]:
    """It reads and writes as many bytes as a job must that reads or writes each of these once."""
    return torch.empty(
        sum(it.nbytes for it in tensors) // 2, dtype=torch.uint8, device="cuda"
    ).clone


def decoded_frames(frames: torch.Tensor, max_tiles: int, rounds: int) -> dict[str, Any]:
    images, resident = [Image.fromarray(frame) for frame in frames.numpy()], frames.cuda()
    on_gpu = pyvlpre.Preprocessor("internvl2", "cuda", torch.bfloat16)
    on_cpu = pyvlpre.Preprocessor("internvl2", "cpu", torch.bfloat16)
    size = {"height": 448, "width": 448}
    peer = processor_class("GotOcr2ImageProcessor", "torchvision")(
        size=size, image_mean=recipe.MEAN, image_std=recipe.STD, max_patches=max_tiles
    )
    options = {"crop_to_patches": max_tiles > 1, "device": "cuda", "return_tensors": "pt"}

    def card() -> torch.Tensor:
        return torch.cat([recipe.tiles(it, most=max_tiles) for it in images]).bfloat16().cuda()

    def ours(pre: pyvlpre.Preprocessor, sources: Any) -> Callable[[], torch.Tensor]:
        return lambda: pre.images(sources, max_tiles=max_tiles).pixel_values.cuda()

    expected = card()

    def check(name: str, result: torch.Tensor) -> None:
        if name == "transformers":  # it resamples in floating point on a GPU
            require((result - expected).abs().float().mean().item() < 0.02, name)
        elif name != "device copy":
            require(torch.equal(result, expected), name)
        result.zero_()  # its memory will be used again; this also empties the GPU's cache
        torch.cuda.synchronize()

    on_device = {
        "pyvlpre, resident": ours(on_gpu, resident),
        "transformers": lambda: peer(list(resident.permute(0, 3, 1, 2)), **options)[
            "pixel_values"
        ].bfloat16(),
        "device copy": copy_of_as_many(resident, expected),
    }
    on_host = {
        "pyvlpre, from the host": ours(on_gpu, images),
        "pyvlpre, CPU": ours(on_cpu, images),
        "recipe": card,
    }
    # The slow ones run apart, because a GPU that idles through them drops its clocks.
    times = interleaved({name: finished(it) for name, it in on_device.items()}, check, 10 * rounds)
    times |= interleaved({name: finished(it) for name, it in on_host.items()}, check, rounds)
    baselines = ("transformers", "device copy", "pyvlpre, CPU", "recipe")
    title = f"{len(frames)} decoded frames, {len(expected) // len(frames)} tiles each"
    row = summarise(title, times, dict.fromkeys(baselines, "pyvlpre, resident"))
    print(f"    {(parts := shares(on_device['pyvlpre, resident'], 10 * rounds))}")
    return row | parts


def family(model: str, frames: torch.Tensor, rounds: int) -> dict[str, Any]:
    pre, resident = pyvlpre.Preprocessor(model, "cuda", torch.bfloat16), frames.cuda()
    result = pre.images(resident).pixel_values
    expected = pyvlpre.Preprocessor(model, "cpu", torch.bfloat16).images(frames).pixel_values
    require(torch.equal(result.cpu(), expected), model)
    row = shares(lambda: pre.images(resident), 10 * rounds)
    row["device_copy_ms"] = shares(copy_of_as_many(resident, result), 10 * rounds)["gpu_ms"]
    print(f"    {model}: {row}")
    return row


def from_file(clip: Path, decoders: list[str], rounds: int, **options: Any) -> dict[str, Any]:
    pre = pyvlpre.Preprocessor("internvl2", "cuda", torch.bfloat16)

    def read(decoder: str) -> Callable[[], Any]:
        return finished(lambda: pre.video(clip, decoder=decoder, **options))

    expected = read("pyav")().pixel_values.float()
    distances = {}

    def check(name: str, batch: pyvlpre.Batch) -> None:
        difference = (batch.pixel_values.float() - expected).abs().mean().item()
        distances[name] = round(difference * 255 * recipe.STD[0], 3)
        require(
            batch.decoder == name and (difference < 0.1 if name == "dali" else not difference), name
        )

    times = interleaved({decoder: read(decoder) for decoder in decoders}, check, 2 * rounds)
    row = summarise(f"{clip.name} by decoder", times, {"pyav": decoders[:2][-1]})
    return {**row, "mean_levels_from_pyav": distances}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "long")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("build/gpu.json"))
    arguments = parser.parse_args()
    present = {
        "pyav": is_installed("av"),
        "nvdec": not nvdec.driver_fault(),
        "dali": is_installed("nvidia.dali"),
    }
    decoders = list(itertools.takewhile(present.get, present))  # each needs those before it
    print(f"video decoders: {', '.join(decoders) or 'none'}")

    frames, rounds = portrait_frames(24), arguments.rounds
    rows = {"A": decoded_frames(frames, 12, rounds), "B": decoded_frames(frames, 1, rounds)}
    families = {model: family(model, frames, rounds) for model in FAMILIES}
    results = {"gpu": torch.cuda.get_device_name(), "rows": rows, "families": families}
    packages = ["pillow", "torch", "transformers"]
    write_report(arguments.json, packages, results)  # in case a decoder fails below
    if decoders:
        clip, long = (media.input_file(arguments, it) for it in ("clip", "long"))
        rows["C"] = from_file(clip, decoders, rounds, num_frames=24, max_tiles=12)
        rows["D"] = from_file(long, decoders, rounds, num_frames=32)
        write_report(arguments.json, [*packages, "av"], results)


if __name__ == "__main__":
    main()
