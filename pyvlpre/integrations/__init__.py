"""Drop-ins for other projects' code. Each is imported when it is first named."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["dali", "decord", "deepseek_vl", "internvl", "lmdeploy", "qwen_vl_utils", "ray", "vllm"]

if TYPE_CHECKING:
    from pyvlpre.integrations import (
        dali,
        decord,
        deepseek_vl,
        internvl,
        lmdeploy,
        qwen_vl_utils,
        ray,
        vllm,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
