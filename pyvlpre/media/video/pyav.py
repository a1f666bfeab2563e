"""PyAV, imported on first use, so that work on images neither loads FFmpeg nor needs it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import av
else:

    class _Deferred:
        def __getattr__(self, name: str) -> Any:
            return getattr(importlib.import_module("av"), name)

    av = _Deferred()

__all__ = ["av", "packet_of"]


def packet_of(data: bytes) -> "av.Packet[Any]":
    """With the padding that FFmpeg reads, which `av.Packet(data)` would lack."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet
