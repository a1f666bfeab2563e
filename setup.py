"""Builds the extension. Everything else about the package is in pyproject.toml."""

import os
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path("csrc").glob(pattern))


# Contracting a * b + c into one instruction would change the filter weights.
FLAGS = ["-O3", "-ffp-contract=off", "-pthread", "-Wall", "-Wextra"]
if os.environ.get("PYVLPRE_WERROR") == "1":
    FLAGS.append("-Werror")

cpu = Pybind11Extension(
    "pyvlpre._cpu",
    files("core/*.cpp", "cpu/*.cpp", "bindings/cpu.cpp"),
    depends=files("core/*.h", "cpu/*.h", "bindings/*.h"),
    include_dirs=["csrc"],
    cxx_std=17,
    extra_compile_args=FLAGS,
    extra_link_args=["-pthread"],
)

ParallelCompile("MAX_JOBS").install()
setup(ext_modules=[cpu])
