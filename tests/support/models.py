"""Whole processors, each with the config of a tiny model that takes its outputs."""

import pytest
import transformers

from tests.reference.hf import processor_class
from tests.support.processors import byte_tokenizer, image_processor, natively, video_processor

TEXT = {
    "vocab_size": 400,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "pad_token_id": 256,
    "bos_token_id": 257,
    "eos_token_id": 257,
}
VISION = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def template(image, video=""):
    return (
        "{% for m in messages %}{% for part in m.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% elif part.type == 'video' %}}{video}"
        "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endfor %}"
    )


def unchecked(cls, **parts):
    """Version 4 insists on each model's own tokenizer class."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cls, "check_argument_for_proper_class", lambda *_: None)
        return cls(**parts)


def internvl():
    names = {"start_image_token": "<img>", "end_image_token": "</img>"}
    tokenizer = byte_tokenizer(**names, context_image_token="<IMG_CONTEXT>", video_token="<video>")
    processor = transformers.InternVLProcessor(
        image_processor("GotOcr2"),
        tokenizer,
        video_processor("InternVL"),
        image_seq_length=4,
        chat_template=template("<IMG_CONTEXT>", "<video>"),
    )
    vision = {**VISION, "image_size": 56, "patch_size": 14}
    config = transformers.InternVLConfig(
        vision_config=vision,
        text_config={**TEXT, "model_type": "qwen2"},
        image_token_id=tokenizer.context_image_token_id,
    )
    return processor, config


def deepseek():
    tokenizer = byte_tokenizer(image_token="<image_placeholder>")
    processor = transformers.DeepseekVLProcessor(
        image_processor("DeepseekVL"), tokenizer, template("<image_placeholder>"), 16
    )
    vision = {**VISION, "image_size": 64, "patch_size": 16}
    return processor, transformers.DeepseekVLConfig(
        text_config=TEXT, vision_config=vision, image_token_id=tokenizer.image_token_id
    )


def phi4():
    tokenizer = byte_tokenizer(image_token="<|image|>", audio_token="<|audio|>")
    processor = unchecked(
        transformers.Phi4MultimodalProcessor,
        image_processor=image_processor("Phi4Multimodal", size={"height": 448, "width": 448}),
        audio_processor=transformers.Phi4MultimodalFeatureExtractor(),
        tokenizer=tokenizer,
        chat_template=template("<|image|>"),
    )
    audio = {"hidden_size": 32, "intermediate_size": 32, "num_blocks": 1, "num_attention_heads": 2}
    audio |= dict.fromkeys(
        (
            "ext_pw_out_channel",
            "depthwise_separable_out_channel",
            "depthwise_seperable_out_channel",
            "nemo_conv_channels",
        ),
        32,
    )
    return processor, transformers.Phi4MultimodalConfig(
        **TEXT,
        vision_config={**VISION, "image_token_id": tokenizer.image_token_id},
        audio_config={**audio, "audio_token_id": tokenizer.audio_token_id},
    )


def qwen(name, video, patch):
    marks = ("<|vision_start|>", "<|vision_end|>")
    tokenizer = byte_tokenizer(*marks, image_token="<|image_pad|>", video_token="<|video_pad|>")
    processor = unchecked(
        getattr(transformers, f"{name}Processor"),
        image_processor=image_processor("Qwen2VL", patch_size=patch),
        tokenizer=tokenizer,
        video_processor=video_processor(video),
        chat_template=template("<|image_pad|>".join(marks), "<|video_pad|>".join(marks)),
    )
    vision = {
        "depth": 1,
        "hidden_size": 32,
        "embed_dim": 32,
        "out_hidden_size": 32,
        "intermediate_size": 32,
    }
    vision |= {
        "num_heads": 2,
        "patch_size": patch,
        "deepstack_visual_indexes": [],
        "fullatt_block_indexes": [0],
    }
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3]}
    return processor, getattr(transformers, f"{name}Config")(
        text_config={**TEXT, "head_dim": 16, "rope_scaling": rope},
        vision_config=vision,
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
        vision_start_token_id=tokenizer.convert_tokens_to_ids(marks[0]),
    )


def llava_onevision():
    tokenizer = byte_tokenizer(image_token="<image>", video_token="<video>")
    size, grids = {"height": 56, "width": 56}, [[56, 56], [56, 112], [112, 56], [112, 168]]
    processor = transformers.LlavaOnevisionProcessor(
        default_class("LlavaOnevision")(size=size, image_grid_pinpoints=grids),
        tokenizer,
        transformers.LlavaOnevisionVideoProcessor(size=size),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=template("<image>", "<video>"),
    )
    vision = {**VISION, "model_type": "siglip_vision_model", "image_size": 56, "patch_size": 14}
    return processor, transformers.LlavaOnevisionConfig(
        vision_config=vision,
        text_config={**TEXT, "model_type": "qwen2"},
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        image_grid_pinpoints=grids,
    )


def gemma3():
    tokenizer = byte_tokenizer(boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    images = default_class("Gemma3")(size={"height": 56, "width": 56})
    processor = transformers.Gemma3Processor(images, tokenizer, template("<boi>"), 4)
    return processor, transformers.Gemma3Config(
        text_config={**TEXT, "head_dim": 16},
        vision_config={**VISION, "image_size": 56, "patch_size": 14},
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )


def pixtral():
    tokenizer = byte_tokenizer("[IMG]", "[IMG_BREAK]", "[IMG_END]")
    images = default_class("Pixtral")(size={"longest_edge": 96})
    processor = transformers.PixtralProcessor(images, tokenizer, chat_template=template("[IMG]"))
    vision = {**VISION, "model_type": "pixtral", "image_size": 96, "head_dim": 16}
    return processor, transformers.LlavaConfig(
        vision_config=vision,
        text_config={**TEXT, "model_type": "mistral"},
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        vision_feature_select_strategy="full",
        vision_feature_layer=-1,
    )


def default_class(name):
    return processor_class(f"{name}ImageProcessor", "torchvision")


MODELS = {
    "llava-onevision": llava_onevision,
    "gemma3": gemma3,
    "pixtral": pixtral,
    "internvl": internvl,
    "deepseek": deepseek,
    "phi4": phi4,
    "qwen2": lambda: qwen("Qwen2VL", "Qwen2VL", 14),
    "qwen2.5": lambda: qwen("Qwen2_5_VL", "Qwen2VL", 14),
    "qwen3": lambda: qwen("Qwen3VL", "Qwen3VL", 16),
}


def conversation(parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is this?"}]}]


def chat(processor, parts, **options):
    return natively(
        processor.apply_chat_template,
        conversation(parts),
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        **options,
    )
