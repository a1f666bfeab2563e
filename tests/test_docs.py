import re

import pytest

import pyvlpre
from tests.helpers import ROOT, run_python
from tests.samples import PAGES, blocks, run_samples

ELSEWHERE = ("docs/gpu.md", "docs/serving.md", "docs/datasets.md")  # with their own hosts


@pytest.mark.parametrize(
    "page", [it for it in PAGES if blocks(it, "python") and it not in ELSEWHERE]
)
def test_python_samples(page, tmp_path, monkeypatch):
    assert "pyvlpre" in run_samples(page, tmp_path, monkeypatch)


@pytest.mark.cuda
@pytest.mark.emulated
@pytest.mark.needs("av")
def test_gpu_samples(backend, tmp_path, monkeypatch):
    assert run_samples("docs/gpu.md", tmp_path, monkeypatch)["batch"].backend == "cuda"


def test_links_lead_somewhere_and_the_api_is_listed():
    for page in PAGES:
        for target in re.findall(r"]\((?!http|#)([^)#]+)", (ROOT / page).read_text()):
            assert ((ROOT / page).parent / target).exists(), (page, target)
    reference = (ROOT / "docs/api.md").read_text()
    assert [it for it in pyvlpre.__all__ if f"`{it}" not in reference] == []


def test_the_data_loader_example():
    lines = run_python("-m", "examples.data_loader").splitlines()
    assert lines == ["[8, 3, 448, 448] [2, 6]", "[8, 3, 448, 448] [8]"]
