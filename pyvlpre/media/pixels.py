"""A decoded picture, described where it lies. Media produces these and back ends read them."""

import functools
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyvlpre.plan import Size
from pyvlpre.plan.stages import Box


class Plane(NamedTuple):
    """One channel. The offset is from the lowest byte of `memory`; strides are in bytes."""

    memory: Any  # a buffer, a contiguous uint8 tensor on any device, `Apart` or `Coded`
    offset: int
    x_stride: int
    y_stride: int


_plane = functools.partial(tuple.__new__, Plane)  # without a call of Python code


def moved(planes: Sequence[Plane], copies: Mapping[int, Any]) -> tuple[Plane, ...]:
    """The same in copies of their memory, which are given by the `id` of the original."""
    return tuple([_plane((copies.get(id(it.memory), it.memory), *it[1:])) for it in planes])


class YuvMatrix(NamedTuple):
    """See yuv_to_rgb in csrc/core/pixels.h."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int


class Orientation(NamedTuple):
    """How to show stored pixels: first swap the axes, then reverse them."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def of_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transpose else size


UPRIGHT = Orientation()
BY_EXIF_NUMBER = {
    1: UPRIGHT,
    2: Orientation(flip_x=True),
    3: Orientation(flip_x=True, flip_y=True),
    4: Orientation(flip_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_x=True),
    7: Orientation(transpose=True, flip_x=True, flip_y=True),
    8: Orientation(transpose=True, flip_y=True),
}
EXIF_NUMBERS = {it: number for number, it in BY_EXIF_NUMBER.items()}


class Pixels(NamedTuple):
    size: Size
    planes: tuple[Plane, ...]  # R, G, B; or with a matrix Y and, at half the size, U and V
    matrix: YuvMatrix | None = None
    stack_height: int = 1  # a stack is several pictures that lie alike, `stack_stride` bytes apart
    stack_stride: int = 0

    def part(self, first: int, count: int) -> "Pixels":
        """Some of a stack's pictures."""
        if count == self.stack_height:
            return self
        gap = first * self.stack_stride
        planes = [_plane((memory, at + gap, *strides)) for memory, at, *strides in self.planes]
        return Pixels(self.size, tuple(planes), self.matrix, count, self.stack_stride)

    def moved(self, copies: Mapping[int, Any]) -> "Pixels":
        return self._replace(planes=moved(self.planes, copies))

    def cropped(self, region: Box | None) -> "Pixels":
        """A view of the same memory. With a matrix, all four of the region's numbers are even."""
        if not region:
            return self
        left, top, width, height = region
        planes = []
        for channel, plane in enumerate(self.planes):
            subsampling = 2 if self.matrix and channel else 1
            moved = left // subsampling * plane.x_stride + top // subsampling * plane.y_stride
            planes.append(plane._replace(offset=plane.offset + moved))
        return self._replace(size=(width, height), planes=tuple(planes))

    def oriented(self, orientation: Orientation) -> "Pixels":
        """A view of the same memory."""
        if orientation == UPRIGHT:
            return self
        width, height = orientation.of_size(self.size)
        planes = []
        for channel, (memory, offset, x_stride, y_stride) in enumerate(self.planes):
            subsampling = 2 if self.matrix and channel else 1
            if orientation.transpose:
                x_stride, y_stride = y_stride, x_stride
            if orientation.flip_x:
                offset, x_stride = offset + (width // subsampling - 1) * x_stride, -x_stride
            if orientation.flip_y:
                offset, y_stride = offset + (height // subsampling - 1) * y_stride, -y_stride
            planes.append(Plane(memory, offset, x_stride, y_stride))
        return self._replace(size=(width, height), planes=tuple(planes))


class Apart(NamedTuple):
    """The memory of a stack whose pictures are tensors of their own, as if laid end to end."""

    tensors: tuple[Any, ...]
    each: int  # bytes, from a tensor's first to its last

    def flat(self) -> list[Any]:
        return [it.as_strided((self.each,), (1,)) for it in self.tensors]


@dataclass(frozen=True, eq=False)
class Coded:
    """Memory that the CUDA back end will fill with RGB, from a decoder's planes of Y, U and V.

    The planes lie on the GPU, or in pinned memory that nobody will write to again. They are a
    JPEG's, unless `colours` or `matrix` tells how to convert P010; see csrc/cuda/conversion.h.
    """

    size: Size
    planes: Sequence[Plane]
    halves: tuple[bool, bool] = (True, True)  # whether U and V have half the width, and the height
    colours: Sequence[int] | None = None
    matrix: Sequence[Sequence[int]] | None = None
    tables: Any = None  # which then take its levels to sRGB

    @property
    def pitch(self) -> int:
        return -(-self.size[0] // 16) * 16

    @property
    def nbytes(self) -> int:
        return 3 * self.pitch * self.size[1]

    @property
    def pixels(self) -> Pixels:
        return strided(self, self.size, (self.pitch, 1, self.pitch * self.size[1]))


# Pictures with their numbers, in groups, as they are decoded. A stack has the number of its first.
Arrivals = Generator[list[tuple[int, Pixels]], None, None]


def strided_planes(
    memory: Any, strides: tuple[int, int, int], offset: int = 0
) -> tuple[Plane, ...]:
    """RGB with the given strides between rows, pixels and channels."""
    y_stride, x_stride, channel_stride = strides
    return (
        _plane((memory, offset, x_stride, y_stride)),
        _plane((memory, offset + channel_stride, x_stride, y_stride)),
        _plane((memory, offset + 2 * channel_stride, x_stride, y_stride)),
    )


def strided(memory: Any, size: Size, strides: tuple[int, int, int], offset: int = 0) -> Pixels:
    return Pixels(size, strided_planes(memory, strides, offset))
