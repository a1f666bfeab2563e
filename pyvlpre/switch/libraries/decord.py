"""decord's `VideoReader`. It still opens and describes the file, but we give the frames."""

import contextlib
import functools
import io
import os
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls
from pyvlpre.switch.patches import Patches, check_parameters, check_version, switched_off

_KIND = "decord's VideoReader"
_READING, _MOVING = ("next", "get_batch"), ("seek", "seek_accurate", "skip_frames")
_LEAST_BYTES = 1 << 15

_CURSOR = "_pyvlpre_cursor"  # the reader's attribute that holds it, or why there is none

_cursors = weakref.WeakSet[Any]()  # those in use


def patch(module: ModuleType, patches: Patches) -> None:
    check_version(module.__version__, "0.6", "0.6")
    cls = module.VideoReader
    check_parameters(cls.__init__, "self uri ctx width height num_threads fault_tol")
    patches.on_undo(_hand_back)
    patches.hook(cls, "__init__", _open)
    for name in _READING + _MOVING:
        patches.hook(cls, name, functools.partial(_method, name))


def _open(stock: Callable[..., Any], reader: Any, uri: Any, *args: Any, **options: Any) -> None:
    content = bytes(uri.read()) if hasattr(uri, "read") else uri
    stock(reader, uri if content is uri else io.BytesIO(content), *args, **options)
    cursor: Any
    if isinstance(content, str) and not os.path.isfile(content):  # noqa: PTH113
        cursor = "it is not a local file"
    elif (os.stat(content).st_size if content is uri else len(content)) < _LEAST_BYTES:  # noqa: PTH116
        cursor = "the file is small"
    elif not (cursor := calls.lack_of("integrations.decord._cursor")):
        from pyvlpre.integrations.decord._cursor import Cursor

        attempt = functools.partial(calls.attempt, _KIND, subject=content)
        _cursors.add(cursor := Cursor(content, _Unpatched(reader), attempt, *args, **options))
    vars(reader)[_CURSOR] = cursor


class _Unpatched:
    def __init__(self, reader: Any) -> None:
        self._reader = weakref.ref(reader)

    def __getattr__(self, name: str) -> Any:
        def method(*args: Any) -> Any:
            from decord import VideoReader

            with switched_off():
                return getattr(VideoReader, name)(self._reader(), *args)

        return method


def _method(name: str, stock: Callable[..., Any], reader: Any, /, *args: Any, **more: Any) -> Any:
    if (cursor := vars(reader).get(_CURSOR, "")) in _cursors:
        return getattr(cursor, name)(*args, **more)
    if name in _READING:
        is_told = cursor and isinstance(cursor, str)
        calls.count(_KIND, cursor if is_told else "it was opened while the switch was off")
    return stock(reader, *args, **more)


def _hand_back() -> None:
    """Readers that are still open go on from where we have left them."""
    while _cursors:
        if (cursor := _cursors.pop()).process == os.getpid():  # decord's threads are not inherited
            with contextlib.suppress(Exception):  # which its next call will meet again
                cursor.move_stock()
