"""The drop-ins for DeepSeek-VL's and Phi-4's own code."""

import json
import pickle

import pytest
import torch

from pyvlpre import Preprocessor, accelerate
from pyvlpre.integrations.deepseek_vl import VLChatProcessor
from tests.reference import deepseek_vl, phi4
from tests.support.helpers import (
    assert_same,
    earlier_transformers,
    noise_image,
    random_sizes,
    run_python,
    side_install,
)
from tests.support.processors import assert_same_output, byte_tokenizer, natively

TAG = "<image_placeholder>"
IMAGES = [
    [noise_image(*size) for size in random_sizes(count, count, 900, 5)] for count in (2, 0, 1)
]
CONVERSATIONS = [
    [{"role": "User", "content": f" {TAG} and {TAG}? "}, {"role": "Assistant", "content": ""}],
    [
        {"role": it, "content": text}
        for it, text in (("User", "Hi"), ("Assistant", "Hello"), ("User", "Bye"))
    ],
    [
        {"role": "User", "content": f"Describe {TAG} at length."},
        {"role": "Assistant", "content": ""},
    ],
]


def expected(processor, numbers, side=384):
    tokenizer = processor.tokenizer
    ones = [
        deepseek_vl.one(
            tokenizer, processor.system_prompt, CONVERSATIONS[n], IMAGES[n], side, side == 384
        )
        for n in numbers
    ]
    return deepseek_vl.batched(tokenizer, ones, side)


@pytest.mark.parametrize(("model", "side"), [("deepseek-vl-1.3b", 384), ("deepseek-vl-7b", 1024)])
def test_many_conversations_in_one_call(device, model, side):
    processor = VLChatProcessor(model, byte_tokenizer(), device=device)
    result = processor(conversations=CONVERSATIONS, images=IMAGES)
    assert_same_output({**result}, expected(processor, range(3), side))
    assert_same(Preprocessor(model, device).images(IMAGES[0]).pixel_values, result.pixel_values[0])


def test_one_at_a_time_and_batchify():
    processor = pickle.loads(pickle.dumps(VLChatProcessor("deepseek-vl-1.3b", byte_tokenizer())))
    ones = []
    for n, (conversation, images) in enumerate(zip(CONVERSATIONS, IMAGES, strict=True)):
        assert_same_output(
            {**processor(conversations=conversation, images=images)}, expected(processor, [n])
        )
        ones.append(processor(conversations=conversation, images=images, force_batchify=False))
    assert (len(ones[0]), ones[0].num_image_tokens.tolist()) == (len(ones[0].input_ids), [576, 576])
    batch = processor.batchify(ones)
    assert_same_output({**batch}, expected(processor, range(3)))
    assert batch.to("cpu") is batch
    assert batch.pixel_values.dtype == torch.bfloat16
    assert processor(prompt=ones[2].sft_format, images=IMAGES[2]).input_ids.tolist() == [
        ones[2].input_ids.tolist()
    ]


def test_from_pretrained_and_images_named_in_messages(tmp_path):
    byte_tokenizer(TAG).save_pretrained(tmp_path)
    settings = {
        "image_processor_type": "VLMImageProcessor",
        "image_size": 1024,
        "do_normalize": False,
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    IMAGES[2][0].save(path := tmp_path / "image.png")
    processor = VLChatProcessor.from_pretrained(tmp_path)
    question, answer = CONVERSATIONS[2]
    result = processor(conversations=[{**question, "images": [str(path)]}, answer])
    assert_same_output({**result}, expected(processor, [2], 1024))
    assert_same(
        Preprocessor.from_pretrained(tmp_path).images(path).pixel_values, result.pixel_values[0]
    )


@pytest.mark.parametrize("settings", [{}, {"add_bos_token": False, "add_eos_token": True}])
@pytest.mark.slow
def test_the_checkpoints_tokenizer_is_read_as_transformers_4_reads_it(tmp_path, settings):
    """Like the real ones, it is byte-level but names Llama's class."""
    byte_tokenizer(TAG, "<bos>").save_pretrained(tmp_path)
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<bos>", "eos_token": "<eos>"}
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({**config, "unk_token": None, **settings})
    )
    images = {"image_processor_type": "VLMImageProcessor", "image_size": 384}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(images))
    text = "User: two  spaces\n\nAssistant:"
    load = f"transformers.AutoTokenizer.from_pretrained({str(tmp_path)!r})"
    code = f"import transformers; print({load}.encode({text!r}))"
    expected = json.loads(run_python("-c", code, path=earlier_transformers("4.57.6")))
    assert len(expected) == len(text) + 1
    code = f"""
from pyvlpre.integrations.deepseek_vl import VLChatProcessor
print(VLChatProcessor.from_pretrained({str(tmp_path)!r})(prompt={text!r}).input_ids[0].tolist())
"""
    older_hub = "huggingface_hub==1.33.0", "httpx==0.29.0", "httpcore==1.0.9"
    for path in (None, side_install("transformers==5.17.0", *older_hub)):
        assert json.loads(run_python("-c", code, path=path)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either prompt or conversations"),
        ({"prompt": TAG, "images": []}, "the text has 1 of <image_placeholder>, but 0 images"),
        (
            {"conversations": CONVERSATIONS, "images": IMAGES[0]},
            "a list of images for each of the 3",
        ),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        VLChatProcessor("deepseek-vl-1.3b", byte_tokenizer())(**arguments)


def test_phi4s_remote_code(device):
    stock = phi4.Phi4MMProcessor(phi4.Phi4MMImageProcessor(dynamic_hd=6), lambda it: {"audio": it})
    images = [noise_image(*size) for size in [(1700, 300), (500, 880), (30, 20), (1500, 1400)]]
    images[2] = images[2].convert("P")
    arguments = {"text": "What?", "images": images, "audios": [1, 2]}
    wanted = stock(**arguments)
    assert_same_output(natively(accelerate(stock, device), **arguments), wanted)
    inputs = Preprocessor("phi-4-multimodal", device).images(images, max_tiles=6).model_inputs
    inputs["num_img_tokens"] = torch.tensor(inputs["num_img_tokens"])
    assert_same_output(inputs, {key: wanted[key] for key in inputs})
