"""Changes to one library, which can be undone."""

import contextlib
import contextvars
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

Hook = Callable[..., Any]  # it is given the stock function, and then that function's arguments

_ABSENT = object()
_is_off = contextvars.ContextVar("off", default=False)


class Misfit(Exception):
    """The installed version is not one that the patches are known to fit."""


class Patches:
    def __init__(self, tell_of_misfit: Callable[[str, str], None]) -> None:
        self._tell, self._is_undone = tell_of_misfit, False
        self._undoings: list[Callable[[], None]] = []

    @contextlib.contextmanager
    def fitting(self, package: str) -> Iterator[None]:
        """After any error the library is left alone, since the program must go on."""
        try:
            yield
        except Exception as error:
            self.undo()
            self._tell(package, str(error) if isinstance(error, Misfit) else repr(error))

    def put(self, owner: Any, name: str, value: Any) -> None:
        """In a class, a module or a dict. If others replace it in turn, theirs will stay."""
        is_dict = isinstance(owner, dict)
        members = owner if is_dict else vars(owner)
        earlier = members.get(name, _ABSENT)
        assign = owner.__setitem__ if is_dict else functools.partial(setattr, owner)

        def undo() -> None:
            if members.get(name) is value:
                delattr(owner, name) if earlier is _ABSENT else assign(name, earlier)

        assign(name, value)
        self.on_undo(undo)

    def hooked(self, stock: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
        """Whoever still holds it once the patches are undone gets the stock function."""

        @functools.wraps(stock)
        def function(*args: Any, **options: Any) -> Any:
            if self._is_undone or _is_off.get():
                return stock(*args, **options)
            return hook(stock, *args, **options)

        return function

    def hook(self, owner: Any, name: str, hook: Hook) -> None:
        """For a function, or a method that may be static or inherited."""
        stock = getattr(owner, name)
        if name not in vars(owner):
            stock = _inherited(owner, name)
        function = self.hooked(stock, hook)
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        self.put(owner, name, staticmethod(function) if is_static else function)

    def hook_everywhere(self, home: Any, name: str, hook: Hook) -> None:
        """Also in the modules that have imported the function by its name."""
        function = self.hooked(stock := getattr(home, name), hook)
        for module in (home, *sys.modules.copy().values()):
            if type(module) is type(sys) and vars(module).get(name) is stock:
                self.put(module, name, function)

    def on_undo(self, action: Callable[[], None]) -> None:
        self._undoings.append(action)

    def undo(self) -> None:
        self._is_undone = True
        while self._undoings:
            self._undoings.pop()()


def _inherited(cls: Any, name: str) -> Callable[..., Any]:
    """It follows later changes to the base class."""

    @functools.wraps(getattr(cls, name))
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(super(cls, self), name)(*args, **options)

    method.__module__, method.__qualname__ = cls.__module__, f"{cls.__qualname__}.{name}"
    return method


@contextlib.contextmanager
def switched_off() -> Iterator[None]:
    """For this thread."""
    token = _is_off.set(True)
    try:
        yield
    finally:
        _is_off.reset(token)


def check_version(version: str, first: str, last: str) -> None:
    """`last` includes all the versions that begin with it."""
    own, least, most = ([int(n) for n in re.findall(r"\d+", it)] for it in (version, first, last))
    if own < least or own[: len(most)] > most:
        known = first if first == last else f"{first} to {last}"
        raise Misfit(f"its version is {version}, and not {known}")


def check_parameters(function: Callable[..., Any], names: str) -> None:
    if list(inspect.signature(function).parameters) != names.split():
        raise Misfit(f"its {function.__name__} has other parameters than {names}")
