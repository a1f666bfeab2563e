"""Animated images as videos. Pillow decodes them, always from the start."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from pyvlpre.errors import DamageError, LimitError, MediaError
from pyvlpre.media.colour.signals import Signal
from pyvlpre.media.image import formats, internals, pillow
from pyvlpre.media.image.pictures import AS_SHOWN, AS_STORED, Style
from pyvlpre.media.pixels import UPRIGHT, Pixels
from pyvlpre.media.source import Source
from pyvlpre.media.video.frames import FrameFormat, Framing
from pyvlpre.media.video.index import Request, VideoIndex
from pyvlpre.runtime import cancellation, limits

FORMATS = ("AVIF", "FLI", "GIF", "PNG", "WEBP")
_CODECS = {"PNG": "apng", "AVIF": "av1", "FLI": "flic"}  # FFmpeg's names, where they differ


def _seconds(image: Any) -> float:
    """Players take a frame that states no time for a slow one."""
    return (image.info.get("duration") or 0) / 1000 or (1 / 15 if image.format == "PNG" else 0.1)


def _frames(image: Any, source: Source) -> Iterator[Any]:
    """The same image each time, holding the next frame."""
    stated = None if image.format == "GIF" else image.n_frames  # a GIF's must be counted
    for number in range(stated) if stated else itertools.count():
        cancellation.check()
        try:
            image.seek(number)
            limits.check_size(image.size, source.name, "the frame size")
            internals.load_strictly(image)
        except MediaError:
            raise
        except Image.DecompressionBombError as error:
            raise LimitError(f"{source.name}: {error}") from None
        except Exception as error:  # Pillow's plugins raise nearly every kind on bad data
            if isinstance(error, EOFError) and number and not stated:
                return
            raise DamageError(source.name, f"near frame {number}: {error}") from error
        if number or not getattr(image, "default_image", False):  # an APNG's still is not played
            yield image


def _opened(file: BinaryIO, source: Source) -> Any:
    """None unless it is an animation, a GIF, or a TIFF of several pages."""
    try:
        image = formats.open_header(file, source, only=(*FORMATS, "TIFF"))
        return image if image.format == "GIF" or image.is_animated else None
    except LimitError:
        raise
    except Exception:  # FFmpeg will tell what it is
        return None


def is_animation(source: Source) -> bool:
    with source.open() as file:
        return _opened(file, source) is not None


def index_of(request: Request) -> VideoIndex | None:
    source = request.source
    with source.open() as file:
        if (image := _opened(file, source)) is None:
            return None
        showing = _style(request).showing(image, file, source.name)
        is_hdr = Signal.numbered(*pillow.info_of(image, file).get("cicp") or (1, 1)).is_hdr
        size, seconds, readable = showing.size or image.size, [], None
        orientation = pillow.exif_orientation(image) if request.as_shown else UPRIGHT
        try:
            for frame in _frames(image, source):
                seconds.append(_seconds(frame))
        except DamageError:
            if not (request.salvage and seconds):
                raise
            readable = np.arange(len(seconds))
    *times, duration = np.cumsum([0, *seconds]).round(9).tolist()
    return VideoIndex(
        request=request,
        codec=_CODECS.get(image.format, image.format.lower()),
        first=FrameFormat(size),
        # FFmpeg, which the drop-ins follow, gives a GIF's transparent pixels as white.
        geometry=Framing(size, orientation, on_white=request.as_shown or image.format == "GIF"),
        times=np.array(times),
        duration=duration,
        stated_fps=None,
        keyframes=np.zeros(1, np.int64),
        readable=readable,
        is_animation=True,
        is_hdr=is_hdr,
    )


def _style(request: Request) -> Style:
    return AS_SHOWN._replace(converts=request.converts) if request.as_shown else AS_STORED


def load_frames(index: VideoIndex, wanted: Sequence[int]) -> Iterator[tuple[int, Pixels]]:
    source, (size, orientation, on_white, *_), remaining = index.source, index.geometry, set(wanted)
    with source.open() as file, contextlib.suppress(StopIteration):
        image = formats.open_header(file, source)
        showing = _style(index.request).showing(image, file, source.name)
        frames = enumerate(_frames(image, source))

        def flatten(frame: Image.Image) -> Image.Image:  # into a copy, since the next overwrites it
            flat = (pillow.as_shown(frame) if on_white else frame).convert("RGB")
            return flat if showing.size else flat.resize(size)

        while remaining:
            number, frame = next(frames)
            if number in remaining:
                remaining.remove(number)
                with pillow.reporting(source.name):
                    pixels = showing.pixels(frame, flatten)
                yield number, pixels.oriented(orientation)
    if remaining:
        raise index.gone(min(remaining))
