"""The drop-in for transformers' processors: `pyvlpre.accelerate` and `pyvlpre.count_tokens`."""

from pyvlpre.processors.accelerating import _restore, accelerate, count_tokens

__all__ = ["accelerate", "count_tokens"]

_restore.__module__ = __name__  # pickles name it here
