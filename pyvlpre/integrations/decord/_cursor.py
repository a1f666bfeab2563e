"""The methods of a reader that give frames or move its position."""

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pyvlpre.errors import FrameIndexError, MediaError, Unsupported
from pyvlpre.integrations.decord import _arrays
from pyvlpre.media import writing
from pyvlpre.media.source import Source, path_source
from pyvlpre.media.video.drop_in import known_index
from pyvlpre.media.video.index import Request, VideoIndex
from pyvlpre.media.video.playhead import Playhead
from pyvlpre.media.video.reading import index_for
from pyvlpre.media.video.retry import retrying
from pyvlpre.media.video.seeking import Misprediction
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample
from pyvlpre.runtime import limits

Attempt = Callable[[Callable[[], Any], Callable[[], Any]], Any]  # tries ours, and else the stock


class Cursor:
    """`stock` is decord's reader of the same file, or None. It gives the frames that we may not."""

    def __init__(
        self,
        content: str | bytes,
        stock: Any,
        attempt: Attempt,
        ctx: Any = None,
        width: int = -1,
        height: int = -1,
        num_threads: int = 0,
        fault_tol: float = -1,
    ) -> None:
        is_path = isinstance(content, str)
        self._source = path_source(content) if is_path else Source("the video", content)  # type: ignore[arg-type]
        self._stock, self._attempt, self._size = stock, attempt, (width, height)
        self._file, self._position, self._obstacle = self._identity(), 0, ""
        self._lock, self.process = threading.RLock(), os.getpid()
        self._playhead: Playhead | None = None
        if ctx is not None and ctx.device_type != _arrays.cpu().device_type:
            self._obstacle = "it is asked to decode on a GPU"
        elif stock is not None and max(width, height) > 0:
            self._obstacle = "it is asked to scale the frames"
        self.length: int = self.index.num_frames if stock is None else stock.__len__()

    def _identity(self) -> Any:
        """decord holds its file open, but we open it by its name again and again."""
        try:
            it = os.stat(str(self._source.content))  # noqa: PTH116
        except (OSError, ValueError):
            return None
        return it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns

    @functools.cached_property
    def index(self) -> VideoIndex:
        if self._stock is None:
            return self._scaled(index_for(Request(self._source, as_shown=False)))
        index = known_index(self._source, strictly=True)
        if index.num_frames != self.length:
            raise Unsupported("its header does not describe its frames")
        return index

    def _scaled(self, index: VideoIndex) -> VideoIndex:
        shown = index.geometry.size
        width, height = (
            asked if asked > 0 else it for asked, it in zip(self._size, shown, strict=True)
        )
        limits.check_size((width, height), self._source.name, "the frame size")
        upright = index.geometry.orientation.of_size((width, height))
        return replace(index, geometry=index.geometry._replace(upright_size=upright))

    def checked(self, indices: Any) -> Any:
        """An array in which none is negative."""
        numbers = np.array(indices, np.int64)
        if (outside := numbers[(numbers < -self.length) | (numbers >= self.length)]).size:
            count = f"{self._source.name} has {self.length} frames"
            raise FrameIndexError(f"{count}, so there is no frame {outside[0]}")
        return numbers % self.length

    def next(self) -> Any:
        def by_stock() -> Any:
            self._stock.seek_accurate(position)
            return self._stock.next()

        with self._lock:
            if (position := self._position) >= self.length:
                raise StopIteration
            frame = self._attempt(lambda: self._frames([position], ()), by_stock)
            self._position = position + 1
            return frame

    def get_batch(self, indices: Any) -> Any:
        try:
            numbers = self.checked(indices).tolist()
            if not (numbers and isinstance(numbers[0], int)):
                raise ValueError("get_batch takes a list of at least one frame number")
        except Exception:
            if self._stock is None:
                raise
            return self._stock.get_batch(indices)  # with its own errors
        with self._lock:
            ours = functools.partial(self._frames, numbers, (len(numbers),))
            frames = self._attempt(ours, lambda: self._stock.get_batch(numbers))
            self._position = list(dict.fromkeys(numbers))[-1] + 1
            return frames

    def seek_accurate(self, pos: int) -> None:
        assert 0 <= pos < self.length
        self._position = int(pos)

    def skip_frames(self, num: int = 1) -> None:
        assert num > 0
        self._position = min(self._position + int(num), self.length)

    def seek(self, pos: int) -> None:
        """decord goes to some keyframe, and then numbers the frames as if it had come to `pos`."""
        assert 0 <= pos < self.length
        if self._stock is None:
            pos = self.index.keyframes[self.index.keyframes <= pos][-1]
        elif pos != self._position or not pos:
            if pos:
                self.move_stock()
                self._obstacle = "it has been asked for an inexact seek"
            self._stock.seek(pos)
        self._position = int(pos)

    def move_stock(self) -> None:
        """To our position."""
        self._stock.seek_accurate(min(self._position, self.length - 1))
        if self._position == self.length:
            self._stock.skip_frames(1)

    def _frames(self, numbers: Sequence[int], batch: tuple[int, ...]) -> Any:
        def recounted(recount: Callable[[VideoIndex], VideoIndex]) -> Any:
            if (index := recount(self.index)) is not self.index:
                self.index, self._playhead = self._scaled(index), None
            return self._read(numbers, batch)

        if self._stock is None:
            return retrying(recounted)
        if not self._obstacle:
            try:
                return self._read(numbers, batch)
            except Unsupported as error:
                self._obstacle = str(error)
            except (MediaError, Misprediction):
                self._obstacle = "it is damaged or has changed, or its timestamps proved wrong"
        self._playhead = None
        raise Unsupported(self._obstacle)

    def _read(self, numbers: Sequence[int], batch: tuple[int, ...]) -> Any:
        if isinstance(self._source.content, str) and self._identity() != self._file:
            raise self._source.error("the file has changed or gone since it was opened")
        size, places = self.index.geometry.size, dict[int, list[int]]()
        playhead = self._playhead = self._playhead or Playhead(self.index)
        each = 3 * math.prod(size)
        limits.check_output(each * len(numbers), self._source.name)
        for position, number in enumerate(numbers):
            places.setdefault(number, []).append(position * each)
        copying = resample(size, size, "bilinear", "pillow-13")
        layout = tiles(size, size, channels_last=True)

        def fill(memory: Any) -> None:
            for number, pixels in playhead.frames(sorted(places)):
                writing.write(pixels, copying, layout, memory, places[number])

        return _arrays.filled((*batch, size[1], size[0], 3), fill)
