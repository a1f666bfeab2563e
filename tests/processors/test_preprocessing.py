"""Checkpoints for which there is no preset."""

import json
import pickle
import shutil
import sys
import tempfile

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre import (
    LimitError,
    MediaError,
    Preprocessor,
    accelerate,
    count_tokens,
    load_batch,
    read_frames,
)
from pyvlpre.media.video import seeking
from pyvlpre.pipeline.documents import plan_document
from pyvlpre.pipeline.recipe import Recipe
from pyvlpre.processors import fetching
from tests.cli import invoke
from tests.reference.hf import processor_class
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, noise_image, run_python
from tests.support.models import MODELS, chat, conversation, default_class, qwen
from tests.support.processors import assert_same_output, natively

IMAGES = [noise_image(256, 130), noise_image(75, 128)]
PARTS = [{"type": "image", "image": it} for it in IMAGES]

REMOTE = """
import pathlib, transformers
pathlib.Path({marker!r}).touch()

class Mirror(transformers.{base}):
    def resize(self, *args, **options):
        return super().resize(*args, **options).flip(-1)
"""


def saved(folder, name):
    """Its processor. The Qwen models are saved under types that have no preset."""
    is_qwen = name.startswith("qwen")
    stock, config = qwen("Qwen3VL", "Qwen3VL", 16) if is_qwen else MODELS[name]()
    stock.save_pretrained(folder)
    (folder / "config.json").write_text(
        json.dumps({"model_type": name}) if is_qwen else config.to_json_string()
    )
    return stock


@pytest.mark.parametrize("name", ["qwen3_5", "llava-onevision", "gemma3", "pixtral"])
def test_images(name, tmp_path, device):
    stock = saved(tmp_path, name)
    pre = pickle.loads(pickle.dumps(Preprocessor.from_pretrained(tmp_path, device)))
    batch, expected = natively(pre.images, IMAGES), chat(stock, PARTS)
    assert {it for it in expected if it not in batch.model_inputs and "ids" not in it} == {
        "attention_mask"
    }
    assert_same_output(batch.model_inputs, {it: expected[it] for it in batch.model_inputs})
    assert batch.pixel_values is batch.model_inputs["pixel_values"]

    def tokens(parts):
        token = getattr(stock.tokenizer, "image_token_id", None) or stock.image_token_id
        return int((chat(stock, parts)["input_ids"] == token).sum())

    assert batch.num_tokens == tokens(PARTS) > 0
    if name != "llava-onevision":  # which tiles an image only if it is alone
        assert batch.tokens_per_item == [tokens([it]) for it in PARTS]
    assert batch.num_bytes == sum(it.nbytes for it in batch.model_inputs.values())
    estimate = pre.estimate_images(IMAGES)
    assert vars(estimate) == {key: getattr(batch, key) for key in vars(estimate)}


def test_a_folder_with_only_the_processors_settings(tmp_path):
    (stock := default_class("Qwen2VL")()).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "qwen2_5_omni"}')
    batch, expected = Preprocessor.from_pretrained(tmp_path).images(IMAGES), stock(IMAGES)
    assert_same(batch.pixel_values, expected.pixel_values)
    assert batch.tokens_per_item == (expected.image_grid_thw.prod(1) // 4).tolist()


def test_tokens_that_cannot_be_counted_are_not_passed_over(tmp_path):
    default_class("CLIP")().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llava", "image_token_index": 9}')
    with pytest.warns(UserWarning, match="has no tokenizer, so its tokens count as 0"):
        Preprocessor.from_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["qwen3_5", "llava-onevision"])
def test_video(name, tmp_path):
    stock, clip = saved(tmp_path, name), write_clip(tmp_path / "clip.mp4", size=(160, 96))
    pre = Preprocessor.from_pretrained(tmp_path)
    options = {"num_frames": 6, "fps": None} if name == "llava-onevision" else {}
    batch = natively(pre.video, clip, **options)
    expected = chat(stock, [{"type": "video", "path": str(clip)}], **options)
    assert_same_output(batch.model_inputs, {it: expected[it] for it in batch.model_inputs})
    assert batch.num_tokens == (expected["input_ids"] == stock.video_token_id).sum()
    assert batch.decoder == "pyav"
    assert pre.estimate_video(clip, **options).tokens_per_item == batch.tokens_per_item

    part = pre.video(clip, indices=[30, 3])
    frames = [read_frames(clip, [30, 3]).numpy()]
    expected = stock.video_processor(frames, do_sample_frames=False, return_tensors="pt")
    assert_same(part.pixel_values, expected["pixel_values_videos"])


def test_without_a_video_processor_frames_are_images(tmp_path):
    saved(tmp_path, "gemma3")
    pre, clip = Preprocessor.from_pretrained(tmp_path), write_clip(tmp_path / "clip.mp4")
    batch = pre.video(clip, num_frames=3)
    assert_same(batch.pixel_values, pre.images(read_frames(clip, batch.frame_indices)).pixel_values)
    assert batch.tokens_per_item == [4, 4, 4]
    assert len(pre.video(clip, max_tokens=9).frame_indices) == 2


def test_limits_on_detail(tmp_path):
    saved(tmp_path, "qwen3_5")
    pre = Preprocessor.from_pretrained(tmp_path)
    assert pre.images(IMAGES[0]).num_tokens == 32
    assert pre.images(IMAGES[0], max_tokens=20).num_tokens == 18
    with pytest.raises(ValueError, match="has no setting for the most tiles"):
        pre.images(IMAGES, max_tiles=2)
    with pytest.raises(MediaError, match=r"image 1: the model cannot take 900x2 pixels: .*aspect"):
        pre.images([IMAGES[0], noise_image(900, 2)])

    (stock := default_class("Llama4")()).save_pretrained(tmp_path / "tiled")
    batch = Preprocessor.from_pretrained(tmp_path / "tiled").images(
        large := noise_image(1500, 900), max_tiles=2
    )
    expected = stock(large, max_patches=2, return_tensors="pt")
    assert_same(batch.pixel_values, expected.pixel_values.float())
    assert batch.num_tiles == [3]
    with pytest.raises(ValueError, match="max_tokens cannot apply"):
        Preprocessor.from_pretrained(tmp_path / "tiled").images(large, max_tokens=1)
    with pytest.raises(LimitError, match="a grid of up to 99999 tiles"):
        Preprocessor.from_pretrained(tmp_path / "tiled").images(large, max_tiles=99999)


def test_types_and_backends(tmp_path):
    stock = saved(tmp_path, "gemma3").image_processor

    def pixels(**settings):
        return Preprocessor.from_pretrained(tmp_path, **settings).images(IMAGES).pixel_values

    assert_same(pixels(dtype=torch.bfloat16), pixels().bfloat16())
    levels = stock(IMAGES, do_rescale=False, do_normalize=False, return_tensors="pt")
    assert_same(pixels(dtype=torch.uint8), levels.pixel_values)
    pillow = processor_class("Gemma3ImageProcessor", "pil")(size={"height": 56, "width": 56})
    with pytest.warns(UserWarning, match="numpy"):
        assert_same(pixels(like="pillow"), pillow(IMAGES, return_tensors="pt").pixel_values)
    out = torch.zeros(3, 3, 56, 56)
    batch = Preprocessor.from_pretrained(tmp_path).images(IMAGES, out=out)
    assert batch.model_inputs["pixel_values"].data_ptr() == out.data_ptr()
    assert_same(out[:2], pixels())


@pytest.mark.slow
def test_remote_code_runs_only_when_it_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (folder := tmp_path / "model").mkdir()
    marker = tmp_path / "ran"
    (folder / "mirror.py").write_text(
        REMOTE.format(marker=str(marker), base=default_class("CLIP").__name__)
    )
    settings = {"auto_map": {"AutoImageProcessor": "mirror.Mirror"}, "do_center_crop": False}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match="code of its own; pass trust_remote_code=True"):
        Preprocessor.from_pretrained(folder)
    assert not marker.exists()
    batch = natively(Preprocessor.from_pretrained(folder, trust_remote_code=True).images, IMAGES[0])
    expected = default_class("CLIP")(do_center_crop=False)(IMAGES[0], return_tensors="pt")
    assert_same(batch.pixel_values, expected.pixel_values.flip(-1))
    assert marker.exists()

    pickled = tmp_path / "pre.pickle"
    pickled.write_bytes(pickle.dumps(Preprocessor.from_pretrained(folder, trust_remote_code=True)))
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "m"))
    code = f"import pickle; print(pickle.load(open({str(pickled)!r}, 'rb')))"
    assert "TracedProcessor" in run_python("-c", code)

    other = shutil.copytree(folder, tmp_path / "other")
    (other / "mirror.py").write_text((folder / "mirror.py").read_text().replace("(-1)", "(-2)"))
    batch = Preprocessor.from_pretrained(other, trust_remote_code=True).images(IMAGES[0])
    assert_same(batch.pixel_values, expected.pixel_values.flip(-2))


def test_without_transformers_the_error_names_it(tmp_path, monkeypatch):
    saved(tmp_path, "gemma3")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ValueError, match="no preset for 'gemma3'; install transformers"):
        Preprocessor.from_pretrained(tmp_path)


@pytest.mark.parametrize(("name", "file"), [("qwen3_5", "clip.mp4"), ("pixtral", "photo.png")])
def test_the_commands(name, file, media):
    saved(media / "model", name)
    pre, model = Preprocessor.from_pretrained("model"), ("--model", "model")
    batch = (pre.video if file == "clip.mp4" else pre.images)(file)
    (report,) = json.loads(invoke("plan", file, "--json", *model).stdout)
    assert (report["num_tokens"], report["bytes"]) == (batch.num_tokens, batch.num_bytes)
    assert f"{batch.num_tokens} tokens" in invoke("plan", file, *model).stdout
    assert "equal, bit for bit" in invoke("bench", file, "--rounds", "1", *model).stdout

    Image.new("RGB", (300, 200), (9, 200, 30)).save("green.png")
    invoke("preview", "green.png", "-o", "sheet.png", *model)
    assert (np.asarray(Image.open("sheet.png")) == (9, 200, 30)).all(-1).sum() > 4000

    invoke("run", file, "-o", "out", *model)
    (stored,) = (media / "out").rglob("*.safetensors")
    assert_same_output(load_batch(stored).model_inputs, batch.model_inputs)
    written = stored.stat().st_mtime_ns
    invoke("run", file, "-o", "out", *model)
    assert stored.stat().st_mtime_ns == written


def test_a_draft_decodes_a_fraction(tmp_path):
    saved(tmp_path, "gemma3")
    pre, photo = Preprocessor.from_pretrained(tmp_path), tmp_path / "photo.jpg"
    noise_image(40, 30).resize((960, 720)).save(photo)
    with Image.open(photo) as image:
        image.draft(None, (120, 90))
        expected = pre.images(image).pixel_values
    assert not expected.equal(pre.images(photo).pixel_values)
    for _ in range(2):  # traced, and remembered
        assert_same(natively(pre.images, photo, draft=True).pixel_values, expected)


@pytest.mark.needs("pypdfium2")
@pytest.mark.parametrize("budget", [None, 20])
def test_a_page_is_rendered_at_the_size_that_the_processor_uses(tmp_path, budget):
    saved(tmp_path, "qwen3_5")
    noise_image(300, 400).save(path := tmp_path / "page.pdf")
    pre = Preprocessor.from_pretrained(tmp_path)
    planned = plan_document(path, Recipe(pre._model, max_tokens=budget))
    batch, at_144 = (natively(pre.document, path, dpi=it, max_tokens=budget) for it in (None, 144))
    (_, rows, columns), *_ = batch["image_grid_thw"].tolist()
    assert planned.media[0].size == (16 * columns, 16 * rows) != (600, 800)
    assert batch.num_tokens == at_144.num_tokens
    assert_same(batch.pixel_values, pre.images(planned.media, max_tokens=budget).pixel_values)


def test_padded_tiles_are_left_out_of_a_split(tmp_path):
    default_class("LlavaNext")().save_pretrained(tmp_path)
    images = [noise_image(300, 100), noise_image(600, 600)]
    batch = (pre := Preprocessor.from_pretrained(tmp_path)).images(images)
    assert batch.num_tiles[0] < batch.num_tiles[1]
    for tiles, image in zip(batch.split(batch.pixel_values.flatten(0, 1)), images, strict=True):
        assert_same(tiles, pre.images(image).pixel_values[0])


@pytest.mark.cuda
@pytest.mark.emulated
def test_a_batch_that_is_on_the_gpu(tmp_path, backend):
    saved(tmp_path, "gemma3")
    stack = torch.from_numpy(np.stack([noise_image(64, 48, it) for it in range(3)]))
    batch = Preprocessor.from_pretrained(tmp_path, "cuda").images(stack.to("cuda"))
    assert_same(
        batch.pixel_values, Preprocessor.from_pretrained(tmp_path).images(stack).pixel_values
    )


def test_a_video_whose_timestamps_prove_wrong(tmp_path, monkeypatch):
    def mispredict(*_):
        raise seeking.Misprediction

    stock, clip = saved(tmp_path, "qwen3_5"), write_clip(tmp_path / "clip.mp4", size=(160, 96))
    pre, parts = (
        Preprocessor.from_pretrained(tmp_path),
        [{"type": "video", "path": str(clip), "end": 1}],
    )
    expected = pre.video(clip), chat(accelerate(stock), parts)
    monkeypatch.setattr(seeking, "_decode_run", mispredict)
    batch = pre.video(clip)
    assert batch.decoder == "pyav-sequential"
    assert_same(batch.pixel_values, expected[0].pixel_values)
    assert_same_output(chat(accelerate(stock), parts), expected[1])


def test_probes_write_no_files(tmp_path, monkeypatch):
    (exif := Image.Exif())[0x0112] = 6
    noise_image(90, 40).save(path := tmp_path / "photo.jpg", exif=exif)
    stock, parts = MODELS["pixtral"]()[0], [{"type": "image", "path": str(path)}]
    fetching._agrees.cache_clear()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    inputs = natively(chat, accelerate(stock), parts)
    assert count_tokens(stock, conversation(parts)) == inputs["input_ids"].shape[1]
