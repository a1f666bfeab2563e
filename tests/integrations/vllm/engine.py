"""Runs vLLM's engine on a folder's media, and prints what it made of each.

usage: python -m tests.integrations.vllm.engine MODEL MEDIA...
"""

import json
import logging.handlers
import os
import sys
import warnings
from pathlib import Path

import torch

from pyvlpre import FallbackWarning
from tests.integrations.vllm.environment import ENGINE
from tests.support.servers import data_url, part, text, user


def randomise(model):
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.2, generator=generator)


def main(model, *media):
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, SamplingParams

    warnings.simplefilter("error", FallbackWarning)
    limits = {"limit_mm_per_prompt": {"image": 1, "video": 1}, "skip_mm_profiling": True}
    frames = {"media_io_kwargs": {"video": {"num_frames": 4}}}
    llm = LLM(model, load_format="dummy", trust_remote_code=True, **ENGINE, **limits, **frames)
    llm.apply_model(randomise)
    logging.getLogger("pyvlpre").setLevel("DEBUG")
    logging.getLogger("pyvlpre").addHandler(log := logging.handlers.BufferingHandler(1000))
    results = {}
    for path in map(Path, media):
        kind = "video" if path.suffix == ".mp4" else "image"
        messages = user(part(kind, data_url(path.read_bytes(), f"{kind}/any")), text("What?"))
        log.flush()
        (answer,) = llm.chat(messages, SamplingParams(temperature=0, max_tokens=2, logprobs=10))
        steps = answer.outputs[0].logprobs
        results[path.name] = {
            "ids": answer.prompt_token_ids,
            "logprobs": [{token: it.logprob for token, it in step.items()} for step in steps],
            "log": [it.getMessage() for it in log.buffer],
        }
    print("results:", json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
