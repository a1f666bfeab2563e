"""The reader."""

import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyvlpre.errors import Unsupported, warn_of_fallback
from pyvlpre.integrations.decord._arrays import decord
from pyvlpre.integrations.decord._cursor import Cursor


class VideoReader:
    """The frames of a video, by their numbers. A loop over rising numbers decodes each frame once
    at most, and decodes ahead while the loop's body runs.

    Args:
        uri: A path, or a binary file, which is read at once.
        width, height: The size to scale the frames to, if it is not their own.
        num_threads, fault_tol: Only for the videos that are left to decord.
    """

    def __init__(
        self,
        uri: Any,
        ctx: Any = None,
        width: int = -1,
        height: int = -1,
        num_threads: int = 0,
        fault_tol: float = -1,
    ) -> None:
        content = bytes(uri.read()) if hasattr(uri, "read") else os.fsdecode(uri)
        self._stock = None
        if decord:
            given = io.BytesIO(content) if isinstance(content, bytes) else content
            settings = ctx or decord.cpu(), width, height, num_threads, fault_tol
            self._stock = decord.VideoReader(given, *settings)
        self._cursor = Cursor(content, self._stock, _or_by_decord(), ctx, width, height)

    def __len__(self) -> int:
        return self._cursor.length

    def __getitem__(self, idx: Any) -> Any:
        """A frame [height, width, 3], or for a slice a batch."""
        if isinstance(idx, slice):
            return self.get_batch(range(*idx.indices(len(self))))
        self.seek_accurate(self._cursor.checked([idx])[0])
        return self.next()

    def next(self) -> Any:
        """The frame at the reader's position, which then moves on."""
        return self._cursor.next()

    def get_batch(self, indices: Any) -> Any:
        """Frames [count, height, width, 3], in the given order."""
        return self._cursor.get_batch(indices)

    def seek(self, pos: int) -> None:
        """Goes to a keyframe near that frame."""
        self._cursor.seek(pos)

    def seek_accurate(self, pos: int) -> None:
        self._cursor.seek_accurate(pos)

    def skip_frames(self, num: int = 1) -> None:
        self._cursor.skip_frames(num)

    def get_avg_fps(self) -> float:
        if self._stock is not None:
            return self._stock.get_avg_fps()
        return self._cursor.index.stated_fps or self._cursor.index.fps

    def get_key_indices(self) -> list[int]:
        if self._stock is not None:
            return self._stock.get_key_indices()
        return self._cursor.index.keyframes.tolist()

    def get_frame_timestamp(self, idx: Any) -> NDArray[np.float32]:
        """The start and the end of each of those frames, in seconds."""
        numbers = range(*idx.indices(len(self))) if isinstance(idx, slice) else idx
        if self._stock is not None:
            return self._stock.get_frame_timestamp(numbers)
        index = self._cursor.index
        times = np.stack([index.times, np.append(index.times[1:], index.duration)], axis=1)
        return times.astype(np.float32)[self._cursor.checked(numbers)]


def _or_by_decord() -> Callable[[Callable[[], Any], Callable[[], Any]], Any]:
    """It warns once for each reader."""
    told: set[str] = set()

    def attempt(ours: Callable[[], Any], stock: Callable[[], Any]) -> Any:
        try:
            return ours()
        except Unsupported as error:
            if not decord:
                raise
            if not told:
                told.add(str(error))
                warn_of_fallback(f"left a video to decord, since {error}")
        return stock()

    return attempt
