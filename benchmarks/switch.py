"""Times programs that do not know pyvlpre, with the switch off and on."""

import argparse
import io
import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

import pyvlpre
from benchmarks import bounds, floors, media
from benchmarks.harness import interleaved, require, summarise, write_report
from pyvlpre.runtime import memory
from pyvlpre.switch.differences import difference
from tests.reference import internvl as card
from tests.switch import frameworks

PACKAGES = ("av", "decord", "pillow", "qwen-vl-utils", "torch", "torchcodec", "transformers")
Program = Callable[[], Any]


def internvl(arguments: argparse.Namespace) -> Program:
    clip = media.input_file(arguments, "clip")
    return lambda: card.load_video(clip, most=12, count=24)


def floor_of_internvl(arguments: argparse.Namespace) -> Program:
    """Decoding, the program's own copies, and a new result for each call, with no arithmetic. A
    reader cannot know which frames will be asked for, and so decodes them all."""
    clip = media.input_file(arguments, "clip")
    info = pyvlpre.probe(clip)
    decode = floors.decoding(clip, range(info.num_frames))
    frame = np.zeros((info.height, info.width, 3), np.uint8)
    columns, rows = card.grid(info.width, info.height, 448, 1, 12)

    def tiles() -> torch.Tensor:
        Image.fromarray(frame.copy()).convert("RGB")
        stretched = Image.new("RGB", (448 * columns, 448 * rows), "white")
        crops = [stretched.crop((0, 0, 448, 448)) for _ in range(columns * rows)]
        crops.append(Image.new("RGB", (448, 448), "white"))
        results = [memory.allocate(4 * 3 * 448 * 448).view(np.float32) for _ in crops]
        for it in results:
            it.fill(1)
        return torch.stack([torch.from_numpy(it) for it in results])

    def program() -> Any:
        with ThreadPoolExecutor(1) as beside:
            beside.submit(decode)
            return torch.cat([tiles() for _ in range(24)])

    return program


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


def measured(title: str, program: Program, rounds: int, floor: Program | None) -> dict[str, Any]:
    expected = program()

    def check(name: str, result: Any) -> None:
        """It also sets the switch for the next turn, off the clock."""
        if name != "floor":
            require(not (found := difference(result, expected)), f"{title}: {found}")
        pyvlpre.install() if name == "off" else pyvlpre.uninstall()

    contenders = {"off": program, "on": program} | ({"floor": floor} if floor else {})
    times = interleaved(contenders, check, rounds)
    return summarise(title, times, dict.fromkeys(contenders.keys() - {"on"}, "on"))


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
        make, title, _ = ROWS[name]
        if name == "llamafactory" and not arguments.here:
            rows[name] = in_its_environment(arguments)
        else:
            floor = floor_of_internvl(arguments) if name == "internvl" else None
            rows[name] = measured(title, make(arguments), arguments.rounds, floor)
    write_report(arguments.json, PACKAGES, {"rows": rows})
    if not arguments.here:
        bounds.hold(rows, {name: {"off": least} for name, (*_, least) in ROWS.items()})


if __name__ == "__main__":
    main()
