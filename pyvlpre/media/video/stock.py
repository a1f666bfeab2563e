"""The decoders that the drop-ins replace, called as the stock code calls them."""

import contextlib
import functools
import importlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import UnreadableError
from pyvlpre.media.arrays import Array
from pyvlpre.media.source import Source
from pyvlpre.plan import Size


class Header(NamedTuple):
    """What steers the stock code's sampling."""

    num_frames: int
    fps: float
    duration: float
    size: Size | None = None  # None unless the decoder tells it without decoding
    turns: bool = True  # it follows the container's orientation


class StockReader:
    """One file. Whatever its decoder raises becomes a `MediaError`."""

    name: ClassVar[str]

    def __init__(self, source: Source, threads: int = 0) -> None:
        """The stock code's number of `threads` decides how damage is concealed."""
        self.source, self._threads = source, threads

    @classmethod
    @functools.cache
    def is_installed(cls) -> bool:
        try:
            return cls._works(importlib.import_module(cls.name))
        except (ImportError, OSError, RuntimeError):  # the last two for want of FFmpeg
            return False

    @functools.cached_property
    def header(self) -> Header:
        with self._reporting():
            header = self._header()
            if not (header.num_frames > 0 and header.fps > 0):
                raise ValueError("it finds no frames, or no rate")
            return header

    def frames(self, numbers: Sequence[int]) -> NDArray[np.uint8]:
        """[frames, height, width, 3]"""
        with self._reporting():
            return np.asarray(self._frames(list(numbers)))

    def expect(self, num_frames: int, stated_fps: float | None) -> None:
        """Tells it what the index of a known video says, in case that spares it work."""

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            cause = f"{self.name} cannot decode it: {error}"
            raise UnreadableError(f"{self.source.name}: {cause}") from error

    def _file(self) -> Any:
        content = self.source.stored
        return io.BytesIO(content) if isinstance(content, bytes) else content

    @staticmethod
    def _works(module: Any) -> bool:
        return True

    def _header(self) -> Header:
        raise NotImplementedError

    def _frames(self, numbers: list[int]) -> Array:
        raise NotImplementedError


class Torchcodec(StockReader):
    name = "torchcodec"

    @staticmethod
    def _works(module: Any) -> bool:
        return getattr(module, "ffmpeg_major_version", True) is not None

    def _opened(self, threads: int) -> Any:
        from torchcodec.decoders import VideoDecoder

        return VideoDecoder(self.source.stored, num_ffmpeg_threads=threads)

    def _header(self) -> Header:
        it = self._opened(threads=1).metadata
        size, turns = (it.width, it.height), hasattr(it, "rotation")
        return Header(it.num_frames, it.average_fps, it.duration_seconds, size, turns)

    def _frames(self, numbers: list[int]) -> Array:
        return self._opened(self._threads).get_frames_at(numbers).data.permute(0, 2, 3, 1)


class Decord(StockReader):
    name = "decord"

    def _opened(self, threads: int) -> Any:
        import decord

        return decord.VideoReader(self._file(), num_threads=threads)

    def _header(self) -> Header:
        reader = self._opened(threads=1)
        count, fps = len(reader), float(reader.get_avg_fps())
        return Header(count, fps, count / fps)

    def _frames(self, numbers: list[int]) -> Array:
        frames = self._opened(self._threads).get_batch(numbers)
        return frames.asnumpy() if hasattr(frames, "asnumpy") else frames  # by its bridge


class Torchvision(StockReader):
    """Before version 0.26. It decodes all the frames between two times, and counts them."""

    name = "torchvision"

    def __init__(self, source: Source, start: float = 0.0, end: float | None = None) -> None:
        super().__init__(source)
        self._range = start, end

    @staticmethod
    def _works(module: Any) -> bool:
        return hasattr(module.io, "read_video")

    def expect(self, num_frames: int, stated_fps: float | None) -> None:
        if stated_fps and self._range == (0, None):
            self.header = Header(num_frames, stated_fps, num_frames / stated_fps, turns=False)

    @functools.cached_property
    def _decoded(self) -> tuple[Any, float]:
        import torchvision

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # that it is deprecated
            frames, _, about = torchvision.io.read_video(self._file(), *self._range, pts_unit="sec")
        return frames, about.get("video_fps", 0.0)

    def _header(self) -> Header:
        frames, fps = self._decoded
        size = frames.shape[2], frames.shape[1]
        return Header(len(frames), fps, len(frames) / fps, size, turns=False)

    def _frames(self, numbers: list[int]) -> Array:
        return self._decoded[0][numbers]
