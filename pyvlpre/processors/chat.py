"""Video parts of a chat message that carry a range, a budget or a way of selecting frames.

Their frames are chosen here, before the processor is called. The call then takes a usual route.
"""

import contextlib
import copy
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pyvlpre.media.video.index import Frames, Request, VideoIndex
from pyvlpre.media.video.listed import is_listed
from pyvlpre.media.video.reading import index_for
from pyvlpre.media.video.retry import Recount, retrying
from pyvlpre.pipeline.recipe import Planned, Recipe
from pyvlpre.pipeline.sampling import OPTIONS, Sampling
from pyvlpre.pipeline.selection import selected
from pyvlpre.processors import detail, omni
from pyvlpre.processors.loading import pixel_ids
from pyvlpre.processors.preprocessing import TracedProcessor
from pyvlpre.processors.prompts import Prompter
from pyvlpre.processors.stand_ins import Sampled
from pyvlpre.processors.videos import source_named

_OWN = ("start", "end", "max_tokens", "select")  # the other options count only beside these
_SOURCES = ("video", "url", "path")
_SIZES = ("size", "min_pixels", "max_pixels")


def apply_chat_template(
    stock: Callable[..., Any], processor: Any, conversation: Any, args: Any, options: dict[str, Any]
) -> Any:
    if not (options.get("tokenize") and any(map(_is_ours, _parts(conversation)))):
        return stock(processor, conversation, *args, **options)
    return retrying(lambda it: _applied(stock, processor, conversation, args, options, it))


def _parts(value: Any) -> Iterator[Any]:
    """Of a conversation, or of several."""
    for it in value if isinstance(value, list | tuple) else ():
        if not isinstance(it, Mapping):
            yield from _parts(it)
        elif isinstance(it.get("content"), list):
            yield from it["content"]


def _is_video(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "video"


def _is_ours(part: Any) -> bool:
    return _is_video(part) and any(part.get(it) is not None for it in _OWN)


def _applied(
    stock: Any,
    processor: Any,
    conversation: Any,
    args: Any,
    options: dict[str, Any],
    recount: Recount,
) -> Any:
    outer = options | (options.get("processor_kwargs") or {})
    outer |= outer.get("videos_kwargs") or {}
    limits: list[int] = []
    rates: list[float | None] = []

    def replaced(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [replaced(it) for it in value]
        if _is_ours(value):
            planned = _plan(processor, value, outer, recount)
            limits.append(planned.model.detail)
            rates.append(omni.rate_of(planned))
            path = Path(sounds, str(len(rates))) if sounds else None
            name = omni.sound_file(planned, processor, outer, path) if path else "video"
            rest = {key: it for key, it in value.items() if key not in _SOURCES}
            return rest | {"video": _sampled(planned, name)}
        if _is_video(value):
            rates.extend(None for it in _SOURCES if it in value)
        has_parts = isinstance(value, Mapping) and isinstance(value.get("content"), list)
        return {**value, "content": replaced(value["content"])} if has_parts else value

    is_heard = omni.loads_sound(processor, outer)
    with tempfile.TemporaryDirectory() if is_heard else contextlib.nullcontext() as sounds:
        conversation = replaced(conversation)
        if rate := omni.shared_rate(processor, outer, rates):
            options = _with_rate(options, rate)
        if min(limits) < detail.of(videos := processor.video_processor):  # one serves them all
            processor = copy.copy(processor)
            vars(processor)["video_processor"] = detail.limited(videos, min(limits))
        result = stock(processor, conversation, *args, **options)
    omni.correct_intervals(result, processor, rates)
    return result


def _with_rate(options: Mapping[str, Any], fps: float) -> dict[str, Any]:
    """In the innermost group of options that the call has."""
    for group in ("processor_kwargs", "videos_kwargs"):
        if options.get(group):
            rest = {key: it for key, it in options.items() if key != "fps"}
            return rest | {group: _with_rate(options[group], fps)}
    return {**options, "fps": fps}


def _plan(
    processor: Any, part: Mapping[str, Any], outer: dict[str, Any], recount: Recount
) -> Planned:
    names = [part[it] for it in _SOURCES if part.get(it) is not None]
    if len(names) != 1:
        raise ValueError(f"a video needs exactly one of {', '.join(map(repr, _SOURCES))}")
    named = [it for it in _SIZES if outer.get(it)]
    if outer.get("do_resize") is False:
        named.append("do_resize")
    if part.get("max_tokens") and named:
        raise ValueError(f"max_tokens and {named[0]} contradict each other; give only one")
    given = {it: part[it] for it in OPTIONS if part.get(it) is not None}
    if not given.keys() & {"num_frames", "fps", "indices", "timestamps"}:
        given |= {it: outer.get(it) for it in ("num_frames", "fps")}
    sampling = Sampling.among(given)
    budget = part.get("max_tokens")
    recipe = Recipe.checked(_model(processor), "float32", None, budget, sampling, color="stored")
    if is_listed(names[0]):
        return selected(recipe.plan_listed(names[0], None))
    index = index_for(Request(source_named(names[0]), as_shown=False))
    return selected(recipe.plan(recount(index)))


def _model(processor: Any) -> TracedProcessor:
    videos, ids = processor.video_processor, pixel_ids({}, processor)
    prompter = Prompter(processor, getattr(processor, "image_processor", videos), videos, ids)
    settings = {key: it for key, it in vars(processor).items() if isinstance(it, int | float | str)}
    digest = repr((type(processor), settings, type(videos), vars(videos), ids))
    return TracedProcessor(prompter, digest, "torchvision")


def _sampled(planned: Planned, name: str) -> Sampled:
    """Processors take a frame's time from its number over the rate, and the rate of the samples
    from their share of all frames. So these are the numbers that give the true values."""
    from transformers.video_utils import VideoMetadata

    index, frames = planned.media, planned.frames or []
    sampling = planned.recipe.sampling or Sampling()
    assert isinstance(index, VideoIndex)
    pairs = zip(frames, (index.times[frames] * index.fps).tolist(), strict=True)
    metadata = VideoMetadata(
        total_num_frames=max(1, round(sampling.seconds(index) * index.fps)),
        fps=index.fps,
        duration=index.duration,
        width=index.geometry.size[0],
        height=index.geometry.size[1],
        video_backend="pyav",
        frames_indices=[n if math.isclose(n, it, abs_tol=0.05) else it for n, it in pairs],
    )
    return Sampled.of(Frames(index, frames), metadata, name)
