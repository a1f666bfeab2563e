"""Whether the installed torch resamples floats as the kernels do. That depends on how it was
compiled, and on the processor. See Note [Float resize] in csrc/core/float_taps.h."""

import functools

import numpy as np

from pyvlpre import _cpu
from pyvlpre.plan import Size, programs
from pyvlpre.plan.layouts import tiles
from pyvlpre.plan.resampling import resample_in_floats
from pyvlpre.plan.stages import Plan, Window
from pyvlpre.plan.tables import Table

# Each stays under the size from which torch would start its threads.
_TRIALS = (((37, 23), (97, 59)), ((1451, 7), (131, 5)), ((7, 1301), (9, 123)))


def is_as_torch(source: Size, target: Size, filter: str, antialias: bool, is_last: bool) -> bool:
    """`is_last` tells that the channels are last in the memory of torch's input."""
    import torch

    # torch has other code for these, which weighs four pixels at once.
    is_unseparated = sum(target) <= 128 or torch.get_num_threads() == 1
    if min(*source, *target) < 2 or (filter == "bilinear" and not antialias and is_unseparated):
        return False
    return _agrees(filter, antialias, is_last)


@functools.cache
def _agrees(filter: str, antialias: bool, is_last: bool) -> bool:
    import torch

    generator = np.random.default_rng(0)
    values = generator.random(256, np.float32)
    table = Table(np.tile(values, 3).tobytes())
    for (width, height), target in _TRIALS:
        levels = generator.integers(256, size=(3, height, width), dtype=np.uint8)
        stage = resample_in_floats(target, filter, antialias, Window(tiles(target, target), table))
        (program,) = programs.compiled([Plan((width, height), (stage,))], torch.float32)
        planes = tuple((it, 0, 1, width) for it in levels)
        pixels = (width, height), planes, None, 1, 0
        ours = np.empty((1, 3, *target[::-1]), np.float32)
        _cpu.run([(program, pixels, [(0,)])], [ours], programs.instruction_set(), 1)  # type: ignore[list-item]
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
            format = torch.channels_last if is_last else torch.contiguous_format
            given = torch.from_numpy(values[levels][None]).contiguous(memory_format=format)
            theirs = torch.nn.functional.interpolate(
                given, target[::-1], None, filter, antialias=antialias
            )
            if not np.array_equal(ours, theirs.numpy()):
                return False
    return True
