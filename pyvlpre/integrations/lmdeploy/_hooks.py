"""A request's path: fetch and count, refuse what cannot fit, compute, and hand over to lmdeploy."""

import asyncio
import contextvars
import functools
import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from lmdeploy.serve.core.exceptions import ErrorCode, RequestError
from lmdeploy.serve.core.vl_async_engine import VLAsyncEngine
from lmdeploy.serve.processors.multimodal import MultimodalProcessor
from lmdeploy.vl.model.builder import VISION_MODELS

from pyvlpre.backends import backend_for
from pyvlpre.integrations.lmdeploy._intake import Intake
from pyvlpre.integrations.lmdeploy._messages import wanted_media, with_pieces
from pyvlpre.integrations.lmdeploy._models import Served, replacement_for
from pyvlpre.serving.admission import refusal
from pyvlpre.serving.cache import Cache
from pyvlpre.serving.media import Medium, compute


def _give_way() -> None:
    """lmdeploy parses and detokenises each request on its event loop, which needs about half a core
    under load. At the same priority, our threads would leave it a fraction of that."""
    if sys.platform == "linux":  # elsewhere, the priority is the whole process's
        os.nice(10)


# These mostly wait: for a download, or for pyvlpre's own threads. There are two pools so that a
# request that waits to compute holds up no other's download.
_fetching = ThreadPoolExecutor(32, "pyvlpre-fetch")
_computing = ThreadPoolExecutor(16, "pyvlpre-request", _give_way)

_stock_init = VLAsyncEngine.__init__
_stock_prompt_input = MultimodalProcessor._get_multimodal_prompt_input

device = torch.device("cpu")
cache = Cache(0)


def install(new_device: torch.device, cache_bytes: int) -> None:
    global device, cache
    device, cache = new_device, Cache(cache_bytes)
    for name, model in models().items():  # each keeps its place in the order
        VISION_MODELS.register_module(name=name, module=model, force=True)
    VLAsyncEngine.__init__ = _init
    MultimodalProcessor._get_multimodal_prompt_input = prompt_input


def models() -> dict[str, type]:
    """Ours, for each in lmdeploy's registry."""
    return {name: replacement_for(it) for name, it in VISION_MODELS.module_dict.items()}


@functools.wraps(_stock_init)
def _init(engine: Any, *arguments: Any, **options: Any) -> None:
    initialised(_stock_init, engine, *arguments, **options)


def initialised(stock: Callable[..., None], engine: Any, *arguments: Any, **options: Any) -> None:
    # An engine in another process replaces the config with its own, in which it is not apart.
    given = inspect.signature(stock).bind(engine, *arguments, **options).arguments
    is_here = given.get("backend") == "pytorch" and _is_here(given["backend_config"])
    stock(engine, *arguments, **options)
    engine.prompt_processor.pyvlpre_session_len = engine.session_len
    engine.prompt_processor.pyvlpre_keeps_device = is_here


def _is_here(config: Any) -> bool:
    """Whether the model runs in this process. To any other, pixels travel through the host."""
    executor = config.distributed_executor_backend or os.environ.get("LMDEPLOY_EXECUTOR_BACKEND")
    is_alone = config.tp == config.dp == config.ep == 1
    return is_alone and not config.enable_mp_engine and executor in (None, "uni")


@functools.wraps(_stock_prompt_input)
async def prompt_input(processor: Any, messages: Any, *arguments: Any, **options: Any) -> Any:
    model = processor.vl_encoder.model
    is_served = isinstance(model, Served) and model.is_served
    if not (wanted := is_served and wanted_media(messages, options.get("media_io_kwargs") or {})):
        return await _stock_prompt_input(processor, messages, *arguments, **options)

    def admit(tokens: int, media: Sequence[Medium]) -> None:
        if tokens >= (limit := processor.pyvlpre_session_len):
            message = refusal(tokens, media, limit, "session_len")
            raise RequestError(ErrorCode.CONTEXT_LENGTH_EXCEEDED, message)

    intakes = [Intake(it, processor, options.get("mm_processor_kwargs") or {}) for it in wanted]
    await asyncio.gather(*(_on(_fetching, it.open, cache) for it in intakes))
    admit(sum(it.medium.tokens for it in intakes), [it.medium for it in intakes])
    if missing := [it for it in intakes if not it.medium.pieces]:
        await _on(_computing, _compute, missing, processor.pyvlpre_keeps_device)
    media = [it.medium for it in intakes]
    result = await _stock_prompt_input(
        processor, with_pieces(messages, media), *arguments, **options
    )
    admit(len(result["input_ids"]), media)
    return result


def _on(pool: ThreadPoolExecutor, work: Callable[..., None], *arguments: Any) -> Awaitable[None]:
    """In the request's context."""
    run = contextvars.copy_context().run
    return asyncio.get_running_loop().run_in_executor(pool, lambda: run(work, *arguments))


def _compute(intakes: Sequence[Intake], keeps_device: bool) -> None:
    media = [it.medium for it in intakes]
    try:
        compute(media, backend_for(device), keeps_device)
    except ValueError as error:
        if len(intakes) == 1:
            return intakes[0].leave(error)
        for it in intakes:  # to find which of them it was
            if not it.medium.pieces:
                _compute([it], keeps_device)
        return
    for medium in media:
        cache.put(medium.key, medium.pieces)
