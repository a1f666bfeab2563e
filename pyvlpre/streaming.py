"""`Preprocessor.stream`: reading, decoding and computing go on while the caller uses a batch."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any, cast

import torch

from pyvlpre.backends import open_checked
from pyvlpre.backends.streams import made_aside
from pyvlpre.batch import Batch, contents_of, values_of
from pyvlpre.media.colour import converts
from pyvlpre.media.feed import feed_of, is_live
from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.live import live_frames
from pyvlpre.media.video.reading import open_video, salvages
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.pipeline.runner import Runner
from pyvlpre.pipeline.running import run
from pyvlpre.pipeline.windows import Windows
from pyvlpre.runtime import cancellation
from pyvlpre.runtime.prefetch import Prepared, map_ahead

_WINDOWS_AHEAD, _BYTES_AHEAD = 3, 1 << 30


def batches_of(
    source: Any,
    windows: Windows,
    device: torch.device,
    decoder: str,
    on_damage: str,
    follow: bool,
    timeout: float | None,
) -> Generator[Batch, None, None]:
    stop, color = cancellation.Stop(), windows.recipe.color

    def arriving() -> Generator[Planned, None, None]:
        cancellation.obey(stop)  # it has a thread of its own
        with (
            feed_of(source, follow, timeout) as feed,
            contextlib.closing(live_frames(feed, salvages(on_damage), converts(color))) as frames,
        ):
            yield from windows.of_frames(frames)

    def make(planned: Planned) -> Callable[[], Batch]:
        runner = Runner(open_checked(device), decoder, ran="pyav-sequential")
        return made_aside(device, lambda: Batch(**contents_of(run(planned, runner))), values_of)

    def prepare(planned: Planned) -> Prepared[Callable[[], Batch]]:
        return planned.nbytes, functools.partial(make, planned)

    if not is_live(source, follow):
        yield from _of_finished(open_video(source, on_damage, color), windows, device, decoder)
        return
    plans = arriving()
    try:
        results = map_ahead(prepare, plans, _WINDOWS_AHEAD, _BYTES_AHEAD, blocking=True, stop=stop)
        with contextlib.closing(results):
            yield from (take() for take in results)
    finally:
        try:  # noqa: SIM105, since at exit `contextlib` may be gone
            plans.close()
        except ValueError:  # it is within a read, and ends when that does
            pass


def _of_finished(
    index: VideoIndex, windows: Windows, device: torch.device, decoder: str
) -> Iterator[Batch]:
    for span in windows.spans():
        if not (planned := windows.of_index(index, span)):
            return
        result = run(planned, Runner(open_checked(device), decoder))
        index = cast(VideoIndex, result.planned.media)  # decoding may have corrected it
        yield Batch(**contents_of(result))
