"""Builds the extensions. Everything else about the package is in pyproject.toml.

PYVLPRE_CUDA=1 insists on the CUDA extension and 0 leaves it out; by default it is built where nvcc
is found. TORCH_CUDA_ARCH_LIST chooses the GPUs, as it does for torch's own extensions. The decoders
for JPEG and PNG are built where libjpeg-turbo and libdeflate are installed with their headers.
PYVLPRE_CODECS may name a folder that has them in `include` and `lib`, and insists on them.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension, build_ext
from setuptools import setup

STRICT = os.environ.get("PYVLPRE_WERROR") == "1"
CODECS = os.environ.get("PYVLPRE_CODECS")

# Contracting a * b + c into one instruction would change the filter weights.
FLAGS = ["-O3", "-ffp-contract=off", "-pthread", "-Wall", "-Wextra", *["-Werror"] * STRICT]
NVCC_FLAGS = ["-std=c++17", "-O3", "-fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden"]
if STRICT:
    NVCC_FLAGS += ["-Werror=all-warnings", "-Xptxas=--warn-on-spills,--warn-on-local-memory-usage"]

# Turing to Blackwell. Code for x.0 also runs on x.y.
DEFAULT_ARCHITECTURES = ("75", "80", "90", "100", "120")
NAMED_ARCHITECTURES = {
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
}


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path("csrc").glob(pattern))


def extension(backend: str) -> Pybind11Extension:
    return Pybind11Extension(
        f"pyvlpre._{backend}",
        files("core/*.cpp", f"{backend}/*.cpp", f"bindings/{backend}.cpp"),
        depends=files("core/*", f"{backend}/*", "bindings/*.h"),
        include_dirs=["csrc"],
        cxx_std=17,
        extra_compile_args=[*FLAGS],
        extra_link_args=["-pthread"],
    )


def codec(name: str, library: str) -> Pybind11Extension:
    """Where the library or its header is missing, Pillow decodes these files."""
    headers = [str(Path(CODECS, "include").resolve())] if CODECS else []
    libraries = [str(Path(CODECS, "lib").resolve())] if CODECS else []
    return Pybind11Extension(
        f"pyvlpre._{name}",
        files(f"codecs/{name}*.cpp", f"bindings/{name}.cpp"),
        depends=files("core/check.h", "cpu/pool.h", "codecs/*", "bindings/target.h"),
        include_dirs=["csrc", *headers],
        library_dirs=libraries,
        libraries=[library],
        cxx_std=17,
        extra_compile_args=[*FLAGS],
        extra_link_args=[f"-Wl,-rpath,{it}" for it in libraries],
        optional=not (STRICT or CODECS),
    )


def find_nvcc() -> Path | None:
    wanted = os.environ.get("PYVLPRE_CUDA", "")
    if wanted not in ("", "0", "1"):
        raise SystemExit(f"PYVLPRE_CUDA must be 0 or 1, not {wanted!r}")
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [*[f"{home}/bin"] * bool(home), os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    found = shutil.which("nvcc", path=os.pathsep.join(places))
    if wanted == "1" and not found:
        raise SystemExit("PYVLPRE_CUDA=1, but nvcc is not in CUDA_HOME or on the PATH")
    return Path(found).resolve() if found and wanted != "0" else None


def architecture_flags(nvcc: Path) -> list[str]:
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    for name, numbers in NAMED_ARCHITECTURES.items():
        listed = listed.replace(name, numbers)
    targets = set()
    for entry in listed.replace(";", " ").split():
        if not (parts := re.fullmatch(r"(\d+)\.(\d[af]?)((?:\+PTX)*)", entry)):
            raise SystemExit(f"TORCH_CUDA_ARCH_LIST: {entry!r} is not like 9.0 or 9.0+PTX")
        if (int(parts[1]), int(parts[2][0])) >= (7, 5):  # lists made for torch name older GPUs too
            kinds = ("sm", "compute") if parts[3] else ("sm",)
            targets |= {(parts[1] + parts[2], kind) for kind in kinds}
    if not targets:
        known = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True).split()
        numbers_known = [it for it in DEFAULT_ARCHITECTURES if f"compute_{it}" in known]
        targets = {(it, "sm") for it in numbers_known} | {(numbers_known[-1], "compute")}
    return [f"-gencode=arch=compute_{it},code={kind}_{it}" for it, kind in sorted(targets)]


def library_folders(nvcc: Path) -> list[str]:
    """Those that nvcc itself would link from. It may be a wrapper, far from the toolkit."""
    steps = subprocess.run([nvcc, "--dryrun", "none.cu"], capture_output=True, text=True).stderr
    folders = re.findall(r'-L([^"\s]+)', steps)
    return list(dict.fromkeys([*folders, str(nvcc.parent.parent / "lib")]))


class BuildExtensions(build_ext):
    """nvcc compiles only the kernels, which include no Python header. The runtime is linked
    statically and loads the driver on first use, so the extension imports without one."""

    def build_extension(self, ext: Pybind11Extension) -> None:
        if NVCC and ext.name == "pyvlpre._cuda":
            kernels = Path(self.build_temp, "kernels.o")
            kernels.parent.mkdir(parents=True, exist_ok=True)
            flags = [*NVCC_FLAGS, *architecture_flags(NVCC), "--threads=0", "-Icsrc"]
            self.spawn([str(NVCC), *flags, "-c", "csrc/cuda/kernels.cu", "-o", str(kernels)])
            ext.extra_objects = [str(kernels)]
            ext.library_dirs = library_folders(NVCC)
            ext.libraries = ["cudart_static", "dl", "rt"]
            ext.extra_link_args.append("-Wl,--exclude-libs,ALL")  # torch has a runtime of its own
        super().build_extension(ext)


NVCC = find_nvcc()
extensions = [extension("cpu"), codec("jpeg", "jpeg"), codec("png", "deflate")]
if NVCC:
    extensions.append(extension("cuda"))
    # A toolkit that is too old, or dislikes the host compiler, must not cost a user the CPU path.
    extensions[-1].optional = not STRICT and os.environ.get("PYVLPRE_CUDA") != "1"

ParallelCompile("MAX_JOBS").install()
setup(name="pyvlpre", ext_modules=extensions, cmdclass={"build_ext": BuildExtensions})
