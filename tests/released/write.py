"""Writes stored.zip, which holds results and pickles as the first release made them.

It is kept to show how: run it in an empty folder, with that release first on PYTHONPATH. Never make
the archive again with a later one. A new format gets an archive of its own.
"""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import torch

import pyvlpre
from pyvlpre.cli import main
from pyvlpre.integrations.ray import Preprocess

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


def write_inputs():
    levels = bytes(it * 7 % 256 for it in range(56 * 40 * 3))
    Path("photo.ppm").write_bytes(b"P6 56 40 255\n" + levels)
    frames = b"".join(b"FRAME\n" + levels[n : n + 56 * 40 * 3 // 2] for n in range(6))
    Path("clip.y4m").write_bytes(b"YUV4MPEG2 W56 H40 F25:1 Ip A1:1 C420jpeg\n" + frames)
    for path in INPUTS:
        os.utime(path, ns=(0, 10**18))
    for name, files in CHECKPOINTS.items():
        Path(name).mkdir()
        for file, values in files.items():
            Path(name, f"{file}.json").write_text(json.dumps(values))


def arguments(name):
    return ["run", *INPUTS, "-o", f"stored/{name}", "--model", name, *OPTIONS]


def pictures():
    return ["photo.ppm", np.full((30, 20, 3), 9, np.uint8)]


def objects():
    found = {"limits": pyvlpre.Limits(tiles=7), "info": pyvlpre.probe("clip.y4m")}
    found["functions"] = [pyvlpre.set_limits, pyvlpre.set_num_threads, pyvlpre.load_batch]
    found["functions"] += [pyvlpre.encode_tiles, pyvlpre.resize, pyvlpre.accelerate]
    for name in CHECKPOINTS:
        pre = pyvlpre.Preprocessor.from_pretrained(name, dtype=torch.float16, like="pillow-12.1")
        found[name] = {
            "preprocessor": pre,
            "images": pre.images(pictures()),
            "video": pre.video("clip.y4m", num_frames=3),
            "estimate": pre.estimate_images(pictures()),
            "ray": Preprocess(name, dtype=torch.float16, like="pillow-12.1"),
        }
    found["errors"] = list(
        pre.images(["photo.ppm", "none.png", b"x"], on_error="report").errors.values()
    )
    return found


if __name__ == "__main__":
    write_inputs()
    for checkpoint in CHECKPOINTS:
        main(arguments(checkpoint), standalone_mode=False)
    Path("stored/objects.pickle").write_bytes(pickle.dumps(objects()))
    shutil.make_archive("stored", "zip", "stored")
