"""Where a pipeline's pictures become lazy tensors, and its arithmetic on them."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from pyvlpre.media.image.pictures import open_images
from pyvlpre.runtime.caches import Recent
from pyvlpre.tracing.lattice import Lattice, is_nested, span
from pyvlpre.tracing.lazy import Lazy
from pyvlpre.tracing.levels import Levels
from pyvlpre.tracing.movement import blank, cloned
from pyvlpre.tracing.pictures import piece_of
from pyvlpre.tracing.pieces import Chain, Piece, Place, moved, place_of
from pyvlpre.transforms.call import Borrowed, PipelineTrace
from pyvlpre.transforms.covers import bare, covered, tagged_classes
from pyvlpre.transforms.images import StandIn, planes

_ALL_LEVELS = Image.frombytes("L", (256, 1), bytes(range(256))).convert("RGB")
_outcomes = Recent[tuple[torch.Tensor, list[tuple[Lattice, Levels]], Any]](256)


def can_borrow(value: Any) -> bool:
    """Whether it is a uint8 picture or video on the CPU, with a place for each of its values."""
    if type(value) is not torch.Tensor and type(value) not in tagged_classes():
        return False
    with torch._C.DisableTorchFunctionSubclass():
        if not (value.dtype == torch.uint8 and value.is_cpu and value.layout == torch.strided):
            return False
        shape, strides, _ = place = place_of(value)
    is_picture = len(shape) in (3, 4) and shape[-3] == 3 and 0 not in shape
    return is_picture and 0 not in strides and is_nested(place.box.digits)


def borrowed(call: PipelineTrace, value: Any) -> Any:
    cls = type(value)
    real = value if cls is torch.Tensor else value.as_subclass(torch.Tensor)
    shape, strides, start = place = place_of(real)
    meta = blank((start + span(place.box.digits) + 1,), torch.uint8).as_strided(*place)
    root = call.recording.add(open_images(real.numpy(), "CHW"))
    frames = Place((root.frames, *shape[-3:]), (0, *strides)[-4:], start)
    lazy = Lazy.of(Borrowed(call, meta, piece_of(Chain(root), frames), real), meta, place)
    return lazy if cls is torch.Tensor else covered(lazy, cls)


def _can_stay_lazy(image: Any) -> bool:
    """torch gives a single pixel other strides."""
    if not (isinstance(image, StandIn) and image.is_recording):
        return False
    return image.mode == "RGB" and min(image.size) > 0 and image.size != (1, 1)


def to_tensor(stock: Callable[[Any], Any], pic: Any) -> Any:
    """torchvision's. What it makes of each level is found by calling it."""
    if not _can_stay_lazy(pic):
        return stock(pic)

    def apply(levels: torch.Tensor) -> torch.Tensor:
        return stock(_ALL_LEVELS)[:, 0].gather(1, levels.long())

    key = stock, torch.get_default_dtype()
    pieces = [
        Piece(box, source, levels.after(key, apply, lambda _: (255, None, None)))
        for box, source, levels in pic.pieces()
    ]
    return pic.call.new(blank((3, pic.height, pic.width), pieces[0].levels.dtype), pieces)


def pil_to_tensor(stock: Callable[[Any], Any], pic: Any) -> Any:
    """torchvision's, whose result has its channels last in memory."""
    if not _can_stay_lazy(pic):
        return stock(pic)
    pieces, (width, height), old = pic.pieces(), pic.size, planes(pic.size)
    strides = 1, 3 * width, 3
    meta = cloned((3, height, width), strides, torch.uint8)
    return pic.call.new(meta, moved(pieces, old, Place(old.shape, (0, *strides))))


def remembering(step: Any, run: Callable[[Any], Any], x: Any) -> Any:
    """For a step that maps each level to a value. It does the same to every picture of a size."""
    lazy = bare(x)
    if type(lazy) is not Lazy or lazy.buffer.real is not None or len(lazy.buffer.read()) != 1:
        return run(x)
    (box, source, levels), call = lazy.buffer.pieces[0], lazy.buffer.trace
    key: Any = _settings(step), type(x), lazy.place, box, levels, torch.get_default_dtype()
    if known := _outcomes.get(key):
        meta, parts, cls = known
        made = call.new(meta, [Piece(it, source, own) for it, own in parts])
        return made if cls is Lazy else covered(made, cls)
    made = bare(result := run(x))
    if type(made) is Lazy and made.buffer is not lazy.buffer and made.buffer.real is None:
        parts = [(it.box, it.levels) for it in made.buffer.pieces]
        _outcomes.put(key, (made.shadow, parts, type(result)))
    return result


def _settings(step: Any) -> tuple[Any, ...]:
    own = [it for key, it in vars(step).items() if not key.startswith("_")]
    return type(step).forward, type(step), repr(_exactly(own))


def _exactly(value: Any) -> Any:
    """A tensor prints only four decimals."""
    if isinstance(value, list | tuple):
        return [_exactly(it) for it in value]
    return (value.dtype, value.tolist()) if hasattr(value, "tolist") else value
