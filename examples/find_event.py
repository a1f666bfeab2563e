"""Asks SmolVLM2 about something that shows for two seconds of a long video.

It asks twice with the same budget of tokens: with evenly spread frames, and with those that change.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw
from transformers import AutoModelForImageTextToText, AutoProcessor

import pyvlpre

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
QUESTION = "What color is the ball that appears?"


def write_watch(path: Path, seconds: int = 300, moment: int = 203) -> Path:
    """A noisy camera on an empty room, in which a red ball shows for two seconds."""
    room, rate = Image.new("RGB", (320, 240), "silver"), 10
    ImageDraw.Draw(room).rectangle((0, 170, 320, 240), "grey")
    ImageDraw.Draw(visited := room.copy()).circle((190, 150), 40, "red")
    random = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream("libx264", rate, {"preset": "veryfast"})
        stream.width, stream.height = room.size
        for number in range(seconds * rate):
            scene = visited if moment <= number / rate < moment + 2 else room
            noisy = np.asarray(scene) + random.integers(-6, 7, (240, 320, 1))
            frame = av.VideoFrame.from_ndarray(noisy.clip(0, 255).astype(np.uint8), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def ask(model: Any, processor: Any, video: Path, question: str, select: str) -> str:
    content = [
        {"type": "video", "path": str(video), "select": select, "max_tokens": 384},
        {"type": "text", "text": question},
    ]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=16)
    return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("video", nargs="?", type=Path)
    parser.add_argument("question", nargs="?", default=QUESTION)
    arguments = parser.parse_args()
    model = AutoModelForImageTextToText.from_pretrained(MODEL).float()
    processor = pyvlpre.accelerate(AutoProcessor.from_pretrained(MODEL))
    with tempfile.TemporaryDirectory() as folder:
        video = arguments.video or write_watch(Path(folder, "room.mp4"))
        for select in ("even", "changes"):
            print(f"{select}:{ask(model, processor, video, arguments.question, select)}")


if __name__ == "__main__":
    main()
