"""Has SmolVLM2 caption a stream on standard input, a few seconds at a time:

ffmpeg -loglevel error -re -i VIDEO -c copy -f mpegts - | python -m examples.caption_stream
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from transformers import AutoModelForImageTextToText, AutoTokenizer

import pyvlpre

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def prompt_for(batch: pyvlpre.Batch) -> str:
    frame = "<fake_token_around_image><global-img>{}<fake_token_around_image>"
    frames = "".join(frame.format("<image>" * it) for it in batch.tokens_per_item)
    return f"<|im_start|>User:{frames}Describe this in one sentence.<end_of_utterance>\nAssistant:"


def captions(stream: Any, fps: float, window: float, max_new_tokens: int = 30) -> Iterator[str]:
    model = AutoModelForImageTextToText.from_pretrained(MODEL).float()
    tokenizer, pre = (
        AutoTokenizer.from_pretrained(MODEL),
        pyvlpre.Preprocessor.from_pretrained(MODEL),
    )
    for batch in pre.stream(stream, fps=fps, window=window):
        text = tokenizer(prompt_for(batch), return_tensors="pt")
        tokens = model.generate(**text, **batch, do_sample=False, max_new_tokens=max_new_tokens)
        caption = tokenizer.decode(tokens[0, text.input_ids.shape[1] :], skip_special_tokens=True)
        assert batch.timestamps
        yield f"{batch.timestamps[0]:6.1f} s {caption}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fps", type=float, default=0.5)
    parser.add_argument("--window", type=float, default=4, help="in seconds")
    arguments = parser.parse_args()
    for line in captions(sys.stdin.buffer, arguments.fps, arguments.window):
        print(line, flush=True)


if __name__ == "__main__":
    main()
