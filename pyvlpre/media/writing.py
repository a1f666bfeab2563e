"""Pixels written out as bytes, for the drop-ins whose results are not tensors."""

from collections.abc import Sequence
from typing import Any

from pyvlpre import _cpu
from pyvlpre.media.pixels import Pixels
from pyvlpre.plan import programs
from pyvlpre.plan.layouts import Layout
from pyvlpre.plan.stages import Plan, Stage, Window
from pyvlpre.runtime.threads import num_threads


def write(
    pixels: Pixels,
    stage: Stage,
    layout: Layout,
    memory: Any,
    starts: Sequence[int] = (0,),
    element: str = "torch.uint8",
) -> None:
    """Resamples them by the stage, to each of these places in a contiguous buffer. With the element
    "rgbx", the layout and the places count Pillow's pixels."""
    plan = Plan(pixels.size, (stage._replace(windows=(Window(layout),)),))
    (program,) = programs.compiled([plan], element)
    work = [(program, pixels, [(it,)]) for it in starts]
    _cpu.run(work, [memory], programs.instruction_set(), num_threads())
