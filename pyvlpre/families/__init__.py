"""One file for each model family: a size and options to one item's plan. No pixels.

A file offers `PRESETS`, and `READERS` for checkpoints. docs/adding-a-family.md shows one.
"""

import importlib

from pyvlpre.families.base import Family, Reader

_REGISTRY = ("internvl", "deepseek_vl", "phi4", "qwen_vl", "smolvlm")

_FILES = [importlib.import_module(f"pyvlpre.families.{it}") for it in _REGISTRY]
PRESETS: dict[str, Family] = {name: it for file in _FILES for name, it in file.PRESETS.items()}
READERS: dict[str, Reader] = {name: it for file in _FILES for name, it in file.READERS.items()}
