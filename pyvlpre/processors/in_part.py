"""The route of a call that is traced in part: torch goes on with real pixels, which we compute.

Usually that begins in mid-trace, at an operation that has no plan. Two things show only when it is
too late for that, so there the call starts again, and only its loading is native.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from pyvlpre.pipeline.recording import Recording
from pyvlpre.processors.call import Call, is_stock
from pyvlpre.processors.keys import functions_of
from pyvlpre.runtime import randomness
from pyvlpre.tracing.lazy import Exhausted, needs_real_tensors
from pyvlpre.tracing.lowering import Lowered
from pyvlpre.tracing.pieces import Contents

T = TypeVar("T")

_LONG_LOOP = "a loop over so many parts of a picture"
_COMPILED_CODE = "compiled code that is given the pixels"
_with_compiled_code = weakref.WeakSet[type]()


def computed(recording: Recording, counts: bool, tensors: Sequence[Contents]) -> list[torch.Tensor]:
    """What an operation without a plan is given. While counting, the pixels have no values."""
    if counts and any(piece.source for it in tensors for piece in it.pieces):
        return [torch.empty(it.length, dtype=it.dtype, device="meta") for it in tensors]
    return recording.midway(tensors)


def restarting(
    processor: Any,
    given: Sequence[Any],
    drawn: randomness.State | None,
    attempt: Callable[[str], T],
) -> T:
    """`attempt` is told the reason, if only its loading can be native."""
    cls = type(processor)
    if not is_stock(processor) and (cls in _with_compiled_code or _names_dlpack(cls)):
        return attempt(_COMPILED_CODE)
    try:
        return attempt("")
    except Exhausted:
        reason = _LONG_LOOP
    except Exception as error:
        is_used_up = any(isinstance(it, Iterator) and not hasattr(it, "seek") for it in given)
        if is_used_up or not needs_real_tensors(error):
            raise
        _with_compiled_code.add(cls)
        reason = _COMPILED_CODE
    if drawn:
        randomness.rewind(drawn)
    return attempt(reason)


def _names_dlpack(cls: type) -> bool:
    """That spares the usual case a first try, whose effects could not all be undone."""
    return any("to_dlpack" in it.__code__.co_names for it in functions_of(*cls.__mro__))


def obstacles_of(call: Call, lowered: Lowered) -> list[str]:
    """Why a call that has returned is native only in part, if it is."""
    obstacles = [f"it has no plan for {it}" for it in call.trace.obstacles]
    if lowered.leftovers:
        obstacles.append("the kernels cannot write its layout or its type")
    if not call.recording.media:
        obstacles.append("it does not load its inputs as transformers' own classes do")
    return obstacles
