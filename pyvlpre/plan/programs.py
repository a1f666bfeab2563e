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
    places: dict[Plan, list[int]] = {}
    found: list[Any] = [_programs.get((it, dtype)) for it in plans]
    for number, known in enumerate(found):
        if not known:
            places.setdefault(plans[number], []).append(number)
    made = _cpu.compile([*places], str(dtype), threads) if places else []
    for program, (plan, numbers) in zip(made, places.items(), strict=True):
        _programs.put((plan, dtype), program)
        for number in numbers:
            found[number] = program
    return found
