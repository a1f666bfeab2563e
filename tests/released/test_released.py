"""What users stored with the first release still opens, whole, and their runs still resume."""

import dataclasses
import importlib.metadata
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import pyvlpre
from pyvlpre.datasets.key import settings_key
from pyvlpre.families import PRESETS
from pyvlpre.families.internvl import InternVL
from pyvlpre.integrations.transformers import _restore
from tests.cli import invoke
from tests.released import write
from tests.support.helpers import assert_same, noise_image, run_python
from tests.support.processors import assert_same_output, image_processor, natively

each_checkpoint = pytest.mark.parametrize("name", write.CHECKPOINTS)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write.write_inputs()
    shutil.unpack_archive(Path(__file__).with_name("stored.zip"), "stored")
    return pickle.loads(Path("stored/objects.pickle").read_bytes())


def assert_same_batch(old, new):
    assert old.tokens_per_item == new.tokens_per_item
    assert_same_output(old.model_inputs, new.model_inputs)
    is_tiled = new.pixel_values.ndim > 2
    features = torch.arange(new.pixel_values.shape[:-3].numel() if is_tiled else new.num_tokens)
    assert_same_output(old.split(features), new.split(features))


@each_checkpoint
def test_a_folder_resumes_with_nothing_made_again(stored, name):
    before = {it: it.read_bytes() for it in Path("stored", name).glob("*.safetensors")}
    assert invoke(*write.arguments(name)).stdout.startswith("0 written, 2 unchanged, 0 failed")
    assert {it: it.read_bytes() for it in Path("stored", name).glob("*.safetensors")} == before

    shutil.rmtree(Path("stored", name))
    assert invoke(*write.arguments(name)).stdout.startswith("2 written")
    for path, data in before.items():
        assert_same_batch(pyvlpre.load_batch(data), pyvlpre.load_batch(path))


def test_the_presets_have_the_keys_that_the_release_gave_them():
    keys = {
        "internvl2": "f4575dd18c9eca76",
        "deepseek-vl-1.3b": "4782a01131214725",
        "deepseek-vl-7b": "f9ac2ade52d77689",
        "phi-4-multimodal": "40f53755e6c77d39",
        "qwen2-vl": "336bedde412eeff2",
        "qwen2.5-vl": "87d150a80920662c",
        "qwen3-vl": "1b6de5d8e3b00913",
        "smolvlm": "3f833c274aab6b7f",
        "idefics3": "bfea2e4c53ddf849",
    }
    assert {name: settings_key(PRESETS[name]) for name in keys} == keys


def test_a_key_outlives_a_new_setting_but_follows_its_value():
    fields = [("sharpen", bool, False)]
    later = dataclasses.make_dataclass(
        "InternVL", fields, bases=(InternVL,), frozen=True, repr=False
    )
    assert settings_key(later()) == settings_key(InternVL()) != settings_key(later(sharpen=True))


@each_checkpoint
def test_pickles(stored, name):
    old, new = stored[name], write.objects()[name]
    assert_same_batch(old["preprocessor"].images(write.pictures()), new["images"])
    assert_same_batch(old["preprocessor"].video("clip.y4m", num_frames=3), new["video"])
    assert_same_batch(old["images"], new["images"])
    assert_same_batch(old["video"], new["video"])
    assert (old["estimate"], old["estimate"].tokens_per_item) == (new["estimate"], [])
    rows = [it["ray"]({"path": ["photo.ppm"]})["batch"][0] for it in (old, new)]
    assert_same(*(pyvlpre.load_batch(it).pixel_values for it in rows))


def test_other_pickles(stored):
    new = write.objects()
    assert all(stored[it] == new[it] for it in ("limits", "info", "functions"))
    assert list(map(str, stored["errors"])) == list(map(str, new["errors"]))


@pytest.mark.slow
def test_a_pickle_can_be_what_first_imports_the_package():
    code = r"import pickle; print(pickle.loads(b'cpyvlpre.limits\nLimits\n.')().tiles)"
    assert run_python("-c", code) == "32768\n"


def test_the_names_that_pickles_and_installed_commands_hold():
    stock, image = image_processor("Qwen2VL"), noise_image(60, 60)
    assert (_restore.__module__, _restore.__name__) == (
        "pyvlpre.integrations.transformers",
        "_restore",
    )
    assert_same_output(natively(_restore(type(stock), None, vars(stock)), image), stock(image))
    command = importlib.metadata.EntryPoint("pyvlpre", "pyvlpre.cli:main", "console_scripts").load()
    assert command.list_commands(None) == ["bench", "doctor", "plan", "preview", "run", "serve"]
