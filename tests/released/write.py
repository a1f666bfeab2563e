"""Writes an archive of results and pickled batches, as a released version makes them.

It is kept to show how: run it in an empty folder, with that release first on PYTHONPATH, and name
the archive after the release's commit. Never make an archive again with a later version.
"""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import torch

import pyvlpre
from pyvlpre.cli import main

# A result is named after its input's absolute path. This one is the same in any folder.
INPUTS = ["/proc/self/cwd/photo.ppm", "/proc/self/cwd/clip.y4m"]
OPTIONS = ["--frames", "3", "--max-tokens", "4000", "--like", "pillow-12.1", "--dtype", "float16"]
SQUARE = {"height": 28, "width": 28}
CHECKPOINTS = {
    "internvl": {"config": {"model_type": "internvl_chat", "force_image_size": 28}},
    "got": {
        "preprocessor_config": {"image_processor_type": "GotOcr2ImageProcessor", "size": SQUARE},
        "video_preprocessor_config": {"size": 14, "image_mean": [1, 0.5, 0]},
    },
    "deepseek": {
        "preprocessor_config": {"image_processor_type": "VLMImageProcessor", "image_size": 32}
    },
    "hybrid": {
        "preprocessor_config": {
            "image_processor_type": "DeepseekVLHybridImageProcessor",
            "size": 16,
            "high_res_size": 32,
        }
    },
    "phi": {
        "preprocessor_config": {
            "image_processor_type": "Phi4MultimodalImageProcessorFast",
            "size": SQUARE,
            "dynamic_hd": 4,
        }
    },
    "qwen": {
        "config": {"model_type": "qwen2_5_vl"},
        "preprocessor_config": {"image_processor_type": "Qwen2VLImageProcessor", "min_pixels": 784},
    },
    "smol": {
        "preprocessor_config": {
            "image_processor_type": "SmolVLMImageProcessor",
            "size": {"longest_edge": 32},
            "max_image_size": {"longest_edge": 16},
        }
    },
}
# It has no preset. The key of its results holds the version of transformers that made them.
TRACED = {
    "clip": {"preprocessor_config": {"image_processor_type": "CLIPImageProcessor", "size": 24}}
}
TRACED["clip"]["preprocessor_config"]["crop_size"] = 20
TRANSFORMERS = "5.27.1"


def write_inputs():
    levels = bytes(it * 7 % 256 for it in range(56 * 40 * 3))
    Path("photo.ppm").write_bytes(b"P6 56 40 255\n" + levels)
    frames = b"".join(b"FRAME\n" + levels[n : n + 56 * 40 * 3 // 2] for n in range(6))
    Path("clip.y4m").write_bytes(b"YUV4MPEG2 W56 H40 F25:1 Ip A1:1 C420jpeg\n" + frames)
    for path in INPUTS:
        os.utime(path, ns=(0, 10**18))
    for name, files in (CHECKPOINTS | TRACED).items():
        Path(name).mkdir()
        for file, values in files.items():
            Path(name, f"{file}.json").write_text(json.dumps(values))


def arguments(name):
    options = OPTIONS if name in CHECKPOINTS else ["--frames", "3"]
    return ["run", *INPUTS, "-o", f"stored/{name}", "--model", name, *options]


def pictures():
    return ["photo.ppm", np.full((30, 20, 3), 9, np.uint8)]


def batches(name):
    like = "pillow-12.1" if name in CHECKPOINTS else None
    pre = pyvlpre.Preprocessor.from_pretrained(name, dtype=torch.float16, like=like)
    with_errors = pre.images(["photo.ppm", "none.png", b"x"], on_error="report")
    return [pre.images(pictures()), pre.video("clip.y4m", num_frames=3), with_errors]


if __name__ == "__main__":
    write_inputs()
    for checkpoint in CHECKPOINTS | (TRACED if "--traced" in sys.argv else {}):
        main(arguments(checkpoint), standalone_mode=False)
        Path(f"stored/{checkpoint}.pickle").write_bytes(pickle.dumps(batches(checkpoint)))
    shutil.make_archive("stored", "zip", "stored")
