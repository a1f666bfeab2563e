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

class Job:
    def __init__(
        self,
        conversions: Sequence[tuple[Coded, Sequence[Plane], Sequence[Tensor] | None, Tensor]],
        work: Sequence[tuple[Program, Pixels, Sequence[Sequence[int]]]],
        tensors: Sequence[Tensor],
        scratch: Tensor | None,
        /,
    ) -> None: ...

def prepare_device(device: int, /) -> int: ...
def launch(job: Job, device: int, stream: int, /) -> int: ...
