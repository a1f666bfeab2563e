"""What DeepSeek-VL's own processor computes, one conversation at a time, with Pillow."""

import numpy as np
import torch
from PIL import Image

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)


def pixels(image, side, normalise):
    mean = (0.5,) * 3 if normalise else CLIP_MEAN
    width, height = (max(int(it / max(image.size) * side), 14) for it in image.size)
    canvas = Image.new("RGB", (side, side), tuple(int(it * 255) for it in mean))
    canvas.paste(image.resize((width, height)), ((side - width) // 2, (side - height) // 2))
    scaled = (np.asarray(canvas).transpose(2, 0, 1).astype(np.float64) / 255).astype(np.float32)
    return torch.from_numpy((scaled - 0.5) / 0.5 if normalise else scaled)


def one(tokenizer, system, conversation, images, side, normalise, tokens=576):
    """The text, token ids and pixels of one conversation."""
    text = system + "\n\n"
    for number, message in enumerate(conversation):
        text += message["role"] + ":"
        if content := message["content"].strip():
            text += " " + content + ("<｜end▁of▁sentence｜>" if number % 2 else "\n\n")  # noqa: RUF001
    tag = tokenizer.convert_tokens_to_ids("<image_placeholder>")
    ids = [
        it
        for token in tokenizer.encode(text.strip())
        for it in [token] * (tokens if token == tag else 1)
    ]
    return text.strip(), ids, [pixels(image.convert("RGB"), side, normalise) for image in images]


def batched(tokenizer, ones, side, tokens=576):
    texts, ids, images = zip(*ones, strict=True)
    length, most = max(map(len, ids)), max(1, *map(len, images))
    input_ids = torch.tensor([[tokenizer.pad_token_id] * (length - len(it)) + it for it in ids])
    blank = torch.zeros(3, side, side)
    return {
        "sft_format": list(texts),
        "input_ids": input_ids,
        "pixel_values": torch.stack(
            [torch.stack(it + [blank] * (most - len(it))) for it in images]
        ),
        "attention_mask": torch.tensor([[0] * (length - len(it)) + [1] * len(it) for it in ids]),
        "images_seq_mask": input_ids == tokenizer.convert_tokens_to_ids("<image_placeholder>"),
        "images_emb_mask": torch.tensor(
            [[[n < len(it)] * tokens for n in range(most)] for it in images]
        ),
    }
