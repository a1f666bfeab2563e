from collections.abc import Sequence

from torch import Tensor

from pyvlpre.media.pixels import Coded, Pixels, Plane
from pyvlpre.plan.stages import Plan

class Program:
    def __init__(self, plan: Plan, dtype: str, shared_bytes: int, /) -> None: ...
    @property
    def constant_bytes(self) -> int: ...
    @property
    def scratch_bytes(self) -> int: ...
    def write_constants(self, host: Tensor, device: Tensor, /) -> None: ...

def prepare_device(device: int, /) -> int: ...
def run(
    work: Sequence[tuple[Program, Pixels, Sequence[Sequence[int]]]],
    tensors: Sequence[Tensor],
    scratch: Tensor | None,
    device: int,
    stream: int,
    /,
) -> int: ...
def convert(
    work: Sequence[tuple[Coded, Sequence[Plane], Sequence[Tensor] | None, Tensor]],
    device: int,
    stream: int,
    /,
) -> int: ...
