"""Times each family's transformers classes against their accelerated copies."""

import argparse
import functools
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, summarise, write_report
from pyvlpre.integrations.deepseek_vl import VLChatProcessor
from tests.reference import deepseek_vl, internvl
from tests.reference.hf import processor_class
from tests.support.processors import HALF, assert_same_output, byte_tokenizer, natively

TILES = {"size": {"height": 448, "width": 448}, "crop_to_patches": True}
# The classes, with the settings of their checkpoints.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "InternVL": ("GotOcr2", {**TILES, "image_mean": internvl.MEAN, "image_std": internvl.STD}),
    "DeepSeek-VL": ("DeepseekVL", HALF),
    "DeepSeek-VL hybrid": ("DeepseekVLHybrid", {**HALF, "resample": 2}),
    "Phi-4-multimodal": ("Phi4Multimodal", {}),
    "Qwen2.5-VL": ("Qwen2VL", {"min_pixels": 3136, "max_pixels": 12845056}),
    "Qwen3-VL": (
        "Qwen2VL",
        {"min_pixels": 65536, "max_pixels": 16777216, "patch_size": 16, **HALF},
    ),
    "SmolVLM": (
        "SmolVLM",
        {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}},
    ),
}


def poison(output: Any) -> None:
    """Its memory may be used again, and must not already hold the answer."""
    for key in output.keys():  # noqa: SIM118 - not every output is a dictionary
        if "pixel" in key:
            output[key].zero_()


def classes(title: str, family: str, images: Any, rounds: int) -> dict[str, Any]:
    name, settings = FAMILIES[family]
    contenders, expected = {}, {}
    for kind in ("torchvision", "pil"):
        if cls := processor_class(f"{name}ImageProcessor", kind):
            stock = cls(**settings)
            for label, processor in ((kind, stock), (f"like {kind}", pyvlpre.accelerate(stock))):
                contenders[label] = functools.partial(
                    natively, processor, images, return_tensors="pt"
                )
            expected[kind] = contenders[kind]()

    def check(label: str, output: Any) -> None:
        assert_same_output(output, expected[label.removeprefix("like ")])
        poison(output)

    times = interleaved(contenders, check, rounds)
    return summarise(title, times, {kind: f"like {kind}" for kind in expected})


def conversations(photo: Image.Image, rounds: int) -> dict[str, Any]:
    processor = VLChatProcessor("deepseek-vl-7b", byte_tokenizer())
    questions = [
        [{"role": "User", "content": "<image_placeholder>" + "Why? " * n}] for n in range(8)
    ]
    images = [[photo.copy()] for _ in questions]

    def thread_pool() -> Any:
        one = functools.partial(
            deepseek_vl.one,
            processor.tokenizer,
            processor.system_prompt,
            side=1024,
            normalise=False,
        )
        with ThreadPoolExecutor(8) as pool:
            return deepseek_vl.batched(
                processor.tokenizer, list(pool.map(one, questions, images)), 1024
            )

    def check(_: str, output: Any) -> None:
        assert_same_output({**output}, expected)
        poison(output)

    expected = thread_pool()
    contenders = {
        "thread pool": thread_pool,
        "pyvlpre": lambda: processor(conversations=questions, images=images),
    }
    times = interleaved(contenders, check, rounds)
    return summarise("DeepSeek-VL 7b, 8 conversations", times, {"thread pool": "pyvlpre"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "photo")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", type=Path, default=Path("build/families.json"))
    arguments = parser.parse_args()
    path, rounds = media.input_file(arguments, "photo"), arguments.rounds
    photo = Image.open(path).convert("RGB")
    rows = {family: classes(f"{family}, one photo", family, photo, rounds) for family in FAMILIES}
    for family in FAMILIES:
        rows[f"{family}, file"] = classes(f"{family}, its file", family, str(path), rounds)
    with tempfile.TemporaryDirectory() as folder:
        files = [shutil.copy(path, f"{folder}/{number}.jpg") for number in range(32)]
        rows["files"] = classes("InternVL, 32 JPEG files", "InternVL", files, max(1, rounds // 5))
    rows["conversations"] = conversations(photo, max(1, rounds // 3))
    write_report(arguments.json, ("pillow", "torch", "torchvision", "transformers"), {"rows": rows})


if __name__ == "__main__":
    main()
