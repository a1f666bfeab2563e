"""torchvision's `Compose`, of both versions."""

import collections
import contextvars
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pyvlpre.switch import calls, pictures
from pyvlpre.switch.patches import Patches, check_version

_KIND = "torchvision's Compose"

_is_inside = contextvars.ContextVar("inside", default=False)


def patch(module: ModuleType, patches: Patches) -> None:
    from torchvision.version import __version__

    check_version(__version__, "0.19", "0.29")
    patches.hook(module.Compose, "__call__", functools.partial(_call, module.Compose))


def _call(cls: type, stock: Callable[..., Any], pipeline: Any, /, *inputs: Any, **more: Any) -> Any:
    if pictures.is_compiling() or _is_inside.get():
        return stock(pipeline, *inputs, **more)
    if type(pipeline) is not cls or more:
        reason = "it is a subclass, or is called with keywords"
    else:
        reason = pictures.obstacle(inputs) or calls.lack_of("transforms.accelerated")
        reason = reason or _obstacle(pipeline)
    if reason:
        calls.count(_KIND, reason)
        return stock(pipeline, *inputs, **more)
    return _raced(stock, pipeline, inputs)


def _obstacle(pipeline: Any) -> str:
    from pyvlpre.transforms.accelerated import obstacle_to_tracing

    return obstacle_to_tracing(pipeline)


@functools.lru_cache(maxsize=256)
def _races(steps: tuple[type, ...]) -> dict[int, Any]:
    """By the steps' classes, since many programs make a new pipeline for each sample."""
    from pyvlpre.transforms.race import Race

    return collections.defaultdict(Race)


def _raced(stock: Callable[..., Any], pipeline: Any, inputs: tuple[Any, ...]) -> Any:
    from pyvlpre.transforms.accelerated import Wishes, scale_of, tracer

    def ours() -> Any:
        token = _is_inside.set(True)
        try:
            return tracer()(pipeline, Wishes(), inputs, {})
        finally:
            _is_inside.reset(token)

    def attempt() -> Any:
        reference = calls.on_copies(stock, pipeline, *inputs)
        theirs = functools.partial(stock, pipeline, *inputs)
        return calls.attempt(
            _KIND, ours, theirs, subject=inputs, is_pure=False, draws=True, reference=reference
        )

    def as_it_is() -> Any:
        calls.count(_KIND, "its own code is as fast, with our resize")
        return stock(pipeline, *inputs)

    if calls.VERIFIES:
        return attempt()
    race = _races(tuple(map(type, pipeline.transforms)))[scale_of(inputs)]
    return race.run(attempt, as_it_is)
