"""Times the recipe of Qwen's model cards: `process_vision_info`, and then the processor.

The original is qwen-vl-utils with transformers. Ours is the drop-in with `accelerate`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import qwen_vl_utils
import torch
from transformers import Qwen2VLImageProcessor, Qwen2VLVideoProcessor

import pyvlpre
from benchmarks import floors, media
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre.integrations import qwen_vl_utils as drop_in
from tests.support.qwen import distance

PACKAGES = ("av", "pillow", "qwen-vl-utils", "torch", "torchcodec", "torchvision", "transformers")


def fetched(package: Any, element: dict[str, Any]) -> Any:
    images, videos = package.process_vision_info([{"role": "user", "content": [element]}])
    return (images or videos)[0]


def levels(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else torch.tensor(np.array(result)).float()


def fetching(
    title: str, element: dict[str, Any], rounds: int, floor: Callable[[], Any] | None = None
) -> dict[str, Any]:
    expected = levels(fetched(qwen_vl_utils, element))
    most, share = distance(levels(fetched(drop_in, element)), expected)
    allowed = 1e-4 if "video" in element else 0

    def check(name: str, result: Any) -> None:
        if name != "floor":
            require((actual := levels(result)).shape == expected.shape, f"{name} in {title}")
            most, share = distance(actual, expected)
            require(most <= 1 and share <= allowed, f"{name} in {title}")

    contenders = {
        "original": lambda: fetched(qwen_vl_utils, element),
        "pyvlpre": lambda: fetched(drop_in, element),
        **({"floor": floor} if floor else {}),
    }
    ratios = {name: "pyvlpre" for name in contenders if name != "pyvlpre"}
    row = summarise(title, interleaved(contenders, check, rounds), ratios)
    print(f"    {share:.1e} of the values differ, by at most {most:.0f}")
    return row | {"error": {"most": most, "share": share}}


def recipe(title: str, element: dict[str, Any], stock: Any, rounds: int) -> dict[str, Any]:
    """Each result is compared with the stock processor's on the same frames."""
    fast = pyvlpre.accelerate(stock, strict=True)

    def pixels(package: Any, processor: Any) -> torch.Tensor:
        inputs = processor([fetched(package, element)], do_resize=False, return_tensors="pt")
        return inputs["pixel_values_videos" if "video" in element else "pixel_values"]

    expected = {"original": pixels(qwen_vl_utils, stock), "pyvlpre": pixels(drop_in, stock)}
    contenders = {
        "original": lambda: pixels(qwen_vl_utils, stock),
        "pyvlpre": lambda: pixels(drop_in, fast),
    }

    def check(name: str, result: torch.Tensor) -> None:
        require(torch.equal(result, expected[name]), f"{name} in {title}")

    return summarise(title, interleaved(contenders, check, rounds), {"original": "pyvlpre"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, default=Path("build/qwen.json"))
    arguments = parser.parse_args()
    photo, clip = (media.input_file(arguments, it) for it in ("photo", "clip"))
    image, video = {"image": str(photo)}, {"video": str(clip), "fps": 6}
    listed, rounds = {"video": [str(photo)] * 8}, arguments.rounds
    frames = drop_in.fetch_video(video, return_video_metadata=True)[1]["frames_indices"]
    rows = {
        "video": fetching("A clip at fps=6", video, rounds, floors.decoding(clip, frames)),
        "frames": fetching("A list of 8 frames", listed, rounds),
        "image": fetching("A photo", image, 3 * rounds),
        "video recipe": recipe("The clip, to pixel values", video, Qwen2VLVideoProcessor(), rounds),
        "image recipe": recipe(
            "The photo, to pixel values", image, Qwen2VLImageProcessor(), 3 * rounds
        ),
    }
    write_report(arguments.json, PACKAGES, {"rows": rows})


if __name__ == "__main__":
    main()
