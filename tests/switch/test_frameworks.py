"""The real LLaMA-Factory and ms-swift, with the switch off and on."""

import json
import math
import re

import pytest

from tests.support.clips import write_clip
from tests.support.helpers import noise_image
from tests.switch import frameworks
from tests.switch.test_exec import row


@pytest.mark.slow
def test_they_prepare_the_same_tensors_and_train_alike(tmp_path):
    noise_image(200, 150).resize((1200, 900)).save(tmp_path / "photo.jpg")
    write_clip(tmp_path / "clip.mp4", size=(480, 270), ticks=range(75), matrix="ITU709")
    program = ["-m", "tests.switch.programs", tmp_path]
    switch = ["-m", "pyvlpre", "exec", "--report", "--verify", "--", frameworks.python()]
    settings = {
        "MAX_PIXELS": 200_000,
        "FPS": 3,
        "HF_HOME": tmp_path,
    }  # ms-swift takes the first two
    off, on = (frameworks.run(*it, *program, **settings) for it in ([], switch))
    expected, actual = (json.loads(re.search(r"^results: (.*)", it, re.M)[1]) for it in (off, on))
    assert actual == expected
    for steps in actual.values():
        assert {"pixel_values", "pixel_values_videos"} <= {key for it in steps for key in it}
    losses = [it["loss"] for it in actual["llamafactory"]]
    assert len(set(losses)) == 4
    assert all(map(math.isfinite, losses))
    for kind in ("LLaMA-Factory's videos", "qwen_vl_utils's videos", "Pillow's JPEG decoder"):
        native, others = row(on, kind)
        assert (native > 0, others) == (True, 0), on[-2000:]
    assert row(on, "transformers' processors")[0] >= 6
