"""Has SmolVLM2 describe a video, with the stock processor and then with the accelerated one."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from transformers import AutoModelForImageTextToText, AutoProcessor

import pyvlpre
from examples.sample_media import write_clip

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def describe(
    model: Any, processor: Any, video: Path, max_new_tokens: int = 40
) -> tuple[str, float]:
    """The answer, and the seconds spent on preprocessing."""
    content = [
        {"type": "video", "path": str(video)},
        {"type": "text", "text": "Describe the video."},
    ]
    started = time.perf_counter()
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    seconds = time.perf_counter() - started
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=max_new_tokens)
    return processor.decode(
        tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True
    ), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", nargs="?", type=Path)
    given = parser.parse_args().video
    model, stock = (
        AutoModelForImageTextToText.from_pretrained(MODEL),
        AutoProcessor.from_pretrained(MODEL),
    )
    with tempfile.TemporaryDirectory() as folder:
        video = given or write_clip(Path(folder, "sample.mp4"), 1280, 720, 50)
        for name, processor in (("stock", stock), ("accelerated", pyvlpre.accelerate(stock))):
            answer, seconds = describe(model, processor, video)
            print(f"{name} ({seconds * 1000:.0f} ms of preprocessing):{answer}")


if __name__ == "__main__":
    main()
