"""Times programs that do not know pyvlpre, with the switch off and on."""

import argparse
import io
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision import transforms

import pyvlpre
from benchmarks import media
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre.switch.differences import difference
from tests.reference import internvl as card
from tests.switch import frameworks

PACKAGES = ("av", "decord", "pillow", "qwen-vl-utils", "torch", "torchcodec", "transformers")
Program = Callable[[], Any]


def internvl(arguments: argparse.Namespace) -> Program:
    clip = media.input_file(arguments, "clip")
    return lambda: card.load_video(clip, most=12, count=24)


def photo(arguments: argparse.Namespace) -> Program:
    from transformers import Qwen2VLImageProcessor

    with tempfile.TemporaryDirectory() as folder:
        small = media.input_file(arguments, "photo")
        data = media.camera_photo(small, Path(folder, "photo.jpg")).read_bytes()
    processor = Qwen2VLImageProcessor()

    def program() -> Any:
        image = Image.open(io.BytesIO(data)).convert("RGB").resize((1148, 868))
        return processor(image, return_tensors="pt")

    return program


def qwen(arguments: argparse.Namespace) -> Program:
    import qwen_vl_utils

    content = [{"type": "video", "video": str(media.input_file(arguments, "clip"))}]
    return lambda: qwen_vl_utils.process_vision_info([{"role": "user", "content": content}])


def llamafactory(arguments: argparse.Namespace) -> Program:
    from llamafactory.data.mm_plugin import get_mm_plugin

    plugin = get_mm_plugin("qwen2_vl", image_token="<|image_pad|>", video_token="<|video_pad|>")
    clip = str(media.input_file(arguments, "clip"))
    sizes = {"image_max_pixels": 256 * 256, "image_min_pixels": 16 * 16}
    return lambda: plugin._regularize_videos([clip], video_fps=2.0, video_maxlen=128, **sizes)


def tiny(arguments: argparse.Namespace) -> Program:
    small = Image.open(media.input_file(arguments, "photo")).resize((32, 32))
    small.save(file := io.BytesIO(), "PNG")
    steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(card.MEAN, card.STD)]
    pipeline = transforms.Compose(steps)

    def sample() -> Any:
        return pipeline(Image.open(io.BytesIO(file.getvalue())).convert("RGB").resize((36, 36)))

    def program() -> Any:
        torch.manual_seed(0)
        return [sample() for _ in range(1000)]

    return program


ROWS = {  # each with its title and the least speed-up
    "internvl": (internvl, "InternVL's load_video", 2.5),
    "photo": (photo, "A 12 MP JPEG, Pillow's resize and Qwen's processor", 2.5),
    "qwen": (qwen, "qwen_vl_utils.process_vision_info", 2.5),
    "llamafactory": (llamafactory, "LLaMA-Factory's video loader", 2.0),
    "tiny": (tiny, "1,000 images of 32 x 32", 0.9),
}


def measured(title: str, program: Program, rounds: int) -> dict[str, Any]:
    expected = program()

    def check(name: str, result: Any) -> None:
        """It also sets the switch for the next turn, off the clock."""
        require(not (found := difference(result, expected)), f"{title}: {found}")
        pyvlpre.install() if name == "off" else pyvlpre.uninstall()

    times = interleaved({"off": program, "on": program}, check, rounds)
    return summarise(title, times, {"off": "on"})


def in_its_environment(arguments: argparse.Namespace) -> dict[str, Any]:
    """LLaMA-Factory needs earlier versions of transformers and PyAV."""
    with tempfile.NamedTemporaryFile() as file:
        options = [f"--clip={media.input_file(arguments, 'clip')}", f"--rounds={arguments.rounds}"]
        own = ["--rows=llamafactory", f"--json={file.name}", "--here"]
        print(frameworks.run("-m", "benchmarks.switch", *options, *own).partition("wrote")[0])
        return json.load(file)["rows"]["llamafactory"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--json", type=Path, default=Path("build/switch.json"))
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    rows = {}
    # decord, once loaded, would lend torchcodec a libpng that it cannot use.
    for name in sorted(arguments.rows.split(","), key=lambda it: it == "internvl"):
        make, title, least = ROWS[name]
        if name == "llamafactory" and not arguments.here:
            rows[name] = in_its_environment(arguments)
        else:
            rows[name] = measured(title, make(arguments), arguments.rounds) | {"least": least}
    write_report(arguments.json, PACKAGES, {"rows": rows})
    if slow := [name for name, it in rows.items() if it["speedup"]["off"] < it["least"]]:
        print(f"under their bounds: {', '.join(slow)}")


if __name__ == "__main__":
    main()
