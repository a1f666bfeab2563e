"""The videos of qwen_vl_utils and qwen_omni_utils. Their images gain through Pillow.

Their own `fetch_video` runs, with whatever constants and readers the program has given them. Only
its reader is told to decode nothing yet, and its resize then does both jobs.
"""

import contextvars
import functools
import importlib.metadata
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from pyvlpre.switch import calls
from pyvlpre.switch.patches import Patches, check_parameters, check_version

_VERSIONS = {"qwen_vl_utils": ("0.0.14", "0.0.14"), "qwen_omni_utils": ("0.0.9", "0.0.9")}

_current = contextvars.ContextVar[Any]("video", default=None)


def patch(module: ModuleType, patches: Patches) -> None:
    package = module.__name__.partition(".")[0]
    check_version(importlib.metadata.version(package), *_VERSIONS[package])
    check_parameters(module.smart_nframes, "ele total_frames video_fps")
    for name in ("torchcodec", "decord"):
        # A program may have put its own reader in the table, which calls the module's.
        stock = getattr(module, function := f"_read_video_{name}")
        patches.hook(module, function, functools.partial(_read, module, name))
        if module.VIDEO_READER_BACKENDS[name] is stock:
            patches.put(module.VIDEO_READER_BACKENDS, name, getattr(module, function))
    real = module.transforms
    functional = _Like(real.functional, resize=patches.hooked(real.functional.resize, _resize))
    patches.put(module, "transforms", _Like(real, functional=functional))
    patches.hook_everywhere(module, "fetch_video", functools.partial(_fetch, f"{package}'s videos"))


class _Like(SimpleNamespace):
    """A module with some other members."""

    def __init__(self, real: ModuleType, **members: Any) -> None:
        super().__init__(_real=real, **members)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_real"), name)


def _fetch(kind: str, stock: Callable[..., Any], ele: Any, *args: Any, **options: Any) -> Any:
    def ours() -> Any:
        from pyvlpre.integrations.qwen_vl_utils._in_place import Fetch

        token = _current.set(fetch := Fetch())
        try:
            result = stock(ele, *args, **options)
        finally:
            _current.reset(token)
        fetch.check_finished()
        return result

    if type(ele) is not dict or calls.lack_of("integrations.qwen_vl_utils._in_place"):
        return stock(ele, *args, **options)
    theirs = functools.partial(stock, dict(ele), *args, **options)  # a reader may change it
    is_file = isinstance(video := ele.get("video"), str)  # a PIL image reports damage only once
    return calls.attempt(kind, ours, theirs, subject=video, is_pure=is_file)


def _read(module: ModuleType, reader: str, stock: Callable[..., Any], ele: Any) -> Any:
    fetch = _current.get()
    return (fetch and fetch.read(module, reader, ele)) or stock(ele)


def _resize(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    fetch = _current.get()
    return fetch.resize(stock, *args, **options) if fetch else stock(*args, **options)
