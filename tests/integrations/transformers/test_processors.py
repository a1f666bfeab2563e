"""Whole processors, and their outputs in transformers' real models with tiny random weights."""

import pickle

import numpy as np
import pytest
import torch
import transformers

from pyvlpre import Preprocessor, accelerate
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, noise, noise_image, run_python
from tests.support.processors import (
    assert_same_output,
    byte_tokenizer,
    image_processor,
    natively,
    video_processor,
)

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
IMAGES = [noise_image(256, 130), noise_image(75, 128)]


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


MODELS = {
    "internvl": internvl,
    "deepseek": deepseek,
    "phi4": phi4,
    "qwen2": lambda: qwen("Qwen2VL", "Qwen2VL", 14),
    "qwen2.5": lambda: qwen("Qwen2_5_VL", "Qwen2VL", 14),
    "qwen3": lambda: qwen("Qwen3VL", "Qwen3VL", 16),
}


def chat(processor, parts, **options):
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "What is this?"}]}]
    return natively(
        processor.apply_chat_template,
        messages,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        **options,
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_stock_logits(name):
    stock, config = MODELS[name]()
    torch.manual_seed(0)
    auto = (
        transformers.AutoModelForCausalLM
        if name == "phi4"
        else transformers.AutoModelForImageTextToText
    )
    model = auto.from_config(config).eval()

    def logits(processor, images):
        with torch.no_grad():
            return model(
                **chat(processor, [{"type": "image", "image": it} for it in images])
            ).logits

    ours = accelerate(stock)
    assert type(ours) is type(stock)
    assert type(ours.image_processor) is not type(stock.image_processor)
    expected = logits(stock, IMAGES)
    torch.testing.assert_close(logits(ours, IMAGES), expected, rtol=0, atol=1e-5 * (name == "phi4"))
    assert not torch.equal(logits(stock, [IMAGES[0], IMAGES[1].rotate(180)]), expected)


@pytest.mark.parametrize("name", ["internvl", "qwen2", "qwen2.5", "qwen3"])
def test_a_video_path_in_a_chat_takes_our_decoder(name, tmp_path, monkeypatch):
    stock, _ = MODELS[name]()
    parts = [{"type": "video", "path": str(write_clip(tmp_path / "clip.mp4"))}]
    expected = chat(stock, parts, fps=3)
    monkeypatch.setattr(type(stock.video_processor), "fetch_videos", None)
    assert_same_output(chat(pickle.loads(pickle.dumps(accelerate(stock))), parts, fps=3), expected)


@pytest.mark.parametrize("name", ["internvl", "qwen2.5", "qwen3"])
def test_a_video_in_a_chat_may_be_a_list_of_frame_files(name, tmp_path):
    stock, paths = MODELS[name]()[0], [str(tmp_path / f"{number}.png") for number in range(6)]
    for seed, path in enumerate(paths):
        noise_image(96, 64, seed).save(path)
    parts, options = [{"type": "video", "video": paths}], {"do_sample_frames": False}
    assert_same_output(chat(accelerate(stock), parts, **options), chat(stock, parts, **options))


@pytest.mark.parametrize("name", MODELS)
def test_from_pretrained_reads_what_they_save(name, tmp_path):
    stock, config = MODELS[name]()
    accelerate(stock).save_pretrained(tmp_path)
    config.save_pretrained(tmp_path)
    assert not any(b"pyvlpre" in it.read_bytes() for it in tmp_path.glob("*.json"))
    batch = Preprocessor.from_pretrained(tmp_path).images(IMAGES)
    expected = chat(stock, [{"type": "image", "image": it} for it in IMAGES])
    shared = [key for key in batch.model_inputs if key != "num_img_tokens"]
    assert_same_output(
        {key: batch.model_inputs[key] for key in shared}, {key: expected[key] for key in shared}
    )
    token = stock.tokenizer.convert_tokens_to_ids(stock.image_token)
    assert batch.num_tokens == (expected["input_ids"] == token).sum()


@pytest.mark.slow
def test_a_saved_processor_loads_without_pyvlpre(tmp_path):
    accelerate(internvl()[0]).save_pretrained(tmp_path)
    code = f"""
import sys, transformers
sys.modules["pyvlpre"] = None
print(type(transformers.AutoProcessor.from_pretrained({str(tmp_path)!r}).image_processor).__module__)
"""
    assert run_python("-c", code).startswith("transformers.models.got_ocr2")


def test_audio_passes_through():
    stock, _ = phi4()
    inputs = {
        "text": "<|image|><|audio|>",
        "images": [noise(300, 200)],
        "audio": [np.sin(np.arange(4000.0))],
    }
    result, expected = (
        natively(it, **inputs, return_tensors="pt") for it in (accelerate(stock), stock)
    )
    assert_same_output(result, expected)
    assert_same(result["audio_input_features"], expected["audio_input_features"])
