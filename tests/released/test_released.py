"""What users stored with a released version still opens, whole, and their runs still resume."""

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
from tests.cli import invoke
from tests.released import write
from tests.support.processors import assert_same_output

CASES = [(commit, name) for commit in ("e985e24", "fd18594") for name in write.CHECKPOINTS]


@pytest.fixture(params=[*CASES, ("fd18594", "clip")], ids="-".join)
def name(request, tmp_path, monkeypatch):
    """Of a checkpoint, whose results a release has stored."""
    commit, name = request.param
    monkeypatch.chdir(tmp_path)
    if name in write.TRACED:
        monkeypatch.setattr("transformers.__version__", write.TRANSFORMERS)
    write.write_inputs()
    shutil.unpack_archive(Path(__file__).with_name(f"{commit}.zip"), "stored")
    return name


def assert_same_batch(old, new):
    assert old.tokens_per_item == new.tokens_per_item
    assert (old.geometry, len(new.geometry)) == (None, len(new.num_tiles))
    assert_same_output(old.model_inputs, new.model_inputs)
    is_tiled = new.pixel_values.ndim > 2
    features = torch.arange(new.pixel_values.shape[:-3].numel() if is_tiled else new.num_tokens)
    assert_same_output(old.split(features), new.split(features))


def test_a_folder_resumes_with_nothing_made_again(name):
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


def test_a_pickled_batch(name):
    stored = pickle.loads(Path(f"stored/{name}.pickle").read_bytes())
    for old, new in zip(stored, write.batches(name), strict=True):
        assert_same_batch(old, new)
        for field in ("num_tiles", "num_tokens", "num_bytes", "frame_indices", "timestamps"):
            assert getattr(old, field) == getattr(new, field)
        assert list(old.errors) == list(new.errors)
    assert all(isinstance(it, pyvlpre.MediaError) for it in stored[-1].errors.values())


def test_the_name_that_installed_commands_hold():
    command = importlib.metadata.EntryPoint("pyvlpre", "pyvlpre.cli:main", "console_scripts").load()
    assert {*command.list_commands(None)} >= {"bench", "doctor", "plan", "preview", "run", "serve"}
