import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.clips import write_clip
from tests.support.helpers import ROOT, run_python

pytestmark = pytest.mark.slow


def test_a_wheel_built_from_the_source_archive_runs_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("PYVLPRE_CUDA", "0")  # as where there is no nvcc

    def python(*arguments, folder=tmp_path):
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)

    leave_out = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=leave_out)
    python("-c", "from setuptools import build_meta; build_meta.build_sdist('..')", folder=source)
    shutil.rmtree(source)
    (archive,) = tmp_path.glob("*.tar.gz")
    python(
        "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "--no-cache-dir", archive
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"pyvlpre/py.typed", "pyvlpre/_cpu.pyi"} <= set(wheel.namelist())
        assert any(name.endswith("/LICENSE") for name in wheel.namelist())
        wheel.extractall(tmp_path)
    for extension in tmp_path.glob("pyvlpre/*.so"):
        assert b"libtorch" not in extension.read_bytes()

    write_clip(tmp_path / "clip.mp4", size=(1080, 1920), ticks=range(3))
    job = """
import sys, pyvlpre
batch = pyvlpre.Preprocessor("internvl2").video("clip.mp4", num_frames=2, max_tiles=12)
print(pyvlpre._cpu.__file__, len(batch.pixel_values), "transformers" in sys.modules)
"""
    file, tiles, imported_transformers = python("-c", job).rsplit(maxsplit=2)
    assert file.startswith(str(tmp_path))
    assert (tiles, imported_transformers) == ("18", "False")


def test_the_gpu_checks_tests_are_found_with_only_the_packages_that_it_names():
    absent = (
        "anyio cv2 decord dill lmdeploy matplotlib nvidia.dali openai pillow_heif pypdfium2 "
        "qwen_vl_utils ray torchcodec vllm"
    )
    code = f"""if True:
        import sys, pytest
        sys.modules.update(dict.fromkeys({absent.split()}))
        sys.exit(pytest.main(["-q", "--backend=emulated", "--offline", "--collect-only"]))"""
    assert "test_cuda.py" in run_python("-c", code)
