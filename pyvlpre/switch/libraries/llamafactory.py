"""LLaMA-Factory's video loader, which decodes every frame on one thread to keep a few.

Its own code runs, but the file that it opens decodes only the frames that it will take. Those are
PyAV's own frames, so their colours are what that version of PyAV makes of them.
"""

import contextlib
import functools
import importlib.metadata
import os
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from pyvlpre.switch import calls
from pyvlpre.switch.patches import Patches, check_version

_KIND = "LLaMA-Factory's videos"
_METHOD = "_regularize_videos"


def patch(module: ModuleType, patches: Patches) -> None:
    check_version(importlib.metadata.version("llamafactory"), "0.9.3", "0.9")
    for cls in vars(module).values():
        if isinstance(cls, type) and _METHOD in vars(cls):
            patches.hook(cls, _METHOD, _regularize)


def _regularize(stock: Callable[..., Any], plugin: Any, /, videos: Any, **options: Any) -> Any:
    theirs = functools.partial(stock, plugin, videos, **options)
    if not (isinstance(videos, list | tuple) and all(isinstance(it, str) for it in videos)):
        return theirs()

    def ours() -> Any:
        from pyvlpre.errors import Unsupported
        from pyvlpre.runtime.rebinding import with_other_global

        def open_file(real: ModuleType, video: Any, *args: Any) -> _File:
            if not (isinstance(video, str) and os.path.isfile(video)):  # noqa: PTH113
                raise Unsupported("it is not a local file")
            sample = functools.partial(plugin._get_video_sample_indices, **options)
            return _File(files.enter_context(real.open(video, *args)), video, sample)

        real = stock.__globals__.get("av")
        instead = SimpleNamespace(open=functools.partial(open_file, real))  # type: ignore[arg-type]
        if not (own := with_other_global(stock, real, instead)):
            raise Unsupported("it does not open the file with PyAV")
        with contextlib.ExitStack() as files:
            return own(plugin, videos, **options)

    return calls.attempt(_KIND, ours, theirs, subject=videos)


class _File:
    """All that the loader needs of PyAV's container. For anything else the stock code runs."""

    def __init__(self, real: Any, path: str, sample: Callable[[Any], Any]) -> None:
        self._real, self._path, self._sample = real, path, sample
        self.streams, self.seek, self.close = real.streams, real.seek, real.close

    def decode(self, stream: Any) -> Iterator[Any]:
        from pyvlpre.errors import Unsupported
        from pyvlpre.media.source import path_source
        from pyvlpre.media.video import drop_in, packets, reading

        index = drop_in.known_index(path_source(self._path), strictly=True)
        assert index.packets
        if packets.identity(next(self._real.demux(stream))) != index.packets.ids[0].tolist():
            raise Unsupported("seeking to its start passes over some frames")
        wanted = sorted({int(it) for it in self._sample(stream) if it < index.num_frames})
        groups = reading.decode_frames(index, wanted, _as_image)
        images = {number: it for group in groups for number, it in group}
        for number in range(index.num_frames):
            yield SimpleNamespace(to_image=functools.partial(images.pop, number))


def _as_image(_: int, frame: Any) -> Any:
    return frame.to_image()
