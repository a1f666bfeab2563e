"""transformers' own methods for resizing and normalising, which need not be traced each time."""

import contextlib
import enum
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch

from pyvlpre.backends.tensors import changed_in_parts
from pyvlpre.plan.resampling import resample
from pyvlpre.processors.call import Call, current
from pyvlpre.processors.fetching import Method
from pyvlpre.processors.keys import PLAIN
from pyvlpre.runtime.caches import Recent
from pyvlpre.tracing.arithmetic import through_table
from pyvlpre.tracing.lazy import Lazy
from pyvlpre.tracing.levels import BYTES
from pyvlpre.tracing.movement import dense_picture
from pyvlpre.tracing.pictures import piece_of
from pyvlpre.tracing.pieces import Chain, Place

GENERIC = ("transformers.image_processing", "transformers.video_processing")
_ITSELF, _UNKNOWN = object(), object()
_ARITHMETIC = ("rescale", "normalize", "_fuse_mean_std_and_rescale_factor")

_views = Recent[Any](1024)
_tables = Recent[Hashable](64)
_with_odd_means = weakref.WeakSet[type]()  # classes that may keep means of another type
_resizes = Recent[tuple[str, bool, bool]](64)  # mode, antialias, and whether the channels end last


def _is_of_transformers(method: Any) -> bool:
    """Whether it is one of its base classes'."""
    return (
        getattr(inspect.unwrap(method), "__globals__", {}).get("__name__", "").startswith(GENERIC)
    )


def _has_generic_arithmetic(call: Call, processor: Any) -> bool:
    if (key := id(processor)) not in call.generic:
        methods = [getattr(processor, it, None) for it in _ARITHMETIC]
        call.generic[key] = all(_is_of_transformers(it) for it in methods if it)
    return call.generic[key]


def _form_of(settings: Iterable[Any]) -> Hashable:
    """None unless they are all numbers, flags and sizes."""
    forms: list[Any] = []
    for it in settings:
        if (kind := type(it)) in PLAIN:
            forms += kind, it
            continue
        if kind is tuple or kind is list:
            values = tuple(it)
        elif kind.__name__ == "SizeDict":
            values = tuple(it.__dict__.values())
        elif isinstance(it, enum.Enum):
            values = (it._value_,)
        else:
            return None
        for value in values:
            if type(value) not in PLAIN:
                return None
        forms += kind, values
    return tuple(forms)


def center_crop(stock: Method, *args: Any, **options: Any) -> Any:
    return _as_before(stock, args, options)


def _as_before(stock: Method, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Some classes resize and crop each tile, which has its size already. A view that the method
    has given for a place is what it will give for it again."""
    image = args[0] if args else options.get("image")
    call = current.get()
    if not (call and type(image) is Lazy and image.buffer.real is None):
        return stock(*args, **options)
    settings = _form_of([it for it in (*args, *options.values()) if it is not image])
    if settings is None:
        return stock(*args, **options)
    key = stock.func, image.place, image.buffer.dtype, len(args), *options, settings
    if (known := _views.get(key)) is _ITSELF:
        return image
    if known and known[1] == image.place and not call.trace.is_exposed:
        return image  # transformers never changes a view's shape in place
    if known:
        return call.trace.spent(stock.func, Lazy.of(image.buffer, *known))
    pieces, result = image.buffer.pieces, stock(*args, **options)
    is_view = (
        type(result) is Lazy and result.buffer is image.buffer and result.buffer.pieces is pieces
    )
    if is_view and _is_of_transformers(stock.func):
        _views.put(key, _ITSELF if result is image else (result.shadow, result.place))
    return result


def rescale_and_normalize(stock: Method, images: Any, *args: Any, **options: Any) -> Any:
    """Some classes call it for each tile, and tracing it every time would take half of the call.
    transformers' own arithmetic is known to map each level of each channel to one value."""

    def normalised(pixels: Any) -> Any:
        return stock(pixels, *args, **options)

    call, processor, settings = current.get(), stock.args[0], (*args, *options.values())
    if not (call and type(images) in (Lazy, torch.Tensor)):
        return normalised(images)
    asked = _form_of(settings)
    if asked is None or not _has_generic_arithmetic(call, processor):
        return normalised(images)
    if call.trace.copy_of and any(it is True for it in settings):
        images = call.trace.copy_of(images)  # one of the two steps is on, so it will be copied
    if type(images) is not Lazy:
        return changed_in_parts(images, normalised)
    if (key := call.tables.get(asked := (id(processor), *options, asked), _UNKNOWN)) is _UNKNOWN:
        key = _remembered_values((stock.func, *asked[1:]), processor, normalised)
        call.tables[asked] = key
    return through_table(images, key, normalised) if key else normalised(images)


def _remembered_values(asked: Hashable, processor: Any, function: Callable[[Any], Any]) -> Hashable:
    """Under torch's usual settings, the method and its arguments determine them."""
    if torch.get_default_dtype() != torch.float32 or torch.is_autocast_enabled("cpu"):
        _with_odd_means.add(type(processor))
    if type(processor) in _with_odd_means:
        return _values_of(function)
    return _tables.get(asked) or _tables.put(asked, _values_of(function))


def _values_of(function: Callable[[Any], Any]) -> Hashable:
    """What it makes of every level. A processor's settings do not tell that, since it keeps the
    means that it has once made. None if it refuses three channels."""
    with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError, ValueError):
        table = function(BYTES.values[:, None].clone())
        values = table.contiguous().view(torch.uint8).numpy().tobytes()
        return table.dtype, values, torch.get_default_dtype()
    return None


def resize(stock: Method, *args: Any, **options: Any) -> Any:
    """To a stated height and width, torchvision treats whole pictures of any size alike. So the
    filter and the order in memory that it has chosen for one are those for the next."""
    image = args[0] if args else options.get("image")
    size: Any = args[1] if len(args) > 1 else options.get("size")
    is_stated = type(size).__name__ == "SizeDict" and size.height is not None
    if not (is_stated and type(image) is Lazy and (call := current.get())):
        return _as_before(stock, args, options)
    shape, strides, _ = image.place
    is_resized = shape[-2:] != (size.height, size.width)
    if not (is_resized and (target := _stated(size)) and (source := _whole_picture(image))):
        return _as_before(stock, args, options)
    given = {name: it for name, it in options.items() if name not in ("image", "size")}
    if (settings := _form_of([*args[2:], *given.values()])) is None:
        return stock(*args, **options)
    trace, leading = call.trace, len(shape) > 3 and strides[0] == image.numel()
    key = stock.func, len(shape), leading, strides[-1], *given, settings
    if known := _resizes.get(key):
        stage = resample(source.size, target, known[0], "torchvision", antialias=known[1])
        meta, place = dense_picture(len(shape), target, known[2])
        return trace.spent(stock.func, trace.new(meta, [piece_of(source.then(stage), place)]))

    before, result = len(trace.filters), stock(*args, **options)
    made = type(result) is Lazy and _whole_picture(result)
    if made and len(trace.filters) == before + 1 and _is_of_transformers(stock.func):
        (mode, antialias), is_last = trace.filters[-1], result.place.strides[-1] == 3
        stage = resample(source.size, target, mode, "torchvision", antialias=antialias)
        meta, _ = dense_picture(len(shape), target, is_last)
        if made == source.then(stage) and meta.stride() == result.place.strides:
            _resizes.put(key, (mode, antialias, is_last))
    return result


def _stated(size: Any) -> tuple[int, int] | None:
    """The width and the height, if a `SizeDict` has nothing else."""
    width, height = size.width, size.height
    is_whole = type(width) is int and type(height) is int and width > 4 and height > 4
    values = list(vars(size).values())
    return (width, height) if is_whole and values.count(None) == len(values) - 2 else None


def _whole_picture(x: Lazy) -> Chain | None:
    """The one picture of bytes that it is, if that is planar or interleaved, and has no gaps."""
    shape, strides, start = x.place
    if x.buffer.real is not None or shape[:-2] not in ((3,), (1, 3)) or min(shape[-2:]) <= 4:
        return None
    (box, source, levels), *others = x.buffer.read()
    height, width = shape[-2:]
    if others or start or levels is not BYTES or not source or source.size != (width, height):
        return None
    is_dense = strides[-3:] in ((width * height, width, 1), (1, 3 * width, 3))
    view = Place((1, *shape[-3:]), (0, *strides[-3:]))
    return source if is_dense and box == piece_of(source, view).box else None
