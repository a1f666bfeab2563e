"""Programs for LLaMA-Factory and ms-swift, which know nothing of pyvlpre. See frameworks.py."""

import hashlib
import json
import sys
from pathlib import Path

import torch
import transformers

from tests.support import models

PHOTO, CLIP = "photo.jpg", "clip.mp4"


def write_model(folder):
    processor, config = models.MODELS["qwen2"]()
    processor.tokenizer.add_special_tokens(
        {"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]}, False
    )
    config.architectures = ["Qwen2VLForConditionalGeneration"]
    torch.manual_seed(0)
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(folder / "model")
    processor.save_pretrained(folder / "model")


def samples(folder):
    def messages(mark):
        return [
            {"role": "user", "content": f"{mark}What?"},
            {"role": "assistant", "content": "It."},
        ]

    return [
        {"messages": messages("<image>"), "images": [str(folder / PHOTO)], "videos": []},
        {"messages": messages("<video>"), "images": [], "videos": [str(folder / CLIP)]},
    ]


def digests(inputs):
    tensors = {key: it for key, it in inputs.items() if isinstance(it, torch.Tensor)}
    return {key: hashlib.sha256(it.numpy().tobytes()).hexdigest() for key, it in tensors.items()}


def llamafactory(folder):
    from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer
    from llamafactory.train.tuner import run_exp

    tags = {"role_tag": "role", "content_tag": "content", "user_tag": "user"}
    about = {"file_name": "rows.json", "formatting": "sharegpt"}
    about["columns"] = {it: it for it in ("messages", "images", "videos")}
    about["tags"] = tags | {"assistant_tag": "assistant"}
    (folder / "dataset_info.json").write_text(json.dumps({"rows": about}))
    (folder / "rows.json").write_text(json.dumps(samples(folder)))
    steps, stock_step = [], CustomSeq2SeqTrainer.training_step

    def step(trainer, model, inputs, *others):
        steps.append(digests(inputs))
        steps[-1]["loss"] = float(loss := stock_step(trainer, model, inputs, *others))
        return loss

    CustomSeq2SeqTrainer.training_step = step
    model = {"model_name_or_path": str(folder / "model"), "template": "qwen2_vl"}
    data = {"dataset": "rows", "dataset_dir": str(folder), "overwrite_cache": True}
    training = {"stage": "sft", "do_train": True, "finetuning_type": "full", "max_steps": 4}
    training |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 1}
    training |= {"learning_rate": 0.01, "freeze_vision_tower": False, "use_cpu": True}
    output = {"output_dir": str(folder / "out"), "overwrite_output_dir": True}
    output |= {"report_to": "none", "save_strategy": "no", "cache_dir": str(folder / "cache")}
    run_exp(model | data | training | output)
    return steps


def swift(folder):
    from swift.model import get_processor
    from swift.template import get_template

    processor = get_processor(str(folder / "model"), model_type="qwen2_vl")
    template = get_template(processor, template_type="qwen2_vl")
    template.set_mode("train")
    return [digests(template.encode(it)) for it in samples(folder)]


if __name__ == "__main__":
    if not ((folder := Path(sys.argv[1])) / "model").exists():
        write_model(folder)
    print("results:", json.dumps({"swift": swift(folder), "llamafactory": llamafactory(folder)}))
