"""Times vLLM's server with and without the plug-in. Its engine answers at once, so this is the
time until the engine is handed the request. The cache is off."""

import argparse
import contextlib
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import media
from benchmarks.clients import asker, under_load
from benchmarks.harness import interleaved, require, summarise, write_report
from tests.integrations.vllm import environment
from tests.support.servers import data_url, part, text, user

SETTINGS = {
    "load_format": "dummy",
    "trust_remote_code": True,
    "skip_mm_profiling": True,
    "max_model_len": 32768,
    "mm_processor_cache_gb": 0,
}


def measure(folder: Path, name: str, requests: dict[str, Any], rounds: int) -> dict[str, Any]:
    environment.run("-m", "tests.integrations.vllm.checkpoints", folder, name, "full", ours=False)
    results: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        addresses = {
            who: stack.enter_context(
                environment.server(
                    folder,
                    SETTINGS,
                    ours=who == "pyvlpre",
                    log=folder / f"{who}.log",
                    module="tests.integrations.vllm.recorder",
                )
            )[0]
            for who in ("stock", "pyvlpre")
        }
        for title, messages in requests.items():
            require(len({asker(it, messages, 2)() for it in addresses.values()}) == 1, title)
            askers = {who: asker(it, messages) for who, it in addresses.items()}
            times = interleaved(askers, lambda *_: None, rounds)
            results[title] = summarise(f"{name}: {title}", times, {"stock": "pyvlpre"})
        for who, address in addresses.items():
            results[title := f"{who}, 16 clients"] = under_load(address, requests["photo"], 16, 64)
            print(title, results[title])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "photo")
    parser.add_argument("--models", nargs="+", default=["qwen3", "internvl"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, default=Path("build/vllm_server.json"))
    arguments = parser.parse_args()
    photo, clip = (media.input_file(arguments, it) for it in ("photo", "clip"))
    with tempfile.TemporaryDirectory() as name:
        large = media.camera_photo(photo, Path(name, "large.jpg"))
        requests = {
            "photo": user(part("image", data_url(large.read_bytes())), text("What?")),
            "clip": user(part("video", data_url(clip.read_bytes(), "video/mp4")), text("What?")),
        }
        rows = {
            it: measure(Path(name, it), it, requests, arguments.rounds) for it in arguments.models
        }
    write_report(arguments.json, ("av", "pillow", "torch"), {"vllm": environment.VERSION, **rows})


if __name__ == "__main__":
    main()
