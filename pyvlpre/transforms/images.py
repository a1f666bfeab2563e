"""The stand-in for a PIL image. It records Pillow's geometry, as the tracer's pieces."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image

from pyvlpre.errors import Unsupported
from pyvlpre.media.image import internals, native
from pyvlpre.media.image.pictures import Picture
from pyvlpre.media.image.pillow import pillow_pixels
from pyvlpre.media.image.resizing import MODES, checked_size, stage_for
from pyvlpre.plan import Size
from pyvlpre.plan.refusals import UNUSUAL, refusals, whole_numbers
from pyvlpre.tracing.lattice import lattice_of
from pyvlpre.tracing.lazy import Buffer
from pyvlpre.tracing.levels import constant
from pyvlpre.tracing.pictures import piece_of, resized
from pyvlpre.tracing.pieces import Chain, Contents, Piece, Place, dense, moved, without
from pyvlpre.transforms.call import PipelineTrace, current

_RECORDED = operator.attrgetter("resize", "copy", "convert", "crop", "transpose", "paste")
_TURNS = {  # whether the axes are swapped, and whether x and y are then reversed
    Image.Transpose.FLIP_LEFT_RIGHT: (False, True, False),
    Image.Transpose.FLIP_TOP_BOTTOM: (False, False, True),
    Image.Transpose.ROTATE_90: (True, False, True),
    Image.Transpose.ROTATE_180: (False, True, True),
    Image.Transpose.ROTATE_270: (True, True, False),
    Image.Transpose.TRANSPOSE: (True, False, False),
    Image.Transpose.TRANSVERSE: (True, True, True),
}


def planes(size: Size) -> Place:
    """How the pieces of an image lie."""
    return dense((1, 3, size[1], size[0]))


def _part(size: Size, left: int, top: int, part: Size) -> Place:
    return Place((1, 3, part[1], part[0]), planes(size).strides, top * size[0] + left)


def _or_by_pillow(record: Callable[..., Any]) -> Any:
    """`record` raises `Unsupported` for what it cannot do, and must then have changed nothing."""

    @functools.wraps(record)
    def method(self: "StandIn", *args: Any, **options: Any) -> Any:
        if self.is_recording:
            try:
                return record(self, *args, **options)
            except Unsupported as error:
                self.touch(f"Pillow's {record.__name__}(), since {error}")
        return getattr(Image.Image, record.__name__)(self, *args, **options)

    return method


class StandIn(internals.Double):
    """With a buffer, its pixels are yet to be computed. Without a call it records nothing, since
    other code may hold its pixels; see Note [Borrowed pixels]."""

    __slots__ = ("buffer", "call")
    buffer: Buffer | None
    call: PipelineTrace | None

    @staticmethod
    def can_stand_for(cls: type) -> bool:
        return issubclass(cls, Image.Image) and _RECORDED(cls) == _RECORDED(Image.Image)

    @staticmethod
    def around(image: Image.Image, call: PipelineTrace | None) -> "StandIn":
        self: StandIn = StandIn.of(image)
        self.buffer, self.call = None, call
        return self

    @property
    def is_recording(self) -> bool:
        return self.call is not None and not self.call.is_over

    def touch(self, cause: str = "the use of a PIL image's pixels") -> None:
        call, self.call = self.call, None
        if call and not self.buffer:
            call.note(cause)
            call.settle()
        elif call and self.buffer and self.buffer.real is None:
            call.realise([self.buffer], cause)
        self.take_pixels()

    def take_pixels(self) -> None:
        """From its buffer, if that has been computed."""
        if self.buffer and self.buffer.real is not None:
            bands = self.buffer.real.numpy().reshape(3, -1)[: len(self.mode)]
            grey = [Image.frombuffer("L", self.size, it, "raw", "L", 0, 1) for it in bands]
            self.image.im = (Image.merge("RGB", grey) if self.mode == "RGB" else grey[0].copy()).im
            self.buffer = None

    def pieces(self) -> Sequence[Piece]:
        """A file is decoded here, where Pillow would report its faults."""
        self.take_pixels()
        if self.buffer:
            return self.buffer.read()
        native.load(self.image)
        if self.mode not in MODES or 0 in self.size:
            raise Unsupported(f"the image has the mode {self.mode} or no pixels")
        assert self.call
        load = functools.partial(pillow_pixels, internals.alias(self.image))
        root = self.call.recording.add([Picture("the image", self.size, load, in_memory=True)])
        return [piece_of(Chain(root), planes(self.size))]

    def _made(self, size: Size, pieces: Sequence[Piece], mode: str | None = None) -> "StandIn":
        assert self.call
        return _recorded(self.call, internals.hollow(mode or self.mode, size, self.info), pieces)

    @_or_by_pillow
    def resize(self, *args: Any, **options: Any) -> Image.Image:
        with refusals():
            stage = stage_for(self.size, *args, **options)
        pieces = self.pieces()
        if stage.size == self.size and not stage.edges:
            return self._made(self.size, pieces)
        shape: Any = planes(self.size).shape
        contents = Contents(pieces, math.prod(shape), torch.uint8)
        return self._made(stage.size, resized(contents, shape, planes(stage.size), stage))

    @_or_by_pillow
    def copy(self) -> Image.Image:
        pieces = self.pieces()
        return self._made(self.size, pieces)

    @_or_by_pillow
    def convert(self, mode: Any = None, *args: Any, **options: Any) -> Image.Image:
        if args or options or mode not in ("RGB", self.mode):
            raise Unsupported("it is not a plain conversion to RGB")
        if self.mode in MODES and (mode == self.mode or "transparency" not in self.info):
            pieces = self.pieces()
            return self._made(self.size, pieces, mode)
        if self.buffer:
            raise Unsupported("the image has a transparent colour")
        return StandIn.around(self.image.convert(mode), self.call)  # which is part of decoding

    @_or_by_pillow
    def crop(self, box: Any = None) -> Image.Image:
        with refusals():
            left, top, right, bottom = map(round, (0, 0, *self.size) if box is None else box)
        size, pieces = checked_size((right - left, bottom - top)), self.pieces()
        left, top = whole_numbers((left, top))
        if min(left, top) >= 0 and right <= self.width and bottom <= self.height:
            return self._made(size, moved(pieces, _part(self.size, left, top, size), planes(size)))
        result = self._made(size, _filled(size, (0, 0, 0)))
        result._paste(pieces, self.size, -left, -top)
        return result

    @_or_by_pillow
    def transpose(self, method: Any) -> Image.Image:
        if not isinstance(method, int) or method not in _TURNS:
            raise Unsupported(UNUSUAL)
        pieces, (swaps, flips_x, flips_y) = self.pieces(), _TURNS[Image.Transpose(method)]
        width, height = size = self.size[::-1] if swaps else self.size
        across, down = -1 if flips_x else 1, -width if flips_y else width
        start = flips_x * (width - 1) + flips_y * (height - 1) * width
        strides = (*planes(size).strides[:2], *((across, down) if swaps else (down, across)))
        old = planes(self.size)
        return self._made(size, moved(pieces, old, Place(old.shape, strides, start)))

    @_or_by_pillow
    def paste(self, im: Any, box: Any = None, mask: Any = None) -> None:
        self.take_pixels()
        if not self.buffer or mask is not None or not isinstance(im, StandIn) or im is self:
            raise Unsupported("it does more than put one picture on another that it has made")
        corner = whole_numbers((0, 0) if box is None else box if type(box) is tuple else [None])
        if im.call is not self.call or im.mode != self.mode or len(corner) != 2:
            raise Unsupported(UNUSUAL)
        self._paste(im.pieces(), im.size, *corner)

    def _paste(self, pieces: Sequence[Piece], size: Size, left: int, top: int) -> None:
        assert self.buffer
        x, y = max(left, 0), max(top, 0)
        seen = min(left + size[0], self.width) - x, min(top + size[1], self.height) - y
        if min(seen) > 0:
            place = _part(self.size, x, y, seen)
            pasted = moved(pieces, _part(size, x - left, y - top, seen), place)
            self.buffer.pieces = without(self.buffer.pieces, place) + pasted
            self.buffer.may_be_padded = True


def _recorded(call: PipelineTrace, hollow: Image.Image, pieces: Sequence[Piece]) -> StandIn:
    result = StandIn.around(hollow, call)
    result.buffer = Buffer(call, dense(planes(hollow.size).shape), torch.uint8, pieces)
    return result


def _filled(size: Size, colour: Sequence[int]) -> list[Piece]:
    area = size[0] * size[1]
    return [
        Piece(lattice_of(channel * area, 0, [(area, 1, 0)]), None, constant(level, torch.uint8))
        for channel, level in enumerate(colour)
    ]


def new(stock: Callable[..., Any], mode: Any, size: Any, color: Any = 0) -> Image.Image:
    """`Image.new`, for a ground that a picture will be pasted on."""
    if (call := current.get()) and mode in MODES and color is not None:
        with contextlib.suppress(Unsupported):
            size, colour = checked_size(size), stock(mode, (1, 1), color).convert("RGB").tobytes()
            return _recorded(call, internals.hollow(mode, size, {}), _filled(size, colour))
    return stock(mode, size, color)
