import json
import re

import pytest

import pyvlpre
from benchmarks.processors import page_with
from tests.support.helpers import ROOT, run_python
from tests.support.samples import PAGES, run_samples, samples

ELSEWHERE = ("docs/gpu.md", "docs/lmdeploy.md", "docs/datasets.md")  # with their own hosts


@pytest.mark.parametrize("page", [it for it in PAGES if samples(it) and it not in ELSEWHERE])
def test_python_samples(page, tmp_path, monkeypatch):
    assert any(shown or "assert " in block for block, shown in samples(page))
    run_samples(page, tmp_path, monkeypatch)


@pytest.mark.cuda
@pytest.mark.emulated
@pytest.mark.needs("av")
def test_gpu_samples(backend, tmp_path, monkeypatch):
    assert run_samples("docs/gpu.md", tmp_path, monkeypatch)["batch"].backend == "cuda"


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def test_links_lead_somewhere_and_the_api_is_listed():
    for page in PAGES:
        for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)", (ROOT / page).read_text()):
            assert (target := (ROOT / page).parent / file if file else ROOT / page).exists(), (
                page,
                file,
            )
            assert not anchor or anchor in anchors(target), (page, file, anchor)
    reference = (ROOT / "docs/api.md").read_text()
    assert [it for it in pyvlpre.__all__ if f"`{it}" not in reference] == []


@pytest.mark.slow
def test_the_data_loader_example():
    lines = run_python("-m", "examples.data_loader").splitlines()
    assert lines == ["[8, 3, 448, 448] [2, 6]", "[8, 3, 448, 448] [8]"]


def test_the_table_of_processors_shows_the_stored_results():
    page = (ROOT / "docs/processors.md").read_text()
    report = json.loads((ROOT / "benchmarks/results/processors.json").read_text())
    assert page == page_with(page, report)
