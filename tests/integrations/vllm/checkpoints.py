"""Tiny models without weights. vLLM's kernels for a CPU need heads of 32."""

import json
import sys
from pathlib import Path

from tests.integrations.lmdeploy import checkpoints
from tests.support import models
from tests.support.processors import byte_tokenizer

ARCHITECTURES = {
    "qwen2.5": "Qwen2_5_VLForConditionalGeneration",
    "qwen3": "Qwen3VLForConditionalGeneration",
    "llava-onevision": "LlavaOnevisionForConditionalGeneration",
}
WIDE = {"hidden_size": 64, "head_dim": 32, "max_position_embeddings": 32768}
INTERNVL = checkpoints.INTERNVL2 | {
    "llm_config": models.TEXT
    | WIDE
    | {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]},
    "vision_config": {
        **models.VISION,
        **WIDE,
        "model_type": "intern_vit_6b",
        "image_size": 448,
        "patch_size": 14,
        "norm_type": "layer_norm",
        "qk_normalization": False,
        "qkv_bias": True,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-6,
        "initializer_factor": 1,
    },
    "auto_map": {"AutoConfig": "configuration.Config"},
    "select_layer": -1,
    "ps_version": "v2",
}
CONFIG_CLASS = """
from transformers import PreTrainedConfig, Qwen2Config

class Config(PreTrainedConfig):
    model_type = "internvl_chat"

    def __init__(self, llm_config=(), vision_config=(), **others):
        super().__init__(**others)
        self.text_config = self.llm_config = Qwen2Config(**dict(llm_config))
        self.vision_config = PreTrainedConfig(**dict(vision_config))
"""


def write(folder, name, full_size=False):
    """With `full_size`, Qwen3-VL takes as many pixels as its published checkpoints do."""
    if name == "internvl":
        tokenizer = byte_tokenizer("<img>", "</img>", "<IMG_CONTEXT>", "<|video_pad|>")
        tokenizer.chat_template = models.template("<image>", "<video>")
        tokenizer.save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps(INTERNVL))
        (folder / "configuration.py").write_text(CONFIG_CLASS)
        return
    processor, config = models.MODELS[name]()
    if full_size:
        processor.image_processor.size = {"shortest_edge": 1 << 16, "longest_edge": 1 << 24}
        processor.video_processor.size = {"shortest_edge": 1 << 12, "longest_edge": 3 << 23}
    config.architectures = [ARCHITECTURES[name]]
    config.text_config.update(WIDE)
    config.vision_config.update({"hidden_size": 64, "out_hidden_size": 64})
    if name.startswith("qwen"):
        config.text_config.rope_parameters["mrope_section"] = [4, 6, 6]
        config.vision_end_token_id = processor.tokenizer.convert_tokens_to_ids("<|vision_end|>")
    processor.save_pretrained(folder)
    config.save_pretrained(folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]), *sys.argv[2:])
