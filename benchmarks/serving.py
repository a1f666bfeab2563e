"""Times lmdeploy's front end with and without pyvlpre. The GPU engine is replaced by a recorder, so
this is the time until the engine is handed the request. The cache is off."""

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any

import decord
from PIL import Image

from benchmarks import media
from benchmarks.clients import under_load
from benchmarks.harness import interleaved, require, summarise, write_report
from tests.integrations.lmdeploy import checkpoints, engine, hosts
from tests.reference import internvl
from tests.support.helpers import encoded
from tests.support.servers import data_url, part, text, user

LINES = "".join(f"Frame{n + 1}: <IMAGE_TOKEN>\n" for n in range(24))


def sampled(clip: Path) -> list[Image.Image]:
    reader = decord.VideoReader(str(clip), num_threads=1)
    indices = internvl.sample(len(reader), reader.get_avg_fps(), 24)
    return [Image.fromarray(reader[index].asnumpy()) for index in indices]


def as_frames(urls: list[str]) -> Any:
    return user(text(f"{LINES}What?"), *(part("image", url, max_dynamic_patch=1) for url in urls))


def documented_recipe(clip: Path) -> Any:
    return as_frames([data_url(encoded(frame, "PNG"), "image/png") for frame in sampled(clip)])


def latencies(folder: Path, photo: Any, clip: Path, rounds: int) -> dict[str, Any]:
    stock, ours = (
        hosts.pipeline(folder, ours=False),
        hosts.pipeline(folder, ours=True, cache_bytes=0),
    )
    from lmdeploy import GenerationConfig  # it is on the path only now

    one_token = GenerationConfig(max_new_tokens=1)  # so that the recorder hashes no pixels
    jpegs = as_frames([data_url(encoded(frame, "JPEG", quality=90)) for frame in sampled(clip)])

    def row(title: str, for_stock: Any, for_ours: Any, rounds: int) -> dict[str, Any]:
        def check(name: str, request: Any) -> None:
            seen.add(engine.summary(*request))
            require(len(seen) == 1, f"{name} in {title}")
            for item in request[1]:
                item["pixel_values"].zero_()

        seen: set[str] = set()
        contenders = {
            "stock": lambda: hosts.handed_over(stock, for_stock(), gen_config=one_token),
            "pyvlpre": lambda: hosts.handed_over(ours, for_ours(), gen_config=one_token),
        }
        return summarise(title, interleaved(contenders, check, rounds), {"stock": "pyvlpre"})

    def inline_video() -> Any:
        return user(
            part("video", data_url(clip.read_bytes(), "video/mp4"), num_frames=24), text("What?")
        )

    with contextlib.closing(stock), contextlib.closing(ours):
        return {
            "photo": row("One photo", lambda: photo, lambda: photo, 5 * rounds),
            "frames": row("24 JPEG frames", lambda: jpegs, lambda: jpegs, rounds),
            "video": row(
                "A video, 24 frames", lambda: documented_recipe(clip), inline_video, rounds
            ),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, default=Path("build/serving.json"))
    arguments = parser.parse_args()
    photo = user(
        part("image", data_url(media.input_file(arguments, "photo").read_bytes())), text("What?")
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = checkpoints.write(Path(temporary), "internvl2")
        rows = latencies(folder, photo, media.input_file(arguments, "clip"), arguments.rounds)
        length = ("--session-len", "65536")
        load = {}
        with (
            hosts.server(folder, *length, ours=False) as (stock, _),
            hosts.server(folder, *length, "--cache-mb", "0") as (ours, _),
        ):
            for concurrency in (4, 16):
                for name, address in (("stock", stock), ("pyvlpre", ours)):
                    title = f"{name}, {concurrency} clients"
                    load[title] = under_load(address, photo, concurrency, 32 * arguments.rounds)
                    print(title, load[title])
    write_report(arguments.json, ("av", "pillow", "torch"), {"rows": rows, "load": load})


if __name__ == "__main__":
    main()
