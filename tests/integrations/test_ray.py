"""On a real local cluster."""

import contextlib
import os
import subprocess
import sys
import textwrap

import pytest
import torch

from pyvlpre import Preprocessor, load_batch
from pyvlpre.integrations.ray import Preprocess
from tests.cli import COMMAND, invoke
from tests.datasets.test_run import assert_same_batch, manifest, many_files, results_in, wait_for
from tests.support.helpers import ROOT, noise_image
from tests.support.samples import run_samples, write_archives

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(ray_on_loopback):
    import ray

    context = ray.init(
        num_cpus=2, num_gpus=1, include_dashboard=False, object_store_memory=200 << 20
    )
    yield ray, context.address_info["gcs_address"]
    ray.shutdown()


def test_without_an_address_a_cluster_is_started(ray_on_loopback, media):
    command = [*COMMAND, "run", "photo.png", "-o", "out", "--ray"]
    assert subprocess.check_output(command, text=True, timeout=240).startswith("1 written")


def test_map_batches(cluster, media):
    ray, _ = cluster
    paths = [str(media / it) for it in ("clip.mp4", "photo.png", "bad.jpg")]
    settings = {"model": "internvl2", "dtype": torch.bfloat16, "num_frames": 2, "max_tiles": 2}
    on_actors = ray.data.from_items([{"path": it} for it in paths]).map_batches(
        Preprocess, fn_constructor_kwargs=settings, compute=ray.data.ActorPoolStrategy(size=1)
    )
    on_tasks = ray.data.read_binary_files(paths, include_paths=True).map_batches(
        Preprocess(**settings)
    )
    preprocessor = Preprocessor("internvl2", dtype=torch.bfloat16)
    for dataset in (on_actors, on_tasks):
        rows = {row["path"]: row for row in dataset.take_all()}
        video, image, bad = (rows[it] for it in paths)
        expected = preprocessor.video(paths[0], num_frames=2, max_tiles=2)
        assert_same_batch(load_batch(video["batch"]), expected)
        assert_same_batch(load_batch(image["batch"]), preprocessor.images(paths[1], max_tiles=2))
        assert (image["num_tokens"], image["error"]) == (768, "")
        assert "bad.jpg: not a" in bad["error"]


def test_the_samples_in_the_docs(cluster, tmp_path, monkeypatch):
    noise_image(448, 448).save(tmp_path / "one.jpg")
    write_archives(tmp_path, tmp_path / "one.jpg")
    assert run_samples("docs/datasets.md", tmp_path, monkeypatch)["tokens"] == 8 * 256 + 7 * 256


@pytest.mark.parametrize("name", ["shard.tar", "train.parquet"])
def test_the_lines_that_a_command_shows_for_an_archive(cluster, media, name):
    write_archives(media, "photo.png")
    message = invoke("plan", media / name, status=1).stderr
    exec(textwrap.dedent(message.partition("\n")[2]), names := {})
    (row,) = names["rows"].take_all()
    assert_same_batch(load_batch(row["batch"]), Preprocessor("internvl2").images("photo.png"))


def test_a_killed_worker_loses_nothing_and_the_bytes_are_those_of_a_local_run(cluster, tmp_path):
    ray, address = cluster
    arguments, out = many_files(tmp_path / "in", 400), tmp_path / "ray"
    invoke("run", *arguments, "-o", tmp_path / "local", status=1)

    def workers():
        actors = ray._private.state.actors().values()
        return [it for it in actors if "_Worker" in it["ActorClassName"] and it["State"] == "ALIVE"]

    command = [*COMMAND, "run", *arguments, "-o", out, "--ray", address]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(results_in(out)) >= 20, process)
            for worker in wait_for(workers, process):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker["Pid"], 9)
            assert len(results_in(out)) < 380
            assert "20 failed" in process.communicate(timeout=240)[0]
        finally:
            process.kill()
    assert len(manifest(out)) == 400
    assert sorted(it.name for it in out.iterdir()) == sorted(os.listdir(tmp_path / "local"))  # noqa: PTH208
    for path in results_in(out):
        assert path.read_bytes() == (tmp_path / "local" / path.name).read_bytes()


def test_without_ray(media, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    result = invoke("run", "photo.png", "-o", "out", "--ray", status=1)
    assert "pip install 'ray[data]'" in result.stderr


def test_a_worker_is_started_on_a_gpu(cluster, media):
    """The cluster's GPU is only a number, so the worker gets as far as looking for it."""
    command = [*COMMAND, "run", "photo.png", "-o", "out", "--device=cuda", "--ray", cluster[1]]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    wanted = "1 written" if torch.cuda.is_available() else "device='cuda' needs a GPU"
    assert wanted in result.stdout + result.stderr
