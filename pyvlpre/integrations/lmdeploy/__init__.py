"""Makes lmdeploy prepare its images and videos with pyvlpre."""

import torch

from pyvlpre.backends import check_device
from pyvlpre.errors import positive_int

__all__ = ["install"]


def install(device: str | torch.device = "cpu", cache_bytes: int = 1 << 30) -> None:
    """Call it before building a pipeline or a server. Calling it again changes the settings.

    Args:
        device: Where the pixels are computed.
        cache_bytes: How much to keep of recent results. 0 keeps nothing.
    """
    checked = check_device(device)
    if cache_bytes != 0:
        positive_int("cache_bytes", cache_bytes)
    from pyvlpre.integrations.lmdeploy import _compatibility

    _compatibility.check()
    from pyvlpre.integrations.lmdeploy import _hooks

    _hooks.install(checked, cache_bytes)
