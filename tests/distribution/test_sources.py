"""The source archive and a git URL install, with pip and with uv."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.clips import write_clip
from tests.support.helpers import ROOT, noise_image

pytestmark = pytest.mark.slow

JOB = """
import sys, pyvlpre
pre = pyvlpre.Preprocessor("internvl2")
batch = pre.video("clip.mp4", num_frames=2, max_tiles=12)
pre.images(["photo.jpg", "photo.png"] * 4), pre.images("photo.jpg")
print(pyvlpre._cpu.__file__, len(batch.pixel_values), "transformers" in sys.modules)
"""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    leave_out = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    clone = shutil.copytree(ROOT, folder / "clone", ignore=leave_out)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        subprocess.run(["git", *command], cwd=clone, check=True, capture_output=True)
    build = "from setuptools import build_meta; build_meta.build_sdist('..')"
    subprocess.run([sys.executable, "-c", build], cwd=clone, check=True, capture_output=True)
    return {"archive": next(folder.glob("*.tar.gz")), "git": f"git+{clone.as_uri()}"}


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("source", ["archive", "git"])
def test_it_installs_and_runs_elsewhere(sources, source, installer, tmp_path):
    """As where there is no nvcc, and the codecs' headers are of no use."""
    (headers := tmp_path / "headers").mkdir()
    for name in ("jpeglib.h", "libdeflate.h"):
        (headers / name).write_text("#error missing\n")
    environment = os.environ | {"PYVLPRE_CUDA": "0", "CPATH": str(headers), "PYTHONPATH": ""}
    environment = {key: it for key, it in environment.items() if key != "PYVLPRE_WERROR"}
    tool = ["pip"] if installer == "pip" else ["uv", "pip"]
    options = ["--no-deps", "--no-cache-dir", "--target", tmp_path, sources[source]]
    subprocess.run(
        [sys.executable, "-m", *tool, "install", "-q", *options], env=environment, check=True
    )
    assert {"py.typed", "_cpu.pyi"} <= {it.name for it in tmp_path.glob("pyvlpre/*")}
    assert list(tmp_path.glob("*.dist-info/licenses/LICENSE"))
    (extension,) = tmp_path.glob("pyvlpre/*.so")
    assert b"libtorch" not in extension.read_bytes()

    write_clip(tmp_path / "clip.mp4", size=(1080, 1920), ticks=range(3))
    for name in ("photo.jpg", "photo.png"):
        noise_image(64, 48).save(tmp_path / name)
    hide_the_checkout = (
        "import sys; sys.meta_path[:] = [it for it in sys.meta_path if 'ditable' not in str(it)]"
    )
    done = subprocess.run(
        [sys.executable, "-c", hide_the_checkout + JOB],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == [str(extension), "18", "False"], done.stderr
    (line,) = done.stderr.splitlines()
    assert "own JPEG and PNG decoding is missing" in line
    assert "libjpeg-dev and libdeflate-dev" in line
