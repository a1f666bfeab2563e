"""Keeps a forked child from freeing its parent's decoders.

A decoder that is freed waits for its threads, and those of the parent do not exist in the child. An
exception's traceback can keep a decoder long after its file was closed, until the child drops the
exception or collects garbage.
"""

import ctypes
import os
import weakref

_owners: "weakref.WeakSet[object]" = weakref.WeakSet()


def keep_in_children(owner: object) -> None:
    """For as long as it lives here, a child gets a reference to it that is never dropped."""
    _owners.add(owner)


def _keep_all() -> None:
    for owner in _owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    _owners.clear()


os.register_at_fork(after_in_child=_keep_all)
