"""The GPU's benchmarks run on the emulator, so that scarce time on a card is not lost to a typo.
Their timings mean nothing here."""

import json

import pytest
import torch

from benchmarks import gpu, gpu_decoding, harness, threads
from tests.support.clips import write_clip
from tests.support.helpers import noise_image, run_python


@pytest.fixture
def report_of(backend, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "_sleep", lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "emulator")
    monkeypatch.setattr(torch.cuda.Event, "elapsed_time", lambda *_: 1.0, raising=False)

    def run(module, *options):
        monkeypatch.setattr(module, "interleaved", lambda *it: harness.interleaved(*it[:2], 1))
        monkeypatch.setattr("sys.argv", ["", *options, f"--json={tmp_path / 'report.json'}"])
        module.main()
        return json.loads((tmp_path / "report.json").read_text())

    return run


@pytest.mark.emulated
def test_decoded_frames(report_of, monkeypatch):
    frames = gpu.portrait_frames(1, (64, 64))
    monkeypatch.setattr(gpu, "shares", lambda call, _, run=gpu.shares: run(call, 1))
    monkeypatch.setattr(gpu, "portrait_frames", lambda _: frames)
    monkeypatch.setattr(gpu, "FAMILIES", ["qwen3-vl"])
    report = report_of(gpu)
    assert [*report["rows"], *report["traced"]] == ["A", "B", *gpu.TRACED]
    assert list(report["graph"]["median_ms"]) == ["a call", "a graph"]


@pytest.mark.emulated
@pytest.mark.needs("av")
def test_decoding(report_of, hardware, monkeypatch, tmp_path):
    for options in ("ROW_C", "ROW_D", "SHORT"):
        monkeypatch.setattr(gpu_decoding, options, {"num_frames": 1})
    monkeypatch.setattr(gpu_decoding, "UNLIKE_SIZES", [(64, 64), (96, 64)])
    monkeypatch.setattr(gpu_decoding, "is_installed", lambda _: False)
    clip = write_clip(tmp_path / "clip.mp4", ticks=range(4))
    rows = report_of(gpu_decoding, f"--clip={clip}", f"--long={clip}")["rows"]
    assert list(rows) == ["C", "D", "Q", "like", "unlike"]
    assert list(rows["Q"]["median_ms"]) == ["pyav", "nvdec, first", "nvdec"]


@pytest.mark.emulated
@pytest.mark.needs("av")
def test_threads(report_of, monkeypatch, tmp_path):
    for count in ("FRAMES", "FILES", "MAX_TILES"):
        monkeypatch.setattr(threads, count, 1)
    monkeypatch.setattr(threads, "num_threads", lambda: 2)
    noise_image(300, 300).save(photo := tmp_path / "photo.png")
    clip = write_clip(tmp_path / "clip.mp4", ticks=range(4))
    rows = report_of(threads, f"--clip={clip}", f"--photo={photo}", "--devices=cpu,cuda")["rows"]
    assert list(rows["K on cuda"]["median_ms"]) == ["1 threads", "2 threads"]


@pytest.mark.slow
def test_the_gpu_checks_tests_are_found_with_only_the_packages_that_it_names():
    absent = (
        "anyio cv2 datasets decord dill lmdeploy matplotlib nvidia.dali openai pillow_heif "
        "pypdfium2 qwen_vl_utils ray timm torchcodec trl vllm"
    )
    code = f"""if True:
        import sys, pytest
        sys.modules.update(dict.fromkeys({absent.split()}))
        sys.exit(pytest.main(["-q", "--backend=emulated", "--offline", "--collect-only"]))"""
    assert "test_cuda.py" in run_python("-c", code)
