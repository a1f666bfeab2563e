"""lmdeploy's pipeline under `pyvlpre exec`, which compares each request with lmdeploy's own."""

import subprocess
import sys

import pytest

from tests.support.clips import write_clip
from tests.support.helpers import ROOT, noise_image
from tests.switch.test_exec import row

PROGRAM = """
import pathlib, sys
from tests.integrations.lmdeploy import checkpoints, hosts
from tests.support.servers import data_url, part, text, user

folder = pathlib.Path(sys.argv[1])
for name, files in {"internvl2": ["a.jpg"], "qwen3": ["a.jpg", "a.mp4"]}.items():
    (folder / name).mkdir()
    with hosts.pipeline(checkpoints.write(folder / name, name), ours=False) as pipe:
        for file in files:
            kind = "video" if "mp4" in file else "image"
            url = data_url((folder / file).read_bytes(), f"{kind}/{file[2:]}")
            pipe([user(part(kind, url), text("What?"))])
"""


@pytest.mark.slow
def test_its_requests_are_native_and_equal(tmp_path):
    noise_image(700, 300).save(tmp_path / "a.jpg")
    write_clip(tmp_path / "a.mp4", size=(320, 160))
    switch = [sys.executable, "-m", "pyvlpre", "exec", "--report", "--verify", "--"]
    command = [*switch, sys.executable, "-c", PROGRAM, tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-6000:]
    assert row(result.stderr, "lmdeploy's requests") == (3, 0), result.stderr[-2000:]
