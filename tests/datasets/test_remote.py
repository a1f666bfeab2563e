"""The commands on URLs. The web is a server on loopback, and the buckets lie in memory."""

import json
import shutil
import sys
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from pyvlpre import Preprocessor, load_batch
from pyvlpre.integrations.ray import Preprocess
from tests.cli import invoke
from tests.datasets.test_run import assert_same_batch, manifest
from tests.support.documents import LETTER, pdf_of
from tests.support.helpers import noise_image

PRE = Preprocessor("internvl2")


def run(*inputs, status=0):
    return invoke("run", *inputs, "-o", "out", "--frames=2", status=status).stdout.partition(";")[0]


def test_a_run_resumes_without_downloading(media, served, in_place):
    Path("report.pdf").write_bytes(pdf_of([LETTER]))
    names = "clip.mp4", "photo.png", "report.pdf"

    def urls(signature):
        return [f"{served.url}/{it}?X-Amz-Signature=a%2F{signature}" for it in names]

    assert run(*urls(1)) == "3 written, 0 unchanged, 0 failed"
    assert all(path.endswith("=a%2F1") for path, _ in served.requests)
    expected = (
        PRE.video("clip.mp4", num_frames=2),
        PRE.images("photo.png"),
        PRE.document("report.pdf"),
    )
    for line, name, batch in zip(manifest("out"), names, expected, strict=True):
        assert line["source"] == f"{served.url}/{name}"
        assert_same_batch(load_batch(Path("out", line["output"])), batch)

    served.requests.clear()
    assert run(*urls(2)) == "0 written, 3 unchanged, 0 failed"
    assert [size for _, size in served.requests] == [0] * 3
    noise_image(900, 600, seed=1).save("photo.png")
    assert run(*urls(3)) == "1 written, 2 unchanged, 0 failed"


def test_queries_that_choose_a_file_are_kept_apart(media, served):
    Path("all.txt").write_text("\n".join(f"{served.url}/photo.png?id={it}" for it in (1, 2, 1)))
    assert run("all.txt") == "2 written, 0 unchanged, 0 failed"
    assert len({it["output"] for it in manifest("out")}) == 2


def test_plan_preview_and_errors(media, served):
    url = f"{served.url}/clip.mp4"
    remote, local = json.loads(invoke("plan", url, "clip.mp4", "--json").stdout)
    assert remote == local | {"file": url}
    for _ in range(2):
        invoke("preview", url, "-o", "sheet.png", "--frames=1")
    assert "download this one first" in invoke("bench", url, status=2).stderr
    assert run(f"{served.url}/none.mp4", f"{served.url}/bad.jpg", url, status=1).endswith(
        "2 failed"
    )
    missing, bad, _ = (it["error"].removeprefix(served.url) for it in manifest("out"))
    assert (missing, bad[:22]) == ("/none.mp4: no such file", "/bad.jpg: not an image")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket(media, monkeypatch, scheme):
    class Bucket(MemoryFileSystem):
        store, pseudo_dirs = {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix(f"{scheme}://"))

    bucket = Bucket(skip_instance_cache=True)
    monkeypatch.setattr(fsspec, "filesystem", {scheme: bucket}.__getitem__)
    shutil.copy("photo.png", "notes.txt")
    for name in ("clip.mp4", "photo.png", "notes.txt"):
        bucket.pipe(f"data/deep/{name}", Path(name).read_bytes())
    assert run(f"{scheme}://data") == "2 written, 0 unchanged, 0 failed"
    assert run(f"{scheme}://data/deep/clip.mp4") == "0 written, 1 unchanged, 0 failed"


def test_without_fsspec(media, served, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert "install pyvlpre's remote extra" in invoke("plan", served.url, status=1).stderr


def test_the_api_fetches_no_string(media, served):
    for output in (None, "out"):
        rows = Preprocess("internvl2", output=output)({"path": [f"{served.url}/photo.png"]})
        assert "URLs are not fetched" in rows["error"][0]
    assert not served.requests
