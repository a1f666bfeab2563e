"""Images of every accepted kind: the size first, the pixels later and in parallel."""

import contextlib
import functools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from pyvlpre.errors import MediaError, SourceTypeError
from pyvlpre.media.arrays import Array, array_pixels, copied, is_array, stack_on_a_gpu
from pyvlpre.media.colour import converts
from pyvlpre.media.image import formats, internals, native, pillow
from pyvlpre.media.image.showing import AS_IT_IS, Showing, conversion_of, square_size
from pyvlpre.media.pixels import UPRIGHT, Apart, Orientation, Pixels
from pyvlpre.media.source import Source, SourceLike, as_source, is_source, path_source
from pyvlpre.plan import Size
from pyvlpre.plan.stages import Box
from pyvlpre.runtime import limits, logger

ImageLike = SourceLike | Image.Image | Array

_MANY = 8  # files


class Style(NamedTuple):
    """Loaders disagree about metadata and transparency, and a drop-in follows its original."""

    exif: bool
    flatten: Callable[[Image.Image], Image.Image]
    own: bool = False  # pyvlpre's API, which ignores Pillow's switches and warns of lost pages
    converts: bool = False  # colours to sRGB
    squares: bool = False  # pixels of another shape

    def showing(self, image: Image.Image, file: Any, name: str) -> Showing:
        """An image that has been made from another keeps its `info`, whatever its new shape."""
        if not (self.converts or self.squares) or not (image.format or image.info):
            return AS_IT_IS
        info = pillow.info_of(image, file)
        if size := square_size(image, info) if self.squares and image.format else None:
            limits.check_size(size, name)
        return Showing(conversion_of(image.mode, info) if self.converts else None, size)


AS_SHOWN = Style(exif=True, flatten=pillow.as_shown, own=True, converts=True, squares=True)
AS_STORED = Style(exif=False, flatten=lambda image: image)  # Image.open(...).convert("RGB")


def own_style(color: str) -> Style:
    return AS_SHOWN if converts(color) else AS_SHOWN._replace(converts=False)


class Picture(NamedTuple):
    name: str
    size: Size
    load: Callable[[], Pixels]
    in_memory: bool  # loading costs next to nothing
    jpeg: tuple[Source, Orientation] | None = None  # for other decoders, where it is a plain one
    is_stack: bool = False  # see open_images
    showing: Showing = AS_IT_IS  # which `load` does, and other decoders do not
    orientation: Orientation = UPRIGHT  # by which `load` has turned it
    points: tuple[float, float] | None = None  # the size of a PDF's page


Listed = ImageLike | Picture | MediaError


def list_images(
    values: ImageLike | Iterable[ImageLike],
    layout: str | None = None,
    style: Style = AS_SHOWN,
    sizes_only: bool = False,
) -> list[Listed]:
    """One image, several, or an array with a leading batch axis.

    An iterator may change or close an item when it is asked for the next, so each of its items is
    opened at once, and takes its own copy of the file or the pixels unless `sizes_only`.
    """
    several: Any = values
    if isinstance(values, np.ndarray) and values.dtype.kind in "OTU":  # of paths, say
        several = values.ravel().tolist()
    elif is_array(values):
        several = values if values.ndim == 4 else [values]
    elif isinstance(values, Image.Image) or is_source(values) or not isinstance(values, Iterable):
        several = [values]
    elif not isinstance(values, list | tuple):
        several = (
            _taken(it, layout, style, f"image {n}", sizes_only) for n, it in enumerate(values)
        )
    listed = list(several)
    if not listed:
        raise ValueError("there are no images")
    return listed


def _taken(value: Any, layout: str | None, style: Style, label: str, sizes_only: bool) -> Listed:
    try:
        if is_source(value):
            return as_source(value, label)  # type: ignore[return-value]
        if is_array(value) and not sizes_only:
            value = copied(value)
        if (
            isinstance(value, Image.Image)
            and not sizes_only
            and (twin := internals.reopened(value))
        ):
            return open_image(twin, layout, style, label)
        picture = open_image(value, layout, style, label)
        return picture if sizes_only or not isinstance(value, Image.Image) else detached(picture)
    except MediaError as error:
        return error


def detached(picture: Picture) -> Picture:
    """A PIL image's pixels as they are now, whatever becomes of the image."""
    pixels = picture.load()
    if isinstance(shared := pixels.planes[0].memory, memoryview):
        pixels = pixels.moved({id(shared): copied(np.asarray(shared))})
    elif not is_array(shared):  # its buffer is a copy
        pixels = pixels.moved({id(shared): np.asarray(memoryview(shared))})
    return picture._replace(load=lambda: pixels, in_memory=True)


def open_images(
    values: ImageLike | Iterable[ImageLike],
    layout: str | None = None,
    style: Style = AS_SHOWN,
    sizes_only: bool = False,
) -> list[Picture]:
    """A batch on a GPU is opened once: the same picture, a stack, stands for each of its images."""
    if isinstance(values, Image.Image):
        return [open_image(values, layout, style, "image 0")]
    if stack := stack_on_a_gpu(values, layout, "image 0"):
        picture = Picture("image 0", stack.size, lambda: stack, in_memory=True, is_stack=True)
        return [picture] * stack.stack_height
    listed = list_images(values, layout, style, sizes_only)
    # An object given twice is opened once: two threads must not load one lazy image.
    opened = _bare_jpegs(listed, style) if len(listed) >= _MANY else {}
    for number, value in enumerate(listed):
        if id(value) not in opened:
            opened[id(value)] = open_image(value, layout, style, f"image {number}")
    return [opened[id(value)] for value in listed]


def _bare_jpegs(values: Sequence[Any], style: Style) -> dict[int, Picture]:
    """By their values' ids: the paths whose headers can be read all at once, without Python."""
    paths = {id(it): os.fsdecode(it) for it in values if isinstance(it, str | os.PathLike)}
    paths = {key: it for key, it in paths.items() if ":" not in it[:5] and it.isprintable()}
    found, most = {}, limits.current().pixels
    for (key, path), size in zip(
        paths.items(), native.bare_jpeg_sizes([*paths.values()]), strict=True
    ):
        if size and math.prod(size) <= most:
            found[key] = _with_header(path_source(path), style, _Header(size))
    return found


def at_hand(name: str, pixels: Pixels) -> Picture:
    return Picture(name, pixels.size, lambda: pixels, in_memory=True)


def turned_part(picture: Picture, region: Box, turn: tuple[bool, bool, bool]) -> Picture | None:
    """A view. None unless the picture is at hand, with a colour for each pixel."""
    if not picture.in_memory or (pixels := picture.load()).matrix:
        return None
    return at_hand(picture.name, pixels.cropped(region).oriented(Orientation(*turn)))


def unstacked(pictures: Sequence[Picture]) -> Sequence[Picture]:
    """With a picture of its own for each image of a stack."""
    if not (first := pictures[0]).is_stack:
        return pictures
    stack = first.load()
    if isinstance(memory := stack.planes[0].memory, Apart):
        parts = [stack.part(0, 1).moved({id(memory): it}) for it in memory.flat()]
    else:
        parts = [stack.part(n, 1) for n in range(len(pictures))]
    return [at_hand(f"image {n}", it) for n, it in enumerate(parts)]


def open_image(
    value: Listed | Source,
    layout: str | None = None,
    style: Style = AS_SHOWN,
    label: str = "the image",
) -> Picture:
    if isinstance(value, MediaError):
        raise value
    if isinstance(value, Picture):
        return value
    if isinstance(value, Image.Image):
        with pillow.reporting(name := str(getattr(value, "filename", "") or label)):
            return _from_pillow(value, style, name)
    if is_array(value):
        return at_hand(label, array_pixels(value, layout, label))
    if not is_source(value):
        raise SourceTypeError(
            f"{label} must be a path, bytes, a binary file, a data URI, a PIL image, an array or a "
            f"tensor, not {type(value).__name__}"
        )
    return _from_source(as_source(value, label), style)


def _from_pillow(image: Image.Image, style: Style, name: str) -> Picture:
    if 0 in (size := image.size):
        raise MediaError(f"{name}: the image is empty: its size is {size}")
    limits.check_size(size, name)
    orientation = pillow.exif_orientation(pillow.opened_elsewhere(image)) if style.exif else UPRIGHT

    showing = style.showing(image, internals.file_of(image), name)
    failures: list[MediaError] = []  # Pillow reports one only once, and then gives half a picture

    def load() -> Pixels:
        if failures:
            raise failures[0]
        try:
            with pillow.reporting(name):
                return showing.pixels(image, style.flatten).oriented(orientation)
        except MediaError as error:
            if internals.is_lazy(image) and not internals.file_of(image):
                error.args = (f"{name}: the PIL image was closed before its pixels were loaded",)
            failures.append(type(error)(*error.args))
            raise

    plain = image.mode in ("RGB", "L") and not internals.is_lazy(image) and showing == AS_IT_IS
    is_copied = size[0] * size[1] > 1 << 22 and orientation != UPRIGHT
    shown = orientation.of_size(showing.size or size)
    is_at_hand = plain and not is_copied
    return Picture(name, shown, load, is_at_hand, showing=showing, orientation=orientation)


class _Header(NamedTuple):
    size: Size  # as stored
    orientation: Orientation = UPRIGHT
    format: str = "JPEG"  # for a JPEG only if it is grey or colour, and not CMYK
    showing: Showing = AS_IT_IS


def _header(source: Source, style: Style) -> _Header:
    with source.open() as file, pillow.reporting(source.name):
        if size := native.bare_jpeg_size(file):
            limits.check_size(size, source.name)
            return _Header(size)
        image = formats.open_header(file, source)
        orientation = pillow.exif_orientation(image) if style.exif else UPRIGHT
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
        format = "JPEG" if is_jpeg else "PNG" * (image.format == "PNG")
        unread = None if format == "PNG" else file  # our own opening has read all of a PNG's
        header = _Header(image.size, orientation, format, style.showing(image, unread, source.name))
        has_more_pages = style.own and formats.has_more_pages(image)
    if has_more_pages:
        warnings.warn(f"{source.name} has several pages; only the first is used", stacklevel=1)
    return header


def _from_source(source: Source, style: Style) -> Picture:
    # The file is opened twice, so that a long list of images does not hold as many descriptors.
    return _with_header(source, style, _header(source, style))


def _with_header(source: Source, style: Style, header: _Header) -> Picture:
    size, orientation, format, showing = header
    jpeg = (source, orientation) if format == "JPEG" and not showing.size else None
    load = functools.partial(_load, source, style, header)
    shown = orientation.of_size(showing.size or size)
    return Picture(source.name, shown, load, False, jpeg, showing=showing, orientation=orientation)


def plain_rgb(source: Source) -> NDArray[np.uint8] | None:
    """[height, width, 3], if our own codecs take the file and no loader would turn or blend it."""
    with contextlib.suppress(MediaError), source.open() as file, pillow.reporting(source.name):
        image = formats.open_header(file, source, only=("JPEG", "PNG"))
        stated = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if image.mode != "RGB" or stated != (1 if "exif" in image.info else None):
            return None
        if image.format == "PNG":
            pixels = native.decode_png(file, image.size)
        else:
            pixels = native.decode_jpeg(file, image.size)
        if isinstance(pixels, Pixels):
            rows, offset, _, stride = pixels.planes[0]
            return np.ndarray((*image.size[::-1], 3), np.uint8, rows, offset, (stride, 3, 1))
    return None


def drafted(picture: Picture, divisor: int) -> Picture:
    """A plain JPEG, with its sides divided by 2, 4 or 8 as it is decoded."""
    load = functools.partial(picture.load, divisor)  # type: ignore[call-arg]
    return picture._replace(size=native.reduced(picture.size, divisor), load=load, jpeg=None)


def _load(source: Source, style: Style, header: _Header, divisor: int = 1) -> Pixels:
    size, orientation, format, showing = header
    with source.open() as file, pillow.reporting(source.name):
        decoded: Pixels | Image.Image | None = None
        if format == "JPEG" and showing.is_by_tables:
            decoded = native.decode_jpeg(file, size, divisor)
        elif format == "PNG" and showing.is_by_tables:
            decoded = native.decode_png(file, size)
        logger.debug("%s: decoded by %s", source.name, "our own codec" if decoded else "Pillow")
        decoded = decoded or _by_pillow(file, source, style, size, divisor)
        if isinstance(decoded, Image.Image):
            decoded = showing.pixels(decoded, style.flatten)
        elif tables := showing.conversion and showing.conversion.tables:
            rows, _, step, _ = decoded.planes[0]
            decoded = tables.converted(decoded, rows if (format, step) == ("JPEG", 3) else None)
    return decoded.oriented(orientation)


def _by_pillow(file: Any, source: Source, style: Style, size: Size, divisor: int) -> Image.Image:
    file.seek(0)
    image = formats.open_header(file, source)
    if divisor > 1:
        image.draft(None, (size[0] // divisor, size[1] // divisor))
    internals.allocate(image)
    internals.load_strictly(image) if style.own else image.load()
    if image.size != native.reduced(size, divisor):
        raise source.error("the image does not have the size that its header gave")
    return image
