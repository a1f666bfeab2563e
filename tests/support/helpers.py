"""Seeded pictures, comparisons, and other versions of libraries."""

import contextlib
import fcntl
import importlib.util
import io
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).parents[2]
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)
FAMILIES = ("internvl2", "deepseek-vl-1.3b", "phi-4-multimodal", "qwen2.5-vl", "smolvlm")


def noise(width, height, seed=0, channels=3):
    """Half of it is black or white, which makes filters overshoot."""
    random = np.random.default_rng([seed, width, height])
    levels = random.integers(-128, 384, (height, width, channels), np.int16)
    return levels.clip(0, 255).astype(np.uint8)


def noise_image(width, height, seed=0):
    return Image.fromarray(noise(width, height, seed))


def random_sizes(seed, count, longest=1200, shortest=1):
    """Log-uniform, so that small sizes and long strips are common."""
    random = np.random.default_rng(seed)
    sides = np.exp(random.uniform(np.log(shortest), np.log(longest), (count, 2)))
    return [tuple(size) for size in sides.round().astype(int).tolist()]


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def assert_same(actual, expected, context=None):
    actual, expected = (
        it.cpu() if isinstance(it, torch.Tensor) else torch.from_numpy(np.array(it))
        for it in (actual, expected)
    )
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    assert torch.equal(actual, expected), (context, f"{(actual != expected).sum()} values differ")


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def side_install(*requirements):
    """A folder that holds these packages alone, without their dependencies."""
    folder = ROOT / "build" / "side" / sys.implementation.cache_tag / requirements[0]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        if not (done := folder / "complete").exists():
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
            subprocess.run([*pip, "--upgrade", "--target", folder, *requirements], check=True)
            done.touch()
    return folder


def side_environment(name, install):
    """The Python of an environment that borrows this one's packages. `install` is given pip's
    command and the folder of its own packages."""
    (folder := ROOT / "build" / "side" / name).mkdir(parents=True, exist_ok=True)
    python = folder / "bin" / "python"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := folder / "complete").exists():
            venv.create(folder, symlinks=True)
            (site,) = folder.glob("lib/python*/site-packages")
            outer = sysconfig.get_path("purelib")
            (site / "outer.pth").write_text(f"import site; site.addsitedir({outer!r})")
            install([python, "-m", "pip", "install", "-q", "--no-compile"], site)
            done.touch()
    return python


def from_conda_forge(name, *packages):
    """A folder that holds them."""
    (folder := ROOT / "build" / "conda" / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([ROOT / "scripts" / "fetch", folder, *packages], check=True)
    return folder


def earlier_transformers(version):
    """With the versions of its own dependencies that it can import."""
    hub = ["huggingface_hub<2", "httpx", "httpcore", "h11", "kernels==0.11.*"]
    if version.startswith("4."):
        hub = ["huggingface_hub==0.36.2", "requests", "urllib3", "charset_normalizer"]
    tokenizers = "tokenizers==0.23.*" if version == "5.17.0" else "tokenizers==0.22.2"
    return side_install(f"transformers=={version}", tokenizers, "certifi", *hub)


def run_python(*arguments, path=None, folder=ROOT, timeout=600, **environment):
    """Returns what it printed."""
    folders = os.pathsep.join(str(it) for it in (path, folder, os.environ.get("PYTHONPATH")) if it)
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={
            **os.environ,
            "PYTHONPATH": folders,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **environment,
        },
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout
