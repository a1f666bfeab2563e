"""Times calls on files with `device="cuda"`, by decoder: repeated, first and side by side."""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

import pyvlpre
from benchmarks import media
from benchmarks.gpu import finished
from benchmarks.harness import interleaved, require, summarise, write_report
from examples.sample_media import write_clip
from pyvlpre.media.gpu import nvdec, reuse
from tests.reference import internvl as recipe
from tests.support.helpers import is_installed

UNLIKE_SIZES = [(640 + 32 * n, 360 + 16 * n) for n in range(12)]  # more than are kept idle
ROW_C = {"num_frames": 24, "max_tiles": 12}
ROW_D = {"num_frames": 32}
SHORT = {"num_frames": 8}


def _preprocessor(decoder: str) -> pyvlpre.Preprocessor:
    return pyvlpre.Preprocessor("internvl2", "cuda", torch.bfloat16, decoder=decoder)


def repeated(clip: Path, decoders: Sequence[str], rounds: int, **options: Any) -> dict[str, Any]:
    """NVDEC is also timed without an idle decoder, as in a process's first call on such a video."""

    def read(decoder: str) -> Callable[[], Any]:
        return finished(lambda: _preprocessor(decoder).video(clip, **options))

    expected, distances = read("pyav")().pixel_values.float(), {}

    def check(name: str, batch: pyvlpre.Batch) -> None:
        difference = (batch.pixel_values.float() - expected).abs().mean().item()
        distances[name] = round(difference * 255 * recipe.STD[0], 3)
        is_right = difference < 0.1 if name == "dali" else not difference
        require(name.startswith(batch.decoder) and is_right, name)
        if name == "pyav":
            reuse.forget_decoders()

    names = [it for own in decoders for it in (["nvdec, first"] * (own == "nvdec")) + [own]]
    times = interleaved({it: read(it.partition(",")[0]) for it in names}, check, 2 * rounds)
    row = summarise(f"{clip.name} by decoder", times, {"pyav": decoders[:2][-1]})
    return {**row, "mean_levels_from_pyav": distances}


def many(title: str, clips: Sequence[Path], rounds: int) -> dict[str, Any]:
    """The contender "both" gives every other video to each decoder."""

    def pixels(decoder: str, own: Sequence[Path]) -> list[torch.Tensor]:
        return [it.pixel_values for it in _preprocessor(decoder).videos(own, **SHORT)]  # type: ignore[call-overload]

    def both() -> list[torch.Tensor]:
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(pixels, ("pyav", "nvdec"), (clips[::2], clips[1::2]))
            return [it for pair in zip(*halves, strict=True) for it in pair]

    expected = torch.cat(pixels("pyav", clips))
    calls = {
        "pyav": finished(lambda: pixels("pyav", clips)),
        "nvdec": finished(lambda: pixels("nvdec", clips)),
        "both": finished(both),
    }
    times = interleaved(
        calls, lambda name, it: require(torch.cat(it).equal(expected), name), rounds
    )
    return summarise(title, times, {"pyav": "nvdec", "nvdec": "both"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    media.add_arguments(parser, "clip", "long")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--json", type=Path, default=Path("build/gpu-decoding.json"))
    arguments = parser.parse_args()
    present = {"pyav": True, "nvdec": not nvdec.driver_fault(), "dali": is_installed("nvidia.dali")}
    decoders = list(itertools.takewhile(present.get, present))  # each needs those before it
    print(f"video decoders: {', '.join(decoders)}")

    clip, long = (media.input_file(arguments, it) for it in ("clip", "long"))
    rounds, rows = arguments.rounds, dict[str, Any]()

    def add(name: str, row: dict[str, Any]) -> None:  # at once, in case a decoder fails later
        rows[name] = row
        results = {"gpu": torch.cuda.get_device_name(), "rows": rows}
        write_report(arguments.json, ["av", "torch"], results)

    add("C", repeated(clip, decoders, rounds, **ROW_C))
    add("D", repeated(long, decoders, rounds, **ROW_D))
    if "nvdec" not in decoders:
        return
    with tempfile.TemporaryDirectory() as name:
        hdr = media.ten_bit_clip(clip, Path(name, "hlg.mp4"), is_hlg=True)
        add("Q", repeated(hdr, decoders[:2], rounds, **SHORT))
        unlike = [Path(name, f"{n}.mp4") for n in range(len(UNLIKE_SIZES))]
        for path, size in zip(unlike, UNLIKE_SIZES, strict=True):
            write_clip(path, *size, 30)
        add("like", many("Like videos", unlike[:1] * len(unlike), rounds))
        add("unlike", many("Videos of different sizes", unlike, rounds))


if __name__ == "__main__":
    main()
