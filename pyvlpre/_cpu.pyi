from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from pyvlpre.media.pixels import Pixels
from pyvlpre.plan.stages import Plan

class Program:
    def __init__(self, plan: Plan, dtype: str, /) -> None: ...

class Scattered:
    def __init__(
        self, table: int, height: int, row_bytes: int, gather: Callable[[], Any], /
    ) -> None: ...

def compile(plans: Sequence[Plan], dtype: str, threads: int, /) -> list[Program]: ...
def run(
    work: Sequence[tuple[Program, Pixels, Sequence[Sequence[int]]]],
    tensors: Sequence[torch.Tensor | memoryview | NDArray[Any]],
    instruction_set: str,
    threads: int,
    /,
) -> list[int]: ...
def to_levels(
    floats: NDArray[Any], levels: NDArray[Any], instruction_set: str, threads: int, /
) -> bool: ...
def convert_ten_bits(
    planes: Sequence[tuple[Any, int]],
    size: tuple[int, int],
    colours: Sequence[int],
    rgb: NDArray[Any],
    instruction_set: str,
    /,
) -> bool: ...
def convert_colours(
    pixels: Pixels,
    tables: Sequence[NDArray[Any]],
    rgb: NDArray[Any],
    instruction_set: str,
    threads: int,
    /,
) -> None: ...
def convert_ten_bit_colours(
    planes: Sequence[tuple[Any, int]],
    size: tuple[int, int],
    is_halved: bool,
    matrix: Sequence[Sequence[int]],
    tables: Sequence[NDArray[Any]],
    rgb: NDArray[Any],
    instruction_set: str,
    threads: int,
    /,
) -> None: ...
def pack(
    sources: Sequence[tuple[NDArray[Any], int]], target: NDArray[Any], threads: int, /
) -> None: ...
def exported(capsule: object, size: int, /) -> Any: ...
def advise_huge_pages(memory: memoryview, /) -> None: ...
def advise_idle(mapping: Any, /) -> None: ...
def instruction_sets() -> list[str]: ...
