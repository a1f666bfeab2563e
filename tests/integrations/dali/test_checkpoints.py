"""DALI's loader and operator, with checkpoints for which there is no preset."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre import Preprocessor
from pyvlpre.integrations import dali
from tests.processors.test_preprocessing import saved
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, encoded, noise_image
from tests.support.models import default_class
from tests.support.processors import assert_same_output, natively

pytestmark = pytest.mark.needs("nvidia.dali", "av")

IMAGES = [noise_image(256, 130), noise_image(75, 128), noise_image(300, 300)]
FILES = [encoded(it, kind) for it, kind in zip(IMAGES, ("JPEG", "PNG", "JPEG"), strict=True)]


@pytest.mark.parametrize("name", ["qwen3_5", "llava-onevision", "gemma3", "pixtral"])
def test_a_batch_is_the_processors_with_a_prompt_for_each_file(name, tmp_path):
    stock, pre = saved(tmp_path, name), Preprocessor.from_pretrained(tmp_path)
    (batch,) = natively(list, dali.Loader(FILES, pre, 3))
    conversations = [
        [{"role": "user", "content": [{"type": "image", "image": decoded(it)}]}] for it in FILES
    ]
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "padding": True}
    expected = stock.apply_chat_template(conversations, **options)
    assert_same_output(batch.model_inputs, {it: expected[it] for it in batch})
    assert batch.tokens_per_item == [pre.images(it).num_tokens for it in FILES]
    assert batch.num_bytes == sum(batch[it].nbytes for it in batch)
    assert batch.decoder == "dali+pillow"


def decoded(data):
    return Image.open(io.BytesIO(data))


def test_videos_budgets_and_bad_files(tmp_path):
    saved(tmp_path, "qwen3_5")
    pre, clip = Preprocessor.from_pretrained(tmp_path), write_clip(tmp_path / "clip.mp4")
    sources = [FILES[0], clip, FILES[1][:-200], FILES[2], b"junk"]
    batch, empty = dali.Loader(sources, pre, 4, num_frames=4, max_tokens=30, on_error="report")
    images = [pre.images(it, max_tokens=30) for it in FILES[::2]]
    video = pre.video(clip, num_frames=4, max_tokens=30)
    for name in images[0]:
        assert_same(batch[name], torch.cat([it[name] for it in images]))
    assert_same_output({it: batch[it] for it in video}, video.model_inputs)
    assert batch.tokens_per_item == [
        *images[0].tokens_per_item,
        *video.tokens_per_item,
        *images[1].tokens_per_item,
    ]
    assert (batch.frames_per_source, list(batch.errors)) == ([1, 4, 1], [2])
    assert {it: len(empty[it]) for it in empty} == dict.fromkeys(images[0], 0)


def test_the_operator(tmp_path):
    from nvidia.dali import fn, pipeline_def

    saved(tmp_path, "qwen3_5")
    pre, names = Preprocessor.from_pretrained(tmp_path), ["pixel_values", "image_grid_thw"]

    @pipeline_def(batch_size=3, num_threads=1, device_id=None)
    def pipeline():
        images = fn.external_source(lambda: [np.array(it) for it in IMAGES])
        return dali.preprocess(images, pre), *dali.preprocess(images, pre, outputs=names)

    outputs = pipeline().run()
    for n, image in enumerate(IMAGES):
        for name, output in zip([names[0], *names], outputs, strict=True):
            assert_same(torch.from_numpy(np.array(output[n])), pre.images(image)[name])


def test_a_batch_without_a_good_file_may_hold_a_single_number(tmp_path):
    default_class("Aria")().save_pretrained(tmp_path)
    (batch,) = dali.Loader([b"junk"], Preprocessor.from_pretrained(tmp_path), 4, on_error="report")
    assert (len(batch.pixel_values), list(batch.errors)) == (0, [0])
