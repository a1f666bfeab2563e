"""Model folders with settings and a tokenizer, and no weights."""

import json

from tests.support import models
from tests.support.processors import byte_tokenizer, video_processor

CHAT = (
    "{% for m in messages %}{{ m.role }}: {% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}{% else %}"
    "<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{% endif %}{% endfor %}{% endif %}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
TEXT = {**models.TEXT, "model_type": "llama", "architectures": ["LlamaForCausalLM"]}
ARCHITECTURES = {
    "internvl": "InternVLForConditionalGeneration",
    "qwen2": "Qwen2VLForConditionalGeneration",
    "qwen2.5": "Qwen2_5_VLForConditionalGeneration",
    "qwen3": "Qwen3VLForConditionalGeneration",
    "qwen3 capped": "Qwen3VLForConditionalGeneration",
    "qwen3.5": "Qwen3_5ForConditionalGeneration",
    "gemma3": "Gemma3ForConditionalGeneration",
}
INTERNVL2 = {
    "architectures": ["InternVLChatModel"],
    "model_type": "internvl_chat",
    "llm_config": TEXT,
    "vision_config": {"image_size": 448, "patch_size": 14},
    "force_image_size": 448,
    "downsample_ratio": 0.5,
    "dynamic_image_size": True,
    "use_thumbnail": True,
    "min_dynamic_patch": 1,
    "max_dynamic_patch": 12,
}
DEEPSEEK = {
    "architectures": ["MultiModalityCausalLM"],
    "model_type": "multi_modality",
    "language_config": TEXT,
}


def write(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    if name in ARCHITECTURES:
        processor, config = models.MODELS["qwen3" if name.startswith("qwen3") else name]()
        if name == "qwen3 capped":
            processor.video_processor = video_processor("Qwen3VL", cap_pixels_per_frame=True)
        processor.chat_template = processor.tokenizer.chat_template = CHAT
        config.architectures = [ARCHITECTURES[name]]
        processor.save_pretrained(folder)
        config.save_pretrained(folder)
        return folder
    tokenizer = byte_tokenizer("<img>", "</img>", "<IMG_CONTEXT>", "<image_placeholder>")
    tokenizer.chat_template = CHAT
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(INTERNVL2 if name == "internvl2" else DEEPSEEK))
    return folder
