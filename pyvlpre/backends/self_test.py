"""A tiny job that shows whether a back end's build computes what the CPU does."""

import numpy as np
import torch

from pyvlpre import _cpu
from pyvlpre.backends.base import Backend, Stack
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.pixels import Coded, Pixels, Plane, YuvMatrix, strided
from pyvlpre.plan import layouts, tables
from pyvlpre.plan.resampling import resample
from pyvlpre.plan.stages import Plan, Window


def _result(backend: Backend) -> torch.Tensor:
    size, tile = (44, 58), (24, 16)
    data = np.random.default_rng(0).integers(0, 256, 3 * size[0] * size[1], np.uint8)
    planes = (Plane(data, 0, 1, 44), Plane(data, 3000, 2, 44), Plane(data, 3001, 2, 44))
    nv12 = Pixels(size, planes, YuvMatrix(128, 9539, 14686, -1747, -4366, 17305))
    table = tables.normalisation((0.4, 0.5, 0.6), (0.2, 0.3, 0.4), "pillow")
    output = Window(layouts.tiles(tile, tile), table)
    # The first runs the horizontal pass first, and the second the vertical.
    jobs = [("torchvision", strided(data, size, (3 * size[0], 3, 1))), ("pillow-13", nv12)]
    result = backend.empty((len(jobs), 3, tile[1], tile[0]), torch.float32)
    work = []
    for number, (like, pixels) in enumerate(jobs):
        stages = (resample(size, tile, "bicubic", like, output),)
        work.append(Stack(Plan(size, stages), pixels, [(number * result[0].numel(),)]))
    backend.run(work, [result])
    return result.cpu()


def _converts_rightly(backend: Backend) -> bool:
    """The kernel for a decoder's planes, on ten bits."""
    width, height = size = 20, 6
    samples = np.random.default_rng(0).integers(0, 1024, (3, height, width), np.uint16)
    colours, expected = (100_000, -12_000, -30_000, 120_000, 0, 1, 0), np.empty(samples.size, "u1")
    _cpu.convert_ten_bits([(it, 2 * width) for it in samples], size, colours, expected, "scalar")
    p010 = torch.from_numpy((samples << 6).view(np.uint8)).to(backend.device)
    planes = [Plane(p010, n * samples[0].nbytes, 2, 2 * width) for n in range(3)]
    stage = resample(size, size, "nearest", "pillow", Window(layouts.tiles(size, size)))
    result = backend.empty(expected.shape, torch.uint8)
    pixels = Coded(size, planes, colours=colours).pixels
    backend.run([Stack(Plan(size, (stage,)), pixels, [(0,)])], [result])
    return torch.equal(result.cpu(), torch.from_numpy(expected))


def agrees_with_cpu(backend: Backend) -> bool:
    return torch.equal(_result(backend), _result(CpuBackend())) and _converts_rightly(backend)
