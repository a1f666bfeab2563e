"""What Phi-4-multimodal's remote code computes, under its class names, with Pillow and torch."""

import math

import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor
from transformers import BaseImageProcessor, BatchFeature

from tests.reference.internvl import grid


def cut(whole, side):
    return torch.stack([tile for row in whole.split(side, -2) for tile in row.split(side, -1)])


def views(image, most):
    width, height = image.size
    columns, rows = math.ceil(width / 448), math.ceil(height / 448)
    if columns * rows > most:
        columns, rows = grid(width, height, 448, 1, most)
    canvas = Image.new("RGB", (448 * columns, 448 * rows), "white")
    x, y = canvas.width / width, canvas.height / height
    size = (canvas.width, int(height * x)) if x < y else (int(width * y), canvas.height)
    if min(size) < 10:
        raise ValueError("too thin")
    canvas.paste(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))
    whole = normalize(to_tensor(canvas), [0.5] * 3, [0.5] * 3)
    overview = torch.nn.functional.interpolate(whole[None], (448, 448), mode="bicubic")
    across, down = (math.ceil(it / 14) for it in size)
    mask = torch.zeros(32 * rows, 32 * columns)
    mask[:down, :across] = 1
    tokens = 273 + math.ceil(down / 2) * (math.ceil(across / 2) + 1)
    masks = torch.cat([torch.ones(1, 32, 32), cut(mask, 32)])
    return torch.cat([overview, cut(whole, 448)]), masks, list(whole.shape[1:]), tokens


class Phi4MMImageProcessor(BaseImageProcessor):
    def __init__(self, dynamic_hd, **settings):
        super().__init__(**settings)
        self.dynamic_hd = dynamic_hd

    def preprocess(self, images, return_tensors=None):
        tiles, masks, sizes, tokens = zip(
            *(views(it, self.dynamic_hd) for it in images), strict=True
        )
        pad = torch.nn.utils.rnn.pad_sequence
        data = {
            "input_image_embeds": pad(tiles, batch_first=True),
            "image_sizes": torch.tensor(sizes),
            "image_attention_mask": pad(masks, batch_first=True, padding_value=1),
            "num_img_tokens": list(tokens),
        }
        return BatchFeature(data, tensor_type=return_tensors)


class Phi4MMProcessor:
    """Only its wiring: it hands images and audio to its parts and merges what they return."""

    def __init__(self, image_processor, audio_processor):
        self.image_processor, self.audio_processor = image_processor, audio_processor

    def __call__(self, text, images, audios):
        return {
            "text": text,
            **self.image_processor(images, return_tensors="pt"),
            **self.audio_processor(audios),
        }
