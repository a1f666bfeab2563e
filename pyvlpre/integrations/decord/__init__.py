"""decord's `VideoReader`, with its methods and its frames. decord need not be installed."""

from pyvlpre.integrations.decord._arrays import bridge, cpu
from pyvlpre.integrations.decord._reader import VideoReader

__all__ = ["VideoReader", "bridge", "cpu"]
