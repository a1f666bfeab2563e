import pytest
import torch

from benchmarks import gpu


@pytest.mark.emulated
def test_the_gpu_benchmark_runs_on_the_emulator(backend, monkeypatch):
    """So that scarce time on a GPU is not lost to a typo. Its timings mean nothing here."""
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(gpu, "interleaved", lambda *it, run=gpu.interleaved: run(*it[:2], 1))
    assert "transformers" in gpu.decoded_frames("cpu", 1, 1)["speedup"]
