"""Times InternVL preprocessing against the model card's recipe and a fast peer.

The fast peer is torchcodec with transformers' torchvision-backed processor. Its arithmetic differs
from the recipe's, so each baseline's output is compared with that of the matching `like`.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional
from transformers import GotOcr2ImageProcessor

import pyvlpre
from benchmarks import bounds, floors, media
from benchmarks.harness import interleaved, require, summarise, write_report
from tests.reference import internvl as recipe

PACKAGES = ("av", "decord", "pillow", "torch", "torchcodec", "torchvision", "transformers")
OURS = pyvlpre.Preprocessor("internvl2")
OURS_LIKE_PEER = pyvlpre.Preprocessor("internvl2", like="torchvision")
PEER = GotOcr2ImageProcessor(
    size={"height": 448, "width": 448}, image_mean=recipe.MEAN, image_std=recipe.STD
)
REUSES = os.environ.get("PYVLPRE_REUSE_MB") != "0"
# A virtual machine hands freed pages to its host after two seconds, and they are then far slower to
# get. Without the wait, a contender's time would depend on what the one before it had freed.
PAUSE = 0 if REUSES else 3


def peer_frames(clip: Path, count: int) -> Any:
    decoder = VideoDecoder(clip, num_ffmpeg_threads=0)  # every core
    indices = recipe.sample(len(decoder), decoder.metadata.average_fps, count)
    return decoder.get_frames_at(indices).data


def peer_tiles(frames: Any, max_tiles: int) -> Any:
    options = {"crop_to_patches": max_tiles > 1, "max_patches": max_tiles}
    return PEER(list(frames), return_tensors="pt", **options)["pixel_values"]


def against_both(
    title: str,
    ours: Callable[[pyvlpre.Preprocessor], pyvlpre.Batch],
    card: Callable[[], Any],
    peer: Callable[[], Any],
    floor: Callable[[pyvlpre.Batch], Callable[[], None]],
    rounds: int,
) -> dict[str, Any]:
    expected = {"recipe": card(), "fast peer": ours(OURS_LIKE_PEER).pixel_values}
    expected["pyvlpre"] = expected["recipe"]

    def check(name: str, result: torch.Tensor) -> None:
        if name == "floor":
            return
        # Through numpy, since torch's threads would go on spinning into the next contender's time.
        require(np.array_equal(result.numpy(), expected[name].numpy()), f"{name} in {title}")
        result.numpy().fill(0)  # its memory may be used again, and must not already hold the answer

    contenders = {"recipe": card, "fast peer": peer, "pyvlpre": lambda: ours(OURS).pixel_values}
    times = interleaved({**contenders, "floor": floor(ours(OURS))}, check, rounds, PAUSE)
    row = summarise(title, times, dict.fromkeys(("recipe", "fast peer", "floor"), "pyvlpre"))
    return {**row, "shape": list(expected["recipe"].shape)}


def decoded_frames(title: str, clip: Path, max_tiles: int, rounds: int) -> dict[str, Any]:
    tensors = peer_frames(clip, 24)
    images = [Image.fromarray(frame.permute(1, 2, 0).numpy()) for frame in tensors]
    rgbx = tensors.numel() // 3 * 4  # the bytes in which Pillow holds them
    return against_both(
        title,
        lambda ours: ours.images(images, max_tiles=max_tiles),
        lambda: torch.cat([recipe.tiles(image, most=max_tiles) for image in images]),
        lambda: peer_tiles(tensors, max_tiles),
        lambda it: floors.memory(rgbx, it.num_bytes) if REUSES else floors.new_memory(it.num_bytes),
        rounds,
    )


def from_file(title: str, clip: Path, count: int, max_tiles: int, rounds: int) -> dict[str, Any]:
    return against_both(
        title,
        lambda ours: ours.video(clip, num_frames=count, max_tiles=max_tiles),
        lambda: recipe.load_video(clip, most=max_tiles, count=count)[0],
        lambda: peer_tiles(peer_frames(clip, count), max_tiles),
        lambda batch: floors.decoding(clip, batch.frame_indices or []),
        rounds,
    )


def one_resize(title: str, photo: Path, rounds: int) -> dict[str, Any]:
    image = Image.open(photo).convert("RGB")
    tensor = torch.from_numpy(np.array(image)).permute(2, 0, 1)  # channels last, torch's fast case
    contenders: dict[str, Callable[[], Any]] = {
        "pillow": lambda: image.resize((448, 448), Image.Resampling.BICUBIC),
        "like pillow": lambda: pyvlpre.resize(image, (448, 448)),
        "torchvision": lambda: functional.resize(
            tensor, [448, 448], InterpolationMode.BICUBIC
        ).permute(1, 2, 0),
        "like torchvision": lambda: pyvlpre.resize(tensor, (448, 448), like="torchvision"),
        "floor": floors.memory(4 * image.width * image.height, 3 * 448 * 448),
    }
    expected = {name: np.asarray(contenders[name]()) for name in ("pillow", "torchvision")}

    def check(name: str, result: Any) -> None:
        wanted = expected.get(name.removeprefix("like "))
        require(wanted is None or np.array_equal(result, wanted), f"{name} in {title}")

    torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pyvlpre.set_num_threads(1)
    times = interleaved(contenders, check, 20 * rounds)
    torch.set_num_threads(torch_threads)
    pyvlpre.set_num_threads(None)
    pairs = {name: f"like {name}" for name in expected}
    return summarise(title, times, {**pairs, "floor": "like pillow"})


def snapped(title: str, clip: Path, rounds: int) -> dict[str, Any]:
    contenders = {
        "exact": lambda: OURS.video(clip, num_frames=8),
        "snapped": lambda: OURS.video(clip, num_frames=8, snap="keyframe"),
    }

    def check(name: str, batch: pyvlpre.Batch) -> None:
        frames = VideoDecoder(clip).get_frames_at(batch.frame_indices).data
        expected = OURS.images(frames, max_tiles=1).pixel_values
        require(torch.equal(batch.pixel_values, expected), f"{name} in {title}")

    return summarise(title, interleaved(contenders, check, rounds), {"exact": "snapped"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "long", "photo")
    parser.add_argument("--rows", default="ABCDEF", help="which rows to run, such as AC")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, default=Path("build/cpu.json"))
    arguments = parser.parse_args()
    rounds = arguments.rounds

    def file(kind: str) -> Path:
        return media.input_file(arguments, kind)

    rows: dict[str, Callable[[], dict[str, Any]]] = {
        "A": lambda: decoded_frames("24 decoded frames, up to 12 tiles", file("clip"), 12, rounds),
        "B": lambda: decoded_frames("24 decoded frames, 1 tile", file("clip"), 1, rounds),
        "C": lambda: from_file("Clip, 24 frames, up to 12 tiles", file("clip"), 24, 12, rounds),
        "D": lambda: from_file("Long clip, 32 frames, 1 tile", file("long"), 32, 1, rounds),
        "E": lambda: one_resize("One photo to 448x448, one thread", file("photo"), rounds),
        "F": lambda: snapped("Long clip, 8 frames, snapped to keyframes", file("long"), rounds),
    }
    results = {name: row() for name, row in rows.items() if name in arguments.rows.upper()}
    write_report(arguments.json, PACKAGES, {"rows": results})
    bounds.hold(results, bounds.LEAST if REUSES else bounds.WITHOUT_REUSE)


if __name__ == "__main__":
    main()
