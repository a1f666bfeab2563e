"""The wheel, on a later Python with the newest PyAV, far from the checkout and any compiler."""

import json
import os
import platform
import shutil
import subprocess
import zipfile

import pytest

from tests.media import versions
from tests.support.helpers import ROOT, from_conda_forge

pytestmark = pytest.mark.slow
if platform.machine() != "x86_64":
    pytestmark = pytest.mark.xfail(reason="scripts/wheel builds only for x86-64", run=False)


@pytest.fixture(scope="module")
def python():
    """With torch, which is far smaller there than on PyPI."""
    packages = "python 3.13.*", "pip", "pytorch-cpu", "torchvision * cpu*"
    return from_conda_forge("python", *packages) / "bin" / "python"


@pytest.fixture(scope="module")
def wheel(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    environment = os.environ | {"PYTHON": str(python), "PYTHONPATH": "", "LD_LIBRARY_PATH": ""}
    subprocess.run([ROOT / "scripts" / "wheel", folder], env=environment, check=True)
    (file,) = folder.iterdir()
    return file


@pytest.fixture(scope="module")
def installed(python, wheel, tmp_path_factory):
    """Runs a program of a new environment, in a folder that has only the tests."""
    folder = tmp_path_factory.mktemp("installed")
    kept = {key: it for key, it in os.environ.items() if not key.startswith(("PY", "LD_"))}

    def run(program, *arguments):
        environment = kept | {"PATH": str(folder / "env" / "bin")}
        command = [program, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
        return done.stdout

    shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    run(python, "-m", "venv", "--system-site-packages", "env")
    packages = wheel, "av>=19", "pillow>=13", "pytest", "fsspec[http]"
    run("python", "-m", "pip", "install", "-q", "--only-binary=:all:", *packages)
    return run


def test_what_it_holds(wheel):
    assert wheel.name.endswith("-cp313-cp313-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 30e6
    with zipfile.ZipFile(wheel) as archive:
        names = "\n".join(archive.namelist())
        for part in ("libs/libjpeg-", "libs/libdeflate-", "turbo/README.ijg", "deflate/COPYING"):
            assert part in names
        (jpeg,) = (it for it in archive.namelist() if "libs/libjpeg-" in it)
        assert b"JSIMD_FORCESSE2" in archive.read(jpeg)  # which its SIMD code looks for


def test_the_main_job_and_doctor(installed):
    assert "448" in installed("python", "-m", "examples.video_to_tiles")
    report = installed("pyvlpre", "doctor")
    for text in ("with libjpeg-turbo", "with libdeflate", "CUDA             built", "PyAV 19"):
        assert text in report


def test_the_cuda_extension_imports_without_a_driver(installed, wheel, tmp_path):
    assert "/env/" in installed("python", "-c", "import pyvlpre._cuda as it; print(it.__file__)")
    with zipfile.ZipFile(wheel) as archive:
        file = archive.extract(next(it for it in archive.namelist() if "_cuda.cp" in it), tmp_path)
    dump = from_conda_forge("cuobjdump", "cuda-cuobjdump 12.9.*") / "bin" / "cuobjdump"
    listed = subprocess.check_output([dump, "--list-elf", file], text=True)
    assert all(f"sm_{it}." in listed for it in (75, 80, 90, 100, 120))


def test_a_libjpeg_that_is_loaded_globally_cannot_take_our_calls(installed, tmp_path):
    (source := tmp_path / "other.c").write_text("void jpeg_std_error(void) { __builtin_trap(); }")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "other.so"], check=True)
    code = f"""if True:
        import ctypes, io
        from PIL import Image
        Image.new("RGB", (40, 30), "white").save(file := io.BytesIO(), "JPEG")
        ctypes.CDLL({str(tmp_path / "other.so")!r}, ctypes.RTLD_GLOBAL)
        from pyvlpre.media.image import native
        print(native.decode_jpeg(file, (40, 30)).planes[0].memory.min())"""
    assert installed("python", "-c", code) == "255\n"


def test_parity_and_the_video_tests(installed):
    files = ["tests/plan", "tests/media/image/test_native.py", "tests/media/video"]
    assert "passed" in installed(
        "python", "-m", "pytest", "-q", "--offline", "-m", "not slow", *files
    )


def test_the_newest_pyav_gives_the_same_frames(installed, tmp_path):
    versions.write_videos(tmp_path)
    theirs = json.loads(installed("python", "-m", "tests.media.versions", tmp_path))
    assert theirs == versions.descriptions(tmp_path)
