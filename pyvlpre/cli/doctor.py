"""`pyvlpre doctor`."""

import importlib.metadata
import importlib.util
import platform

import click
import torch

import pyvlpre
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.gpu import nvdec
from pyvlpre.media.image import native
from pyvlpre.media.video.pyav import av, nvdec_fault
from pyvlpre.plan.resampling import installed_pillow
from pyvlpre.runtime.threads import num_threads

_CODECS = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg2video", "mjpeg", "prores")
# What each is for, and the distributions that provide it; the first is the one to suggest.
_OPTIONAL = {
    "transformers": ("accelerate()", ["transformers"]),
    "torchvision": ("transformers' default classes", ["torchvision"]),
    "decord": ("the model card's decoder in `pyvlpre bench`", ["decord"]),
    "lmdeploy": ("`pyvlpre serve`", ["lmdeploy"]),
    "Ray": ("`pyvlpre run --ray`", ["ray[data]"]),
    "DALI": ("decoder='dali'", ["nvidia-dali-cuda130", "nvidia-dali-cuda120"]),
    "HEIC": ("photos from phones", ["pillow-heif"]),
    "PDF": ("documents (the `pdf` extra)", ["pypdfium2"]),
    "URLs": ("the commands' remote inputs (the `remote` extra)", ["fsspec"]),
    "hub": ("models by their hub id", ["huggingface_hub"]),
}


def doctor() -> None:
    codecs = [it for it in _CODECS if it in av.codecs_available]
    rows = {
        "pyvlpre": f"{pyvlpre.__version__}, Python {platform.python_version()}",
        "instruction set": f"{CpuBackend().name} on {platform.machine()}",
        "threads": f"{num_threads()} (PYVLPRE_NUM_THREADS changes it)",
        "CUDA": _cuda(),
        "video": f"PyAV {av.__version__}, FFmpeg {av.ffmpeg_version_info}: {', '.join(codecs)}",
        "NVDEC": _nvdec(),
        "Pillow": f"{_version('pillow')}; like='pillow' means {installed_pillow()!r}",
        "JPEG": _codec("jpeg"),
        "PNG": _codec("png"),
        "torch": torch.__version__,
    }
    for name, (purpose, packages) in _OPTIONAL.items():
        missing = f"missing; for {purpose}: pip install '{packages[0]}'"
        rows[name] = next(filter(None, map(_version, packages)), missing)
    for name, text in rows.items():
        click.echo(f"{name:<16} {text}")


def _version(requirement: str) -> str | None:
    try:
        return importlib.metadata.version(requirement.partition("[")[0])
    except importlib.metadata.PackageNotFoundError:
        return None


def _codec(format: str) -> str:
    library, package = native.LIBRARIES[format]
    if native.extension(format):
        return f"common files are decoded with {library}, and the others by Pillow"
    return (
        f"decoded by Pillow, which is slower; install {library} ({package}) and then pyvlpre again"
    )


def _cuda() -> str:
    if not importlib.util.find_spec("pyvlpre._cuda"):
        return "not built; install again with nvcc on the PATH and PYVLPRE_CUDA=1"
    if not torch.cuda.is_available():
        cure = "check the driver" if torch.version.cuda else "install a CUDA build of torch"
        return f"built, but torch finds no GPU; {cure}"
    try:
        pyvlpre.Preprocessor("internvl2", "cuda").images(torch.zeros(8, 8, 3, dtype=torch.uint8))
    except RuntimeError as error:
        return f"built, but it fails: {error}"
    return f"built, and its self-test passes on {torch.cuda.get_device_name()}"


def _nvdec() -> str:
    if not torch.cuda.is_available():
        return "not used, since torch finds no GPU"
    if fault := nvdec_fault():
        return fault
    if "cuda" not in av.codec.hwaccel.hwdevices_available():
        return "this FFmpeg has no CUDA support; install PyAV's wheel"
    return nvdec.driver_fault() or "the driver's library loads"
