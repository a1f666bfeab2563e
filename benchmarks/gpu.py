"""Times 24 portrait frames, 9 tiles each, to bfloat16 on a GPU.

Every contender is timed on the host, from the call until the GPU has finished.
"""

import argparse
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
from tests.helpers import is_installed
from tests.reference import internvl as recipe
from tests.reference.hf import processor_class


def finished(call: Callable[[], Any]) -> Callable[[], Any]:
    def wait() -> Any:
        result = call()
        torch.cuda.synchronize()
        return result

    return wait


def gpu_time(call: Callable[[], Any]) -> float:
    """Without the host's share: the GPU is kept busy while the call queues its work."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    times = []
    for _ in range(9):
        torch.cuda._sleep(50_000_000)  # type: ignore[no-untyped-call]
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return sorted(times)[4]


def decoded_frames(device: str, count: int, rounds: int) -> dict[str, Any]:
    world = np.asarray(scenery(1080 + count, 1920))
    frames = np.stack([world[:, n : n + 1080] for n in range(count)])
    images = [Image.fromarray(frame) for frame in frames]
    resident = torch.from_numpy(frames).to(device)
    on_gpu = pyvlpre.Preprocessor("internvl2", device, torch.bfloat16)
    on_cpu = pyvlpre.Preprocessor("internvl2", "cpu", torch.bfloat16)
    size = {"height": 448, "width": 448}
    peer = processor_class("GotOcr2ImageProcessor", "torchvision")(
        size=size, image_mean=recipe.MEAN, image_std=recipe.STD
    )
    options = {"crop_to_patches": True, "device": device, "return_tensors": "pt"}

    def card() -> torch.Tensor:
        return torch.cat([recipe.tiles(image) for image in images]).bfloat16().to(device)

    expected = card()
    # A copy of this reads and writes as many bytes as the job must.
    traffic = torch.empty(
        (resident.nbytes + expected.nbytes) // 2, dtype=torch.uint8, device=device
    )

    def check(name: str, result: torch.Tensor) -> None:
        if name == "transformers":  # it resamples in floating point on a GPU
            require((result - expected).abs().float().mean().item() < 0.02, name)
        elif name != "device copy":
            require(torch.equal(result, expected), name)
        result.zero_()  # its memory will be used again; this also empties the GPU's cache
        torch.cuda.synchronize()

    on_device = {
        "pyvlpre, resident": lambda: on_gpu.images(resident).pixel_values,
        "pyvlpre, from the host": lambda: on_gpu.images(images).pixel_values,
        "transformers": lambda: peer(list(resident.permute(0, 3, 1, 2)), **options)[
            "pixel_values"
        ].bfloat16(),
        "device copy": traffic.clone,
    }
    on_host = {
        "pyvlpre, CPU": lambda: on_cpu.images(images).pixel_values.to(device),
        "recipe": card,
    }
    # The slow ones run apart, because a GPU that idles through them drops its clocks.
    times = interleaved({name: finished(it) for name, it in on_device.items()}, check, 10 * rounds)
    times |= interleaved({name: finished(it) for name, it in on_host.items()}, check, rounds)
    baselines = ("transformers", "device copy", "pyvlpre, CPU", "recipe")
    row = summarise("Decoded frames", times, dict.fromkeys(baselines, "pyvlpre, resident"))
    if device == "cuda":
        row["gpu_only_ms"] = gpu_time(on_device["pyvlpre, resident"])
        print(f"    {row['gpu_only_ms']:.3f} ms of that on the GPU")
    return row


def from_file(device: str, clip: Path, decoders: list[str], rounds: int) -> dict[str, Any]:
    preprocessor = pyvlpre.Preprocessor("internvl2", device, torch.uint8)

    def read(decoder: str) -> Callable[[], Any]:
        return finished(
            lambda: preprocessor.video(clip, num_frames=24, max_tiles=12, decoder=decoder)
        )

    expected = read("pyav")().pixel_values
    distances = {}

    def check(name: str, batch: pyvlpre.Batch) -> None:
        distances[name] = (batch.pixel_values.float() - expected).abs().mean().item()
        require(distances[name] <= (3 if name == "dali" else 0), name)

    times = interleaved({decoder: read(decoder) for decoder in decoders}, check, rounds)
    row = summarise("From the file, by decoder", times, {"pyav": decoders[1]})
    return {**row, "mean_levels_from_pyav": distances}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("build/gpu.json"))
    arguments = parser.parse_args()
    missing = [module for module in ("av", "nvidia.dali") if not is_installed(module)]
    print(f"optional packages missing: {', '.join(missing) or 'none'}")

    rows = {"A": decoded_frames("cuda", 24, arguments.rounds)}
    results = {"gpu": torch.cuda.get_device_name(), "missing": missing, "rows": rows}
    packages = ("pillow", "torch", "transformers")
    write_report(arguments.json, packages, results)  # in case a decoder fails below
    if "av" not in missing:
        decoders = ["pyav", "nvdec"] + ["dali"] * (not missing)
        rows["C"] = from_file(
            "cuda", media.input_file(arguments, "clip"), decoders, arguments.rounds
        )
        write_report(arguments.json, packages, results)


if __name__ == "__main__":
    main()
