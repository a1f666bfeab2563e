"""Acting on a module as soon as it has been imported."""

import sys
from collections.abc import Callable, Container
from types import ModuleType
from typing import Any


class ImportHook:
    """For `sys.meta_path`. It finds nothing itself, but asks the finders that follow it."""

    def __init__(self, names: Container[str], imported: Callable[[ModuleType], None]) -> None:
        self.names, self.imported = names, imported

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self.names or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self)
                return spec
        return None


class _Loader:
    """The module is left with its real loader."""

    def __init__(self, real: Any, hook: ImportHook) -> None:
        self._real, self._hook = real, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        if self._hook in sys.meta_path:
            self._hook.imported(module)
