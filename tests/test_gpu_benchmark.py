import json

import pytest
import torch

from benchmarks import gpu
from tests.support.clips import write_clip
from tests.support.helpers import run_python


@pytest.mark.emulated
@pytest.mark.needs("av")
def test_the_gpu_benchmark_runs_on_the_emulator(backend, monkeypatch, tmp_path):
    """So that scarce time on a GPU is not lost to a typo. Its timings mean nothing here."""
    monkeypatch.setattr(torch.cuda, "_sleep", lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "emulator")
    monkeypatch.setattr(torch.cuda.Event, "elapsed_time", lambda *_: 1.0, raising=False)
    monkeypatch.setattr(gpu, "interleaved", lambda *it, run=gpu.interleaved: run(*it[:2], 1))
    monkeypatch.setattr(gpu, "shares", lambda call, _, run=gpu.shares: run(call, 1))
    monkeypatch.setattr(
        gpu, "portrait_frames", lambda _, make=gpu.portrait_frames: make(1, (64, 64))
    )
    monkeypatch.setattr(gpu.nvdec, "driver_fault", lambda: "there is no driver")
    monkeypatch.setattr(gpu, "FAMILIES", ["qwen3-vl"])
    monkeypatch.setattr(
        gpu, "from_file", lambda *it, run=gpu.from_file, **_: run(*it, num_frames=1)
    )
    clip, report = write_clip(tmp_path / "clip.mp4"), tmp_path / "gpu.json"
    monkeypatch.setattr("sys.argv", ["", f"--clip={clip}", f"--long={clip}", f"--json={report}"])
    gpu.main()
    assert list(json.loads(report.read_text())["rows"]) == ["A", "B", "C", "D"]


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
