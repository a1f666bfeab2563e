"""Plans and pixels to tensors. Knows no model and no file."""

import torch

from pyvlpre.backends.base import Backend
from pyvlpre.backends.cpu import CpuBackend


def backend_for(device: torch.device) -> Backend:
    if device.type != "cpu":
        raise ValueError(f"device must be 'cpu', not {str(device)!r}")
    return CpuBackend()
