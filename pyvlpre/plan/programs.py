"""Plans in the form that the CPU's kernels run. None of this needs torch."""

import functools
import math
import os

from pyvlpre import _cpu
from pyvlpre.errors import one_of
from pyvlpre.plan.stages import Plan

_INSTRUCTION_SETS = _cpu.instruction_sets()


def instruction_set() -> str:
    forced = os.environ.get("PYVLPRE_ISA")
    return one_of("PYVLPRE_ISA", forced or _INSTRUCTION_SETS[0], _INSTRUCTION_SETS)


@functools.lru_cache(maxsize=128)
def compiled(plan: Plan, dtype: object) -> tuple[_cpu.Program, int]:
    """With the number of pixels that it reads and makes."""
    sizes = plan.size, *(it.size for it in plan.stages)
    return _cpu.Program(plan, str(dtype)), sum(map(math.prod, sizes))
