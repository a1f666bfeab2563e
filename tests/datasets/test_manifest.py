"""A run loses nothing that was in the folder before."""

import json
import os
from pathlib import Path

import pytest

from tests.cli import invoke
from tests.datasets.test_run import manifest, statuses


@pytest.mark.parametrize(
    "content",
    [
        '{"source": "photo.png", "caption": "a cat"}',
        '{"image": "photo.png"}\n',
        '{"source": "camera", "label": "cat",}',
        "photo.png\n",
        '["source"]\n',
        '{"source": "a.png", \n"status": "written"}\n',
    ],
)
def test_a_strangers_manifest_is_left_alone(media, content):
    Path("manifest.jsonl").write_text(content)
    result = invoke("run", ".", "-o", ".", status=1)
    assert "manifest.jsonl was not written by pyvlpre" in result.stderr
    assert Path("manifest.jsonl").read_text() == content
    assert not list(media.glob("*.safetensors"))


def test_later_runs_keep_the_lines_of_earlier_ones(media, monkeypatch):
    assert statuses("photo.png") == ["written"]
    (first,) = manifest("out")
    assert statuses("phto.png", status=1) == ["written", "failed"]

    def fail(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        result = invoke("run", "clip.mp4", "-o", "out", status=1)
    assert "cannot write out/clip.mp4-" in result.stderr
    assert manifest("out")[0] == first
    Path("photo.png").rename("moved.png")
    for _ in range(2):
        assert statuses("photo.png", status=1) == ["failed", "failed"]
        assert manifest("out")[1]["earlier"] == {"output": first["output"], "num_tokens": 1792}


@pytest.mark.parametrize(
    "ending", ["", '\n{"sou', '\n{"source": "/half/a/line', "\r\n\n", "\n\0\0"]
)
def test_a_manifest_that_ends_oddly(media, ending):
    earlier = {"source": "/a.png", "status": "written", "output": "a", "num_tokens": 1, "error": ""}
    Path("out").mkdir()
    Path("out/manifest.jsonl").write_text(json.dumps(earlier) + ending)
    assert statuses("photo.png") == ["written", "written"]
    assert manifest("out")[0] == earlier
