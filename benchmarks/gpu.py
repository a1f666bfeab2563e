"""Times the CUDA path in bfloat16: from decoded frames, for each family, and for traced classes.

Every contender is timed on the host, from the call until the GPU has finished.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import pyvlpre
from benchmarks.harness import interleaved, require, summarise, write_report
from examples.sample_media import scenery
from tests.reference import internvl as recipe
from tests.reference.hf import processor_class

FAMILIES = ("internvl2", "deepseek-vl-7b", "phi-4-multimodal", "qwen2.5-vl", "qwen3-vl", "smolvlm")
TRACED = ("CLIP", "LlavaNext", "DINOv3ViT")  # the last one resizes in floating point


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


def in_a_graph(frames: torch.Tensor, rounds: int) -> dict[str, Any]:
    pre, resident = pyvlpre.Preprocessor("internvl2", "cuda", torch.bfloat16), frames.cuda()
    expected, out = (pre.images(resident).pixel_values for _ in range(2))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        pre.images(resident, out=out)

    def check(name: str, _: Any) -> None:
        require(torch.equal(out, expected), name)
        out.zero_()
        torch.cuda.synchronize()

    calls = {
        "a call": finished(lambda: pre.images(resident, out=out)),
        "a graph": finished(graph.replay),
    }
    return summarise(
        "Row A in a graph", interleaved(calls, check, 10 * rounds), {"a call": "a graph"}
    )


def traced(name: str, frames: torch.Tensor, rounds: int) -> dict[str, Any]:
    """The stock class resizes in floating point on a GPU, so only ours is checked."""
    stock, images = (
        processor_class(f"{name}ImageProcessor", "torchvision")(),
        frames.permute(0, 3, 1, 2),
    )
    fast, resident = pyvlpre.accelerate(stock, strict=True), list(images.cuda())
    expected = stock(list(images), return_tensors="pt").pixel_values

    def check(contender: str, result: Any) -> None:
        pixels = result.pixel_values
        require(
            pixels.is_cuda and (contender != "pyvlpre" or torch.equal(pixels.cpu(), expected)), name
        )

    calls = {
        "transformers": finished(lambda: stock(resident, return_tensors="pt")),
        "pyvlpre": finished(lambda: fast(resident, return_tensors="pt")),
    }
    row = summarise(
        f"{name}, traced", interleaved(calls, check, rounds), {"transformers": "pyvlpre"}
    )
    return row | shares(lambda: fast(resident, return_tensors="pt"), 10 * rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("build/gpu.json"))
    arguments = parser.parse_args()
    frames, rounds = portrait_frames(24), arguments.rounds
    sections: dict[str, Callable[[], Any]] = {
        "gpu": torch.cuda.get_device_name,
        "rows": lambda: {it: decoded_frames(frames, n, rounds) for it, n in (("A", 12), ("B", 1))},
        "families": lambda: {model: family(model, frames, rounds) for model in FAMILIES},
        "traced": lambda: {name: traced(name, frames[:8], rounds) for name in TRACED},
        "graph": lambda: in_a_graph(frames, rounds),
    }
    results = {}
    for name, measure in sections.items():  # each is written at once, in case a later one fails
        results[name] = measure()
        write_report(arguments.json, ["pillow", "torch", "transformers"], results)


if __name__ == "__main__":
    main()
