"""vLLM's real engine, with and without the switch."""

import json
import math
import re

import pytest
import transformers
from PIL import Image, ImageDraw

from tests.integrations.vllm import environment
from tests.support.clips import picture, write_clip
from tests.support.helpers import encoded, noise_image
from tests.support.servers import data_url, part, text, user
from tests.switch.test_exec import row

pytestmark = pytest.mark.slow

ANNOUNCEMENT = "decodes and preprocesses images and video"
OLDEST, NEWEST = environment.VERSIONS


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    for seed, name in enumerate("ab"):
        noise_image(300, 140, seed).save(folder / f"{name}.jpg")
        write_clip(folder / f"{name}.mp4", draw=lambda n, *size, k=seed: picture(n + 50 * k, *size))
    return sorted(folder.iterdir())


def check_the_switch(model, files, stock):
    switch = ["-m", "pyvlpre", "exec", "--report", "--verify", "--", environment.python()]
    engine = ["-m", "tests.integrations.vllm.engine", model, *files]
    printed = environment.run(*switch, *engine, ours=None)
    for file, result in json.loads(re.search(r"^results: (.*)", printed, re.M)[1]).items():
        del result["log"]
        assert result == stock[file]
    for kind in ("videos", "InternVL"):
        native, others = row(printed, f"vLLM's {kind}")
        assert (native >= 2, others) == (True, 0), printed[-2000:]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        *((it, NEWEST) for it in ("qwen2.5", "qwen3", "internvl", "llava-onevision")),
        ("internvl", OLDEST),
    ],
)
def test_a_tiny_model_gives_the_stock_log_probabilities(tmp_path, files, name, version):
    def results(ours):
        printed = environment.run(
            "-m", "tests.integrations.vllm.engine", tmp_path, *files, ours=ours, version=version
        )
        assert printed.count(ANNOUNCEMENT) == ours
        return json.loads(re.search(r"^results: (.*)", printed, re.M)[1])

    environment.run("-m", "tests.integrations.vllm.checkpoints", tmp_path, name, ours=False)
    stock, ours = results(False), results(True)
    for file in stock:
        assert not stock[file].pop("log")
        log = "\n".join(ours[file].pop("log"))
        assert ours[file] == stock[file]
        assert all(map(math.isfinite, ours[file]["logprobs"][0].values()))
        is_video = file.endswith(".mp4")
        assert ("decoding with pyav" if is_video else "decoded by our own codec") in log
        assert log.count(" kernels") == 1 + is_video, log  # frames are made, and then processed
    if (name, version) == ("internvl", NEWEST):
        check_the_switch(tmp_path, files, stock)
    for kind in ("jpg", "mp4"):
        assert ours[f"a.{kind}"]["ids"] == ours[f"b.{kind}"]["ids"]
        assert ours[f"a.{kind}"]["logprobs"] != ours[f"b.{kind}"]["logprobs"]


def test_smolvlm_answers_through_the_server(tmp_path, monkeypatch):
    import huggingface_hub
    import openai

    try:
        transformers.AutoConfig.from_pretrained(name := "HuggingFaceTB/SmolVLM-256M-Instruct")
        huggingface_hub.hf_hub_download(name, "model.safetensors")
    except OSError as error:
        pytest.skip(f"optional package missing: the model cannot be downloaded: {error}")
    image = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(image).ellipse((170, 90, 470, 390), "red")
    question = user(
        part("image", data_url(encoded(image, "JPEG"))), text("What color is the circle?")
    )
    settings = {"mm_processor_kwargs": {"size": {"longest_edge": 512}}}
    handler = {"class": "logging.StreamHandler"}
    loggers = {"vllm": "INFO", "pyvlpre": "DEBUG"}
    loggers = {
        key: {"level": it, "handlers": ["all"], "propagate": False} for key, it in loggers.items()
    }
    logs = {
        "version": 1,
        "handlers": {"all": handler},
        "loggers": loggers,
        "disable_existing_loggers": False,
    }
    (tmp_path / "logging.json").write_text(json.dumps(logs))
    monkeypatch.setenv("VLLM_LOGGING_CONFIG_PATH", str(tmp_path / "logging.json"))

    with environment.server(name, settings, ours=True, log=(log := tmp_path / "log")) as (
        address,
        _,
    ):
        started = len(log.read_text())
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)
        reply = client.chat.completions.create(
            model="model", messages=question, temperature=0, max_tokens=12
        )
    assert "red" in reply.choices[0].message.content.lower()
    assert log.read_text().count(ANNOUNCEMENT) == 1
    assert " kernels" in log.read_text()[started:]
    assert "FallbackWarning" not in log.read_text()
