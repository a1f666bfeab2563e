import json

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.errors import EntryNotFoundError

from pyvlpre import Preprocessor
from tests.reference import internvl as recipe
from tests.support.clips import decode_all, write_clip
from tests.support.helpers import assert_same, noise_image

ORIGINAL = {
    "model_type": "internvl_chat",
    "force_image_size": 448,
    "downsample_ratio": 0.5,
    "dynamic_image_size": True,
    "use_thumbnail": True,
    "min_dynamic_patch": 1,
    "max_dynamic_patch": 12,
    "vision_config": {"image_size": 448, "patch_size": 14},
}
IMAGE = noise_image(700, 300)


def checkpoint(folder, **changes):
    (folder / "config.json").write_text(json.dumps({**ORIGINAL, **changes}))
    return folder


@pytest.mark.parametrize(
    ("changes", "options", "tokens"),
    [
        ({}, {}, 256),
        ({"force_image_size": 224, "max_dynamic_patch": 4}, {"side": 224, "most": 4}, 64),
        ({"force_image_size": None, "use_thumbnail": False}, {"thumbnail": False}, 256),
        ({"min_dynamic_patch": 11}, {"least": 11}, 256),
        ({"dynamic_image_size": False}, {"most": 1}, 256),
    ],
)
def test_original_format(tmp_path, changes, options, tokens):
    batch = Preprocessor.from_pretrained(checkpoint(tmp_path, **changes)).images(IMAGE)
    assert_same(batch.pixel_values, recipe.tiles(IMAGE, **options))
    assert batch.num_tokens == tokens * len(batch.pixel_values)


def test_transformers_format(tmp_path):
    settings = {"size": {"height": 112, "width": 112}, "image_mean": recipe.MEAN, "max_patches": 5}
    (images := transformers.GotOcr2ImageProcessor(**settings)).save_pretrained(tmp_path)
    (videos := transformers.InternVLVideoProcessor(size=56)).save_pretrained(tmp_path)
    transformers.InternVLConfig().save_pretrained(tmp_path)
    ours = Preprocessor.from_pretrained(tmp_path)

    batch = ours.images(IMAGE)
    assert batch.model_inputs.keys() == {"pixel_values"}
    expected = images(IMAGE, crop_to_patches=True, return_tensors="pt")
    assert_same(batch.pixel_values, expected["pixel_values"])

    frames = decode_all(clip := write_clip(tmp_path / "clip.mp4"))
    metadata = [{"total_num_frames": 40, "fps": 25}]
    sampling = {"do_sample_frames": True, "num_frames": 7, "video_metadata": metadata}
    expected = videos([frames], return_tensors="pt", **sampling)
    assert_same(ours.video(clip, num_frames=7).pixel_values, expected["pixel_values_videos"][0])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_configs_saved_on_windows(tmp_path, encoding):
    text = json.dumps(
        {**ORIGINAL, "max_dynamic_patch": 2, "note": "é"}, indent=2, ensure_ascii=False
    )
    (tmp_path / "config.json").write_text(text, encoding, newline="\r\n")
    assert Preprocessor.from_pretrained(tmp_path).images(IMAGE).num_tiles == [3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_dynamic_patch": "12"}, "config.json: max_dynamic_patch must be a positive integer"),
        ({"use_thumbnail": "yes"}, "use_thumbnail must be true or false, not 'yes'"),
        ({"force_image_size": None, "vision_config": {}}, "vision_config.image_size is missing"),
        ({"vision_config": []}, "vision_config must be an object"),
        ({"pad2square": True}, "pad2square is true, which no preset has"),
        ({"model_type": "llama"}, "model_type is 'llama'"),
    ],
)
def test_bad_fields_are_named(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        Preprocessor.from_pretrained(checkpoint(tmp_path, **changes))


def test_bad_folders(tmp_path):
    with pytest.raises(ValueError, match=r"there is no config\.json"):
        Preprocessor.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no such folder"):
        Preprocessor.from_pretrained(tmp_path / "missing")
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config\.json: cannot be read as JSON"):
        Preprocessor.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="this is a file"):
        Preprocessor.from_pretrained(tmp_path / "config.json")


def test_a_hub_id_fetches_only_json(tmp_path, monkeypatch):
    def download(repository, file, revision):
        asked.append((repository, file, revision))
        if not (tmp_path / file).exists():
            raise EntryNotFoundError(file)
        return tmp_path / file

    asked = []
    checkpoint(tmp_path, max_dynamic_patch=2)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    ours = Preprocessor.from_pretrained("owner/model", dtype=torch.float16, revision="v1")
    assert ours.images(IMAGE).num_tiles == [3]
    assert asked == [("owner/model", "config.json", "v1")]
