"""InternVL's own code normalises with torchvision, which computes in torch's default dtype."""

import torch

from pyvlpre.families.internvl import InternVL


def element_for_torchvision() -> str:
    """What to ask the kernels for. They match only the arithmetic of float32."""
    return "float32" if torch.get_default_dtype() == torch.float32 else "uint8"


def as_torchvision(tiles: torch.Tensor) -> torch.Tensor:
    """Normalises those that the kernels have left as bytes."""
    if tiles.is_floating_point():
        return tiles
    rule, dtype = InternVL.normalisation, torch.get_default_dtype()
    mean, std = (tiles.new_tensor(it, dtype=dtype)[:, None, None] for it in (rule.mean, rule.std))
    return tiles.to(dtype).div_(255).sub_(mean).div_(std)
