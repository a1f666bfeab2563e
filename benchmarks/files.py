"""Times InternVL preprocessing from image files, a 10-bit clip and small inputs.

The contenders are those of benchmarks/cpu.py. The peer decodes images with torchvision.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision.io import decode_image
from transformers import CLIPImageProcessor

import pyvlpre
from benchmarks import bounds, floors, media
from benchmarks.cpu import OURS, PACKAGES, against_both, peer_frames, peer_tiles
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre.families.internvl import InternVL
from tests.reference import internvl as recipe


def images(title: str, paths: list[Path], max_tiles: int, rounds: int) -> dict[str, Any]:
    return against_both(
        title,
        lambda ours: ours.images(paths, max_tiles=max_tiles),
        lambda: torch.cat([recipe.load_image(it, most=max_tiles) for it in paths]),
        lambda: peer_tiles([decode_image(str(it)) for it in paths], max_tiles),
        lambda _: floors.image_decoding(paths),
        rounds,
    )


def ten_bits(title: str, clip: Path, rounds: int) -> dict[str, Any]:
    """The decoders disagree about such frames, so only the shapes are compared."""
    frames = OURS.estimate_video(clip, num_frames=16).frame_indices or []
    contenders: dict[str, Callable[[], Any]] = {
        "fast peer": lambda: peer_tiles(peer_frames(clip, 16), 1),
        "pyvlpre": lambda: OURS.video(clip, num_frames=16).pixel_values,
        "floor": floors.decoding(clip, frames),
    }

    def check(name: str, result: Any) -> None:
        require(name == "floor" or result.shape == (16, 3, 448, 448), f"{name} in {title}")

    times = interleaved(contenders, check, rounds)
    return summarise(title, times, {"fast peer": "pyvlpre", "floor": "pyvlpre"})


def profiled(title: str, plain: Path, wide: Path, rounds: int) -> dict[str, Any]:
    """The files differ only in the profile."""
    contenders = {
        "pyvlpre": lambda: OURS.images(wide).pixel_values,
        "without the profile": lambda: OURS.images(plain).pixel_values,
    }
    expected = OURS.images(pyvlpre.read_image(wide)).pixel_values.numpy()

    def check(name: str, result: Any) -> None:
        require((result.numpy() == expected).all() == (name == "pyvlpre"), f"{name} in {title}")

    return summarise(
        title, interleaved(contenders, check, rounds), {"without the profile": "pyvlpre"}
    )


def draft(title: str, path: Path, max_tiles: int, rounds: int) -> dict[str, Any]:
    contenders = {
        "exact": lambda: OURS.images(path, max_tiles=max_tiles).pixel_values,
        "draft": lambda: OURS.images(path, max_tiles=max_tiles, draft=True).pixel_values,
    }
    spread = 255 * torch.tensor(recipe.STD)[:, None, None]
    levels = ((contenders["exact"]() - contenders["draft"]()) * spread).abs()
    row = summarise(title, interleaved(contenders, lambda *_: None, rounds), {"exact": "draft"})
    error = {"mean": round(levels.mean().item(), 2), "most": round(levels.max().item())}
    print(f"    error in levels: {error}")
    return row | {"error": error}


def small_work(title: str, photo: Path, rounds: int) -> dict[str, Any]:
    """The fixed cost is the time of a call that has 64 pixels to write."""
    image, stock = Image.open(photo).convert("RGB").resize((224, 224)), CLIPImageProcessor()
    fast, dot = pyvlpre.accelerate(stock, strict=True), image.resize((8, 8))
    tiny = pyvlpre.Preprocessor._of(replace(InternVL(), tile=(8, 8)), "cpu", torch.float32)
    calls: dict[str, Callable[[], Any]] = {
        "stock": lambda: stock(image, return_tensors="pt").pixel_values,
        "pyvlpre": lambda: fast(image, return_tensors="pt").pixel_values,
        "fixed cost": lambda: tiny.images(dot),
    }
    require(torch.equal(calls["stock"](), calls["pyvlpre"]()), title)

    def hundred(call: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: [call() is None for _ in range(100)]

    times = interleaved({name: hundred(it) for name, it in calls.items()}, lambda *_: None, rounds)
    each = {name: [it / 100 for it in values] for name, values in times.items()}
    return summarise(title, each, {"stock": "pyvlpre"})


def start_up(title: str, photo: Path, clip: Path, rounds: int) -> dict[str, Any]:
    def python(*arguments: Any) -> Callable[[], Any]:
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    contenders = {
        "import torch": python("-c", "import torch"),
        "--help": python("-m", "pyvlpre", "--help"),
        "plan a photo": python("-m", "pyvlpre", "plan", photo),
        "plan a clip": python("-m", "pyvlpre", "plan", clip),
    }
    times = interleaved(contenders, lambda *_: None, rounds)
    return summarise(title, times, {"import torch": "plan a photo"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--rows", default="GHIJKLMNOPQ", help="which rows to run, such as GI")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", type=Path, default=Path("build/files.json"))
    arguments = parser.parse_args()
    photo, clip = (media.input_file(arguments, it) for it in ("photo", "clip"))
    many, few = arguments.rounds, max(1, arguments.rounds // 3)
    with tempfile.TemporaryDirectory() as name:
        at = Path(name)
        plain = media.camera_photo(photo, at / "plain.jpg")
        marked = media.camera_photo(photo, at / "marked.jpg", restart_marker_rows=1)
        rows: dict[str, Callable[[], dict[str, Any]]] = {
            "G": lambda: images("12 MP JPEG", [plain], 12, many),
            "H": lambda: images("12 MP JPEG with restart markers", [marked], 12, many),
            "I": lambda: images("PNG page", [media.page(photo, at / "page.png")], 12, many),
            "J": lambda: ten_bits("10-bit HEVC", media.ten_bit_clip(clip, at / "hdr.mp4"), few),
            "K": lambda: images("256 small JPEG files", media.small_photos(photo, at, 256), 1, few),
            "L": lambda: small_work("One 224x224 image", photo, many),
            "M": lambda: draft("A draft for 13 tiles", plain, 12, many),
            "N": lambda: draft("A draft for 1 tile", plain, 1, many),
            "O": lambda: start_up("Start-up", photo, clip, few),
            "P": lambda: profiled("12 MP JPEG in Display P3", plain, media.in_p3(photo, at), many),
            "Q": lambda: ten_bits(
                "10-bit HLG", media.ten_bit_clip(clip, at / "hlg.mp4", True), few
            ),
        }
        results = {name: row() for name, row in rows.items() if name in arguments.rows.upper()}
    write_report(arguments.json, PACKAGES, {"rows": results})
    bounds.hold(results, bounds.LEAST)


if __name__ == "__main__":
    main()
