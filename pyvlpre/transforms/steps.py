"""Running one step of a pipeline, in the way that its kind allows."""

import copy
import functools
import types
from typing import Any

import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from pyvlpre.tracing.lazy import Lazy
from pyvlpre.transforms import swapping, tensors
from pyvlpre.transforms.call import Borrowed, PipelineTrace, current
from pyvlpre.transforms.covers import bare, cover_for, tagged_classes
from pyvlpre.transforms.images import StandIn
from pyvlpre.transforms.kinds import TABLES, Kind, entry_of, is_of_a_library, is_plain_data, kind_of
from pyvlpre.transforms.resizing import with_our_resize
from pyvlpre.transforms.samples import mapped, real_if_computed

_METHODS = ("forward", "transform", "_transform", "_call_kernel")  # of torchvision's steps


def run_step(step: Any, /, *inputs: Any, **options: Any) -> Any:
    if not (call := current.get()):
        return step(*inputs, **options)
    if (stock := _stock_of(step)) is None:
        return _on_real_pixels(call, step, inputs, options)
    step = stock
    kind = Kind.OTHER if options else kind_of(step)
    if kind is Kind.CONTAINER:
        return _with_our_steps(step)(*inputs)
    if kind is Kind.OTHER or (kind is Kind.PLAIN_CODE and not _is_plain_input(inputs)):
        return _on_real_pixels(call, step, inputs, options)
    if call.is_in_a_step:  # in somebody's function, which may write to whatever is real
        return _traced(step, kind, inputs)

    given: dict[int, tuple[Any, Any]] = {}
    call.is_in_a_step = True
    try:
        result = _traced(step, kind, mapped(functools.partial(_stand_in, call, given), inputs))
    finally:
        call.is_in_a_step = False
    originals = {id(stand_in): real for real, stand_in in given.values()}
    return mapped(lambda it: originals[id(it)] if id(it) in originals else _kept(call, it), result)


def _stock_of(step: Any) -> Any:
    """A pipeline may hold an accelerated one. None if that gives another result than its stock."""
    if (wishes := vars(type(step)).get("_pyvlpre_wishes")) is None:
        return swapping.unrouted(step)
    return None if wishes.changes_results else step._pyvlpre_stock


def _is_plain_input(value: Any) -> bool:
    """A list or a dict with a real picture may be the caller's, who would see a change to it."""
    if type(value) is tuple:
        return all(map(_is_plain_input, value))
    if type(value) in (list, dict):
        leaves = [bare(it) for it in tree_leaves(value)]
        return all(isinstance(it, StandIn | Lazy | int | float | str) for it in leaves)
    if (
        isinstance(value, torch.Tensor)
        and type(bare(value)) is not Lazy
        and value.dtype == torch.uint8
    ):
        return tensors.can_borrow(value)  # or else it may be a view of a picture
    return isinstance(value, StandIn) or StandIn.can_stand_for(type(value)) or is_plain_data(value)


def _traced(step: Any, kind: Kind, inputs: tuple[Any, ...]) -> Any:
    if kind is Kind.GEOMETRY:
        return step(*inputs)
    if kind is Kind.POINTWISE and len(inputs) == 1:
        return tensors.remembering(step, lambda it: _twin(step, it)(it), inputs[0])
    if kind is Kind.PLAIN_CODE:
        if isinstance(step, types.FunctionType | types.BuiltinFunctionType | functools.partial):
            return swapping.in_plain_code(run_step, step)(*inputs)
        return swapping.in_plain_code(run_step, entry_of(step))(step, *inputs)
    if not isinstance(step, torch.nn.Module):
        return swapping.in_a_library(type(step).__call__)(step, *inputs)
    twin = _twin(step, inputs)
    for name in _METHODS:
        if method := getattr(type(step), name, None):
            vars(twin)[name] = types.MethodType(swapping.in_a_library(method), twin)
    try:
        return twin(*inputs)
    finally:
        vars(twin).clear()  # its methods refer to it


def _twin(step: Any, inputs: Any = ()) -> Any:
    """A shallow copy. v2 looks a fill or a dtype up by its input's class, so ours are added."""
    vars(twin := object.__new__(type(step))).update(vars(step))
    for name in TABLES:
        if isinstance(by_class := vars(twin).get(name), dict) and set(by_class) != {"others"}:
            pairs = [(Lazy, torch.Tensor), (StandIn, Image.Image)]
            pairs += [(cover_for(it), it) for it in tagged_classes()]
            pairs += [(type(it), it.__class__) for it in tree_leaves(inputs)]
            vars(twin)[name] = extended = copy.copy(by_class)
            extended.update({ours: by_class[it] for ours, it in pairs if it in by_class})
    return twin


def _with_our_steps(container: Any) -> Any:
    def ours(step: Any) -> Any:
        return functools.partial(run_step, step)

    twin = _twin(container)
    if isinstance(container, torch.nn.Sequential):
        vars(twin)["_modules"] = {name: ours(it) for name, it in container._modules.items()}
    elif type(container).__name__ == "Lambda":
        vars(twin)["lambd"] = ours(container.lambd)
    else:
        vars(twin)["transforms"] = [ours(it) for it in container.transforms]
    return twin


def _stand_in(call: PipelineTrace, given: dict[int, tuple[Any, Any]], value: Any) -> Any:
    """`given` is told each real value and its stand-in."""
    if type(value) is Lazy:
        return value
    if id(value) not in given:
        real = value.image if isinstance(value, StandIn) and not value.buffer else value
        if StandIn.can_stand_for(type(real)):
            given[id(value)] = value, StandIn.around(real, call)
        elif tensors.can_borrow(value):
            given[id(value)] = value, tensors.borrowed(call, value)
        else:
            return value
        call.has_pictures = True
    return given[id(value)][1]


def _kept(call: PipelineTrace, value: Any) -> Any:
    """Between two steps, only what is yet to be computed has a stand-in."""
    if type(lazy := bare(value)) is Lazy and isinstance(lazy.buffer, Borrowed):
        call.settle()  # a view of an input, which may get no stand-in in the next step
    return real_if_computed(value)


def _on_real_pixels(call: PipelineTrace, step: Any, inputs: Any, options: dict[str, Any]) -> Any:
    """Somebody's own code still gets our resize."""

    def real(value: Any) -> Any:
        if isinstance(value, StandIn):
            value.touch()
        return real_if_computed(value)

    call.note(getattr(step, "__name__", type(step).__name__))
    call.settle()
    inputs, options = mapped(real, inputs), options and mapped(real, options)
    token = current.set(None)
    try:
        if is_of_a_library(type(step)):
            return step(*inputs, **options)
        return with_our_resize(step, inputs, options)
    finally:
        current.reset(token)
