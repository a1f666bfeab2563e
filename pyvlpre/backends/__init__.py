"""Plans and pixels to tensors. Knows no model and no file."""

import torch

from pyvlpre.backends import cuda
from pyvlpre.backends.base import Backend
from pyvlpre.backends.cpu import CpuBackend


def check_device(device: str | torch.device) -> torch.device:
    """Raises unless there is a back end for it. Creates no CUDA context."""
    try:
        parsed = torch.device(device)
    except RuntimeError:
        parsed = None
    if parsed is None or parsed.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu' or 'cuda', not {str(device)!r}")
    if parsed.type == "cuda":
        cuda.check_available(parsed)
    return parsed


def check_drop_in_device(device: str | torch.device) -> torch.device:
    """It need not have our kernels; see `nearest_backend`."""
    try:
        return check_device(device)
    except cuda.NoKernelsError:
        return torch.device(device)


def backend_for(device: str | torch.device) -> Backend:
    """For one call. A CUDA device without an index is the current one."""
    return open_checked(CpuBackend.device if device == "cpu" else check_device(device))


def open_checked(device: torch.device) -> Backend:
    """The same for one that `check_device` has given."""
    return cuda.open_backend(device) if device.type == "cuda" else CpuBackend()


def nearest_backend(device: str | torch.device) -> tuple[Backend, str]:
    """For a drop-in, which must serve wherever the stock code does. If the GPU is there but our
    kernels for it are not, this gives the CPU's back end and the reason."""
    try:
        return backend_for(device), ""
    except cuda.NoKernelsError as error:
        return CpuBackend(), str(error)
