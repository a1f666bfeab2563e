"""transformers' processors with small settings, and a comparison of whatever they return."""

import warnings

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import pyvlpre
from tests.reference.hf import processor_class
from tests.support.helpers import assert_same

HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
SMOL = {"size": {"longest_edge": 256}, "max_image_size": {"longest_edge": 64}}
IMAGE_SETTINGS = {
    "GotOcr2": {"size": {"height": 56, "width": 56}, "crop_to_patches": True},
    "DeepseekVL": {"size": {"height": 64, "width": 64}, **HALF},
    "DeepseekVLHybrid": {
        "size": {"height": 64, "width": 64},
        "high_res_size": {"height": 128, "width": 128},
        "high_res_image_mean": [0.48, 0.45, 0.4],
        "resample": 2,
        **HALF,
    },
    "Phi4Multimodal": {"size": {"height": 112, "width": 112}, "dynamic_hd": 8},
    "Qwen2VL": {"min_pixels": 3136, "max_pixels": 60000},
    "SmolVLM": SMOL,
    "Idefics3": SMOL,
}
VIDEO_SETTINGS = {
    "InternVL": {"size": {"height": 56, "width": 56}},
    "Qwen2VL": {"size": {"shortest_edge": 3136, "longest_edge": 9000}},
    "Qwen3VL": {"size": {"shortest_edge": 4096, "longest_edge": 40000}},
    "SmolVLM": {**SMOL, "num_frames": 5, "fps": 2},
}
IMAGE_CLASSES = [
    (name, kind)
    for name in IMAGE_SETTINGS
    for kind in ("torchvision", "pil")
    if (name, kind) != ("Phi4Multimodal", "pil")
]


def image_processor(name, kind="torchvision", **changes):
    return processor_class(f"{name}ImageProcessor", kind)(**{**IMAGE_SETTINGS[name], **changes})


def video_processor(name, **changes):
    return getattr(transformers, f"{name}VideoProcessor")(**{**VIDEO_SETTINGS[name], **changes})


def byte_tokenizer(*special, **named):
    """One token for each byte, and the given special ones."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({it: n for n, it in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<pad>", "<eos>", *special, *named.values()])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>", extra_special_tokens=named
    )


def assert_same_output(actual, expected, path="output"):
    """Equal in type and value, all the way down. Phi's global views may differ by 1e-6."""
    if path.endswith(".fps") and expected is not None:
        actual, expected = float(actual), float(expected)
    kind = torch.Tensor if isinstance(actual, torch.Tensor) else type(actual)  # or the emulator's
    assert kind is type(expected), (path, type(actual), type(expected))
    if hasattr(expected, "keys"):
        assert list(actual.keys()) == list(expected.keys()), path
        for key in expected:
            assert_same_output(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), path
        for number, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same_output(*pair, f"{path}[{number}]")
    elif path.endswith(("image_pixel_values", "input_image_embeds")):
        assert_same(actual[:, 1:], expected[:, 1:], path)
        views = (torch.as_tensor(it[:, 0]).cpu() for it in (actual, expected))
        torch.testing.assert_close(*views, atol=1e-6, rtol=0)
    elif isinstance(expected, torch.Tensor | np.ndarray):
        assert_same(actual, expected, path)
    else:
        assert actual == expected, path


def natively(call, *arguments, **options):
    """Fails if the call is left to the original."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", pyvlpre.FallbackWarning)
        return call(*arguments, **options)


def forbid_the_stock_decoder(monkeypatch):
    monkeypatch.setattr("transformers.video_processing_utils.load_video", None)
    monkeypatch.setattr("pyvlpre.media.video.stock.StockReader.frames", None)


def check(stock, *arguments, device=None, **options):
    try:
        expected = stock(*arguments, **options)
    except ValueError:
        expected = None  # such as a strip that is too thin
    ours = pyvlpre.accelerate(stock, device)
    if expected is not None:
        assert_same_output(natively(ours, *arguments, **options), expected)
        return True
    with np.testing.assert_raises(ValueError):
        ours(*arguments, **options)
    return False
