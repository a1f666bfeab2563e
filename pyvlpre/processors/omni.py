"""Omni models, which hear a video too, and place its frames by one rate for the whole call."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyvlpre.media.video.index import VideoIndex
from pyvlpre.media.video.sound import write_sound
from pyvlpre.pipeline.recipe import Planned
from pyvlpre.pipeline.sampling import Sampling

_INTERVALS = "video_second_per_grid"
_LOADS, _INTERLEAVES = "load_audio_from_video", "use_audio_in_video"
_USUAL_RATE = 2.0  # that they assume for a video when the call has none


def loads_sound(processor: Any, options: Mapping[str, Any]) -> bool:
    is_same_option = hasattr(processor, _LOADS)  # in the newer versions
    return bool(options.get(_LOADS) or (is_same_option and _interleaves(processor, options)))


def _interleaves(processor: Any, options: Mapping[str, Any]) -> bool:
    return bool(options.get(_INTERLEAVES) or options.get(_LOADS, getattr(processor, _LOADS, False)))


def sound_file(planned: Planned, processor: Any, options: Mapping[str, Any], path: Path) -> str:
    """Writes the sound of the sampled range, at the rate at which the processor will load it."""
    index, sampling = planned.media, planned.recipe.sampling or Sampling()
    assert isinstance(index, VideoIndex)
    if index.pictures:
        raise ValueError(f"{_LOADS} needs a file, and not a list of frames")
    asked = options.get("sampling_rate") or (options.get("audio_kwargs") or {}).get("sampling_rate")
    usual = getattr(getattr(processor, "feature_extractor", None), "sampling_rate", 16000)
    start = sampling.start or 0.0
    return write_sound(
        index, start, min(sampling.end or math.inf, index.duration), asked or usual, path
    )


def rate_of(planned: Planned) -> float:
    """Of the sampled frames."""
    index, sampling = planned.media, planned.recipe.sampling or Sampling()
    assert isinstance(index, VideoIndex)
    count, seconds = len(planned.frames or []), sampling.seconds(index)
    is_as_asked = sampling.fps and abs(count - seconds * sampling.fps) < 1
    return sampling.fps if sampling.fps and is_as_asked else count / seconds


def shared_rate(
    processor: Any, options: Mapping[str, Any], rates: Sequence[float | None]
) -> float | None:
    """The `fps` that the call needs, if it weaves sound and frames together by their times.
    `rates` has None for each video that the processor samples itself."""
    if not (_interleaves(processor, options) and _INTERVALS in processor.model_input_names):
        return None
    first, *others = (it or options.get("fps") or _USUAL_RATE for it in rates)
    if not all(math.isclose(first, it) for it in others):
        raise ValueError(f"with {_LOADS}, all of a call's videos need the same fps; give them one")
    return None if None in rates else first


def correct_intervals(result: Any, processor: Any, rates: Sequence[float | None]) -> None:
    if isinstance(result, Mapping) and _INTERVALS in result:
        intervals = result[_INTERVALS]
        for number, rate in enumerate(rates):
            if rate:
                intervals[number] = processor.video_processor.temporal_patch_size / rate
