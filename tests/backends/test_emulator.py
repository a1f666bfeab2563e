"""The emulator must notice broken kernels."""

import re
import shutil
import subprocess

import pytest

from tests.emulation import make
from tests.support.helpers import ROOT

pytestmark = pytest.mark.slow

BARRIERS = [
    (path.name, line.strip(), "")
    for path in sorted((ROOT / "csrc/cuda").glob("*.cu*"))
    for line in path.read_text().splitlines()
    if re.search(r"__syncthreads\(\);", line)
]
OTHER_FAULTS = [
    ("kernels.cu", "finish_copies();\n  __syncthreads();  // the input", "__syncthreads();  //"),
    ("load.cuh", "min(y.end + 3, source.image.height)", "min(y.end + 7, source.image.height)"),
    ("pass.cuh", "(lines + kGroupSide - 1)", "(lines + kGroupSide - 2)"),
]


def run_kernel_tests(folder, name, old, new):
    make("build/native/plain/cuda_tests")
    shutil.copytree(ROOT / "csrc/cuda", folder / "cuda")
    text = (folder / "cuda" / name).read_text()
    assert old in text
    (folder / "cuda" / name).write_text(text.replace(old, new))
    built = ROOT / "build/native/plain"
    others = [*built.glob("csrc/c[ou]*/*.cpp.o"), *built.glob("tests/emulation/*.o")]
    others += [built / f"tests/native/{it}.cpp.o" for it in ("cases", "main")]
    flags = [
        "-std=c++17",
        "-O1",
        "-fno-strict-aliasing",
        f"-I{folder}",
        "-Icsrc",
        "-Itests/emulation",
    ]
    source = ["-x", "c++", folder / "cuda/kernels.cu", "-x", "none"]
    subprocess.run(["c++", *flags, *source, *others, "-o", folder / "run"], cwd=ROOT, check=True)
    return subprocess.run([folder / "run", "small_batches"], capture_output=True, timeout=120)


def test_the_unchanged_kernels_pass(tmp_path):
    assert len(BARRIERS) == 5
    assert run_kernel_tests(tmp_path, "kernels.cu", "", "").returncode == 0


@pytest.mark.parametrize(("name", "old", "new"), BARRIERS + OTHER_FAULTS)
def test_a_broken_kernel_fails(tmp_path, name, old, new):
    assert run_kernel_tests(tmp_path, name, old, new).returncode != 0
