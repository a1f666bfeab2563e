"""A request's path: fetch and count, refuse what cannot fit, compute, and hand over to lmdeploy."""

import asyncio
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from lmdeploy.serve.core.vl_async_engine import VLAsyncEngine
from lmdeploy.serve.processors.multimodal import MultimodalProcessor
from lmdeploy.vl.model.builder import VISION_MODELS
from PIL import Image

from pyvlpre.backends import backend_for
from pyvlpre.integrations.lmdeploy._fetching import fetch
from pyvlpre.integrations.lmdeploy._messages import Wanted, wanted_media, with_pieces
from pyvlpre.integrations.lmdeploy._models import MODELS, Served
from pyvlpre.runtime import logger
from pyvlpre.serving.admission import admit
from pyvlpre.serving.cache import Cache
from pyvlpre.serving.media import Medium, compute

# These mostly wait: for a download, or for pyvlpre's own threads. There are two pools so that a
# request that waits to compute holds up no other's download.
_fetching = ThreadPoolExecutor(32, "pyvlpre-fetch")
_computing = ThreadPoolExecutor(16, "pyvlpre-request")

_stock_init = VLAsyncEngine.__init__
_stock_prompt_input = MultimodalProcessor._get_multimodal_prompt_input

device = torch.device("cpu")
cache = Cache(0)


def install(new_device: torch.device, cache_bytes: int) -> None:
    global device, cache
    device, cache = new_device, Cache(cache_bytes)
    for model in MODELS:  # the first match wins, so each must take its original's place
        VISION_MODELS.register_module(name=model.__name__, module=model, force=True)
    VLAsyncEngine.__init__ = _init
    MultimodalProcessor._get_multimodal_prompt_input = _prompt_input


@functools.wraps(_stock_init)
def _init(engine: Any, *arguments: Any, **options: Any) -> None:
    _stock_init(engine, *arguments, **options)
    processor = engine.prompt_processor
    processor.pyvlpre_session_len = engine.session_len
    # turbomind and an engine in another process copy pixels through the host anyway.
    apart = getattr(engine.backend_config, "enable_mp_engine", False)
    processor.pyvlpre_keeps_device = processor.backend == "pytorch" and not apart


@functools.wraps(_stock_prompt_input)
async def _prompt_input(processor: Any, messages: Any, *arguments: Any, **options: Any) -> Any:
    model = processor.vl_encoder.model
    wanted = wanted_media(messages, options.get("media_io_kwargs") or {})
    if not wanted or (reason := _obstacle(model, wanted)):
        logger.debug("left a request to lmdeploy: %s", reason if wanted else "it has no media")
        return await _stock_prompt_input(processor, messages, *arguments, **options)

    loop = asyncio.get_running_loop()
    open_one = functools.partial(_open, processor, options.get("mm_processor_kwargs") or {})
    media = await asyncio.gather(*(loop.run_in_executor(_fetching, open_one, it) for it in wanted))
    session_len = processor.pyvlpre_session_len
    admit(sum(it.tokens for it in media), media, session_len, "session_len")
    if missing := [it for it in media if not it.pieces]:
        await loop.run_in_executor(_computing, _compute, missing, processor.pyvlpre_keeps_device)
    messages = with_pieces(messages, media)
    result = await _stock_prompt_input(processor, messages, *arguments, **options)
    admit(len(result["input_ids"]), media, session_len, "session_len")
    return result


def _obstacle(model: Any, wanted: Sequence[Wanted]) -> str | None:
    """Each model treats other modes of a PIL image in its own way, which the stock code keeps."""

    def is_odd(given: Any) -> bool:
        if isinstance(given, Image.Image):
            return given.mode != "RGB" or given.has_transparency_data
        return given is not None and not isinstance(given, str)

    if not (isinstance(model, Served) and model.is_served):
        return f"{type(model).__name__} has no native path"
    may_go = model.has_stock_path and not any(it.is_video for it in wanted)
    return "an image is not RGB" if may_go and any(is_odd(it.given) for it in wanted) else None


def _open(processor: Any, processor_options: dict[str, Any], wanted: Wanted) -> Medium:
    model = processor.vl_encoder.model
    try:
        recipe_for = model.video_recipe if wanted.is_video else model.image_recipe
        recipe = recipe_for(wanted.options, processor_options)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted.name}: {error}") from error
    content = fetch(wanted.given, wanted.is_video, wanted.name, processor.allowed_media_domains)
    hashed = cache.entries.maxsize > 0 or processor.backend == "turbomind"
    medium = Medium(content, recipe, wanted.name, wanted.is_video and model.takes_clips, hashed)
    medium.pieces = cache.get(medium.key) or ()
    if not medium.pieces:
        medium.open()
    return medium


def _compute(media: Sequence[Medium], keeps_device: bool) -> None:
    compute(media, backend_for(device), keeps_device)
    for medium in media:
        cache.put(medium.key, medium.pieces)
