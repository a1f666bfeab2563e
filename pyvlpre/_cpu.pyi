from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from pyvlpre.pixels import Pixels
from pyvlpre.plan import Plan, Table

class Program:
    def __init__(
        self, plan: Plan, element_size: int, table_bits: Callable[[Table], bytes | None], /
    ) -> None: ...

def run(
    work: Sequence[tuple[Program, Pixels, Sequence[int]]],
    tensors: Sequence[NDArray[Any]],
    instruction_set: str,
    threads: int,
    /,
) -> None: ...
def instruction_sets() -> list[str]: ...
