"""The `pyvlpre` logger tells what ran, and why."""

import contextlib
import logging

import numpy as np
import pytest

from pyvlpre import FallbackWarning, Preprocessor, accelerate, read_frames
from pyvlpre.integrations.dali import Loader
from pyvlpre.media.video import seeking
from tests.support.clips import write_clip
from tests.support.helpers import noise
from tests.support.processors import image_processor


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "pyvlpre")

    def lines():
        ours = [it for it in caplog.records if it.name == "pyvlpre"]
        assert {it.levelno for it in ours} == {logging.DEBUG}
        return [it.getMessage() for it in ours]

    return lines


def test_the_decoder_and_the_kernels(media, log, monkeypatch):
    monkeypatch.setenv("PYVLPRE_ISA", "scalar")
    read_frames("clip.mp4", [1])
    assert log() == [
        "clip.mp4: decoding with pyav, for decoder='auto'",
        "clip.mp4: computing with the scalar kernels, as PYVLPRE_ISA says",
    ]


def test_why_a_video_is_decoded_from_the_start(media, log, monkeypatch):
    read_frames(write_clip(media / "old.mpg", "mpeg2video").name, [1])
    assert log()[:2] == [
        "old.mpg: decoding from the start, since the headers of mpeg2video are not read",
        "old.mpg: decoding with pyav-sequential, for decoder='auto'",
    ]

    def mispredict(*_):
        raise seeking.Misprediction

    monkeypatch.setattr(seeking, "_decode_run", mispredict)
    read_frames("clip.mp4", [1])
    assert "clip.mp4: decoding from the start, since its timestamps proved wrong" in log()


def test_every_call_that_is_left_to_transformers(log):
    ours = accelerate(image_processor("Qwen2VL"), "cpu:0")  # a class that has not warned yet
    for warning in (pytest.warns(FallbackWarning), contextlib.nullcontext()):
        with warning:
            ours(noise(60, 60).astype(np.float32))
    said = "left this call to Qwen2VLImageProcessor: arrays must be uint8 with three channels"
    assert log() == [said] * 2


def test_why_dali_did_not_decode_a_file(media, log):
    list(Loader(["photo.png"], Preprocessor("internvl2"), 1))
    assert log()[0].startswith("photo.png: not decoded by DALI: of images, it takes only colour")
