"""Plans in the form that the CPU's kernels run. None of this needs torch."""

import os
from collections.abc import Sequence
from typing import Any

from pyvlpre import _cpu
from pyvlpre.errors import one_of
from pyvlpre.plan.stages import Plan
from pyvlpre.runtime.caches import Recent

_INSTRUCTION_SETS = _cpu.instruction_sets()
_programs = Recent[_cpu.Program](128)


def instruction_set() -> str:
    forced = os.environ.get("PYVLPRE_ISA")
    return one_of("PYVLPRE_ISA", forced or _INSTRUCTION_SETS[0], _INSTRUCTION_SETS)


def compiled(plans: Sequence[Plan], dtype: object, threads: int = 1) -> list[_cpu.Program]:
    """Those that are new are compiled side by side."""
    found: list[Any] = [_programs.get((it, dtype)) for it in plans]
    new = {id(it): it for it, known in zip(plans, found, strict=True) if not known}
    if not new:
        return found
    made = dict(zip(new, _cpu.compile([*new.values()], str(dtype), threads), strict=True))
    for key in new:
        _programs.put((new[key], dtype), made[key])
    return [known or made[id(it)] for it, known in zip(plans, found, strict=True)]
