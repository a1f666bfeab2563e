"""The release path, as far as it can be checked on one Linux machine."""

import subprocess
import sysconfig

import pybind11
import pytest

from tests.support.helpers import ROOT, from_conda_forge, run_python

pytestmark = pytest.mark.slow


def test_the_workflow():
    actionlint = from_conda_forge("actionlint", "actionlint") / "bin" / "actionlint"
    subprocess.run([actionlint, *ROOT.glob(".github/workflows/*.yml")], check=True)


@pytest.mark.parametrize(
    ("system", "machine", "tag"),
    [
        ("linux", "x86_64", "manylinux_x86_64"),
        ("linux", "aarch64", "manylinux_aarch64"),
        ("macos", "arm64", "macosx_arm64"),
    ],
)
def test_the_wheels_that_cibuildwheel_would_build(system, machine, tag):
    options = ["--platform", system, "--archs", machine, "--print-build-identifiers"]
    listed = run_python("-m", "cibuildwheel", *options).split()
    assert listed == [f"cp3{it}-{tag}" for it in range(10, 15)]


@pytest.mark.parametrize("name", ["cpu", "jpeg", "png"])
def test_an_extension_compiles_for_macos(name, tmp_path, monkeypatch):
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path))
    zig = from_conda_forge("zig", "zig") / "bin" / "zig"
    codecs = from_conda_forge("codecs", "libjpeg-turbo", "libdeflate")
    headers = codecs / "include", pybind11.get_include(), sysconfig.get_path("include")
    flags = ["-target", "aarch64-macos.14.0", "-std=c++17", "-O0", "-Wall", "-Wextra", "-Werror"]
    flags += [f"-I{ROOT / 'csrc'}", *(f"-isystem{it}" for it in headers)]
    patterns = ("core/*.cpp", "cpu/*.cpp") if name == "cpu" else (f"codecs/{name}*.cpp",)
    for pattern in (*patterns, f"bindings/{name}.cpp"):
        for file in (ROOT / "csrc").glob(pattern):
            subprocess.run([zig, "c++", *flags, "-c", file, "-o", tmp_path / "it.o"], check=True)
            assert (tmp_path / "it.o").read_bytes()[:4] == b"\xcf\xfa\xed\xfe"  # Mach-O


def test_without_what_only_linux_has():
    code = """if True:
        import mmap, os, pathlib, numpy, torch, pyvlpre
        from pyvlpre.runtime import threads
        del os.sched_getaffinity, mmap.MADV_HUGEPAGE
        threads._ROOT = pathlib.Path("/nowhere")
        image = numpy.zeros((900, 900, 3), "u1")
        print(pyvlpre.Preprocessor("internvl2").images(image).num_tiles)"""
    assert run_python("-c", code) == "[5]\n"
