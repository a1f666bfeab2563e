"""The switch, which speeds up the libraries of a program that does not know pyvlpre.

Note [A light switch]
It is on in every process of a command, and most of those never see a picture. So no module of this
package imports more than the standard library at its top. Each imports the code that does the work
when a call comes that is worth it.
"""

import _thread
import importlib
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from pyvlpre.switch.imports import ImportHook

if TYPE_CHECKING:
    from pyvlpre.switch.patches import Patches

# Each module that is patched, and the module of `libraries` that does it.
_PATCHED_BY = {
    "PIL.Image": "pillow",
    "PIL.JpegImagePlugin": "pillow",
    "PIL.PngImagePlugin": "pillow",
    "torchvision.transforms.transforms": "torchvision",
    "torchvision.transforms.v2._container": "torchvision",
    "transformers.image_processing_utils": "transformers",
    "qwen_vl_utils.vision_process": "qwen",
    "qwen_omni_utils.v2_5.vision_process": "qwen",
    "decord": "decord",
    "llamafactory.data.mm_plugin": "llamafactory",
    "vllm.plugins": "vllm",
    "lmdeploy.serve.core.vl_async_engine": "lmdeploy",
}
_TOLD = "PYVLPRE_UNFIT"  # the libraries of which the user has been told, for child processes too

_lock = _thread.allocate_lock()
_applied: "dict[str, Patches]" = {}


def install() -> None:
    """Speeds up Pillow, torchvision, transformers, decord and other libraries in this process,
    whether or not they have been imported yet. Their results stay the same."""
    with _lock:
        if _hook in sys.meta_path:
            return
        sys.meta_path.insert(0, _hook)
    for name in _PATCHED_BY:
        if module := sys.modules.get(name):
            _patch(module)


def uninstall() -> None:
    """Gives the libraries their own code back."""
    with _lock:
        if _hook in sys.meta_path:
            sys.meta_path.remove(_hook)
        while _applied:
            _applied.popitem()[1].undo()


def _patch(module: ModuleType) -> None:
    from pyvlpre.switch.patches import Patches

    if earlier := _applied.pop(name := module.__name__, None):  # it has been imported again
        earlier.undo()
    patches = _applied[name] = Patches(_tell_of_misfit)
    library = importlib.import_module(f"{__name__}.libraries.{_PATCHED_BY[name]}")
    with patches.fitting(name.partition(".")[0]):
        library.patch(module, patches)


def _tell_of_misfit(package: str, cause: str) -> None:
    import logging

    if package not in (told := os.environ.get(_TOLD, "").split()):
        os.environ[_TOLD] = " ".join([*told, package])
        logging.getLogger("pyvlpre").warning("pyvlpre leaves %s as it is: %s", package, cause)


_hook = ImportHook(_PATCHED_BY, _patch)
