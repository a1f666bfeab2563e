"""The CUDA back end's own duties. Its parity is tested wherever the `backend` fixture is used."""

import importlib
import os
import sys

import pytest
import torch

from pyvlpre import Preprocessor, plan
from pyvlpre.backends import cuda
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.images import open_image
from tests.emulation import Stream
from tests.helpers import assert_same, is_installed, noise, random_sizes, run_python

CPU = Preprocessor("internvl2", dtype=torch.bfloat16)


def on_both(test):
    return pytest.mark.emulated(pytest.mark.cuda(test))


def thumbnails(backend, images):
    """Resizes them all to 16 x 16 in one call."""
    result = backend.empty((len(images), 16, 16, 3), torch.uint8)
    pictures = [open_image(image, "HWC") for image in images]
    plans = [plan.to_interleaved(it.size, (16, 16), "bicubic", "pillow") for it in pictures]
    placements = [plan.Placement(it, (768 * n,)) for n, it in enumerate(plans)]
    backend.run(list(zip(placements, (it.load() for it in pictures), strict=True)), [result])
    return result


def test_no_gpu_and_no_extension_are_clear_errors(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(RuntimeError, match="device='cuda' needs a GPU"):
        Preprocessor("internvl2", "cuda")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(RuntimeError, match="there is no cuda:1"):
        Preprocessor("internvl2", "cuda:1")
    monkeypatch.setitem(sys.modules, "pyvlpre._cuda", None)
    cuda._extension.cache_clear()
    with pytest.raises(RuntimeError, match=r"was not built.*PYVLPRE_CUDA=1"):
        Preprocessor("internvl2", "cuda")


def test_work_on_the_cpu_loads_neither_cuda_nor_ffmpeg():
    code = """
import sys, numpy, torch, pyvlpre
pyvlpre.Preprocessor("internvl2").images(numpy.zeros((9, 9, 3), "uint8"))
print(torch.cuda.is_initialized(), {"pyvlpre._cuda", "av", "nvidia.dali"} & set(sys.modules))
"""
    assert run_python("-c", code) == "False set()\n"


@on_both
def test_launches_do_not_grow_with_the_batch(backend):
    images = [noise(*size) for size in random_sizes(0, 60, 60)]
    assert_same(thumbnails(backend, images), thumbnails(CpuBackend(), images))
    assert backend.launches <= 2


@on_both
def test_a_large_batch_goes_in_chunks(backend, monkeypatch):
    images = [noise(100, 100, seed) for seed in range(12)]
    expected = thumbnails(backend, images)
    before = backend.launches
    monkeypatch.setattr(cuda, "_CHUNK_BYTES", 150_000)
    monkeypatch.setattr(cuda, "_BYTES_IN_FLIGHT", 100_000)
    assert_same(thumbnails(backend, images), expected)
    assert backend.launches == 5 * before
    assert sum(size for _, size in backend._in_flight) <= 100_000 + 150_000


@on_both
def test_resident_and_host_pictures_mix(backend, device):
    arrays = [noise(*size) for size in random_sizes(1, 4, 300, 5)]
    on_device = [torch.from_numpy(it).to(backend.device) for it in arrays]
    sources = [
        on_device[0],
        arrays[1],
        on_device[2].permute(2, 0, 1).contiguous(),
        on_device[3][::2],
    ]
    result = Preprocessor("internvl2", device, torch.bfloat16).images(sources, max_tiles=1)
    expected = CPU.images([*arrays[:3], arrays[3][::2]], max_tiles=1)
    assert_same(result.pixel_values, expected.pixel_values)
    assert_same(CPU.images(sources, max_tiles=1).pixel_values, expected.pixel_values)


@on_both
def test_resident_pictures_are_not_read_past_their_ends(backend):
    """Each is an allocation of its own, with ends that a sanitizer can see."""
    arrays = [noise(width, 7) for width in range(5, 24)]
    tensors = [torch.from_numpy(it).to(backend.device, copy=True) for it in arrays]
    tensors += [it.permute(2, 0, 1).contiguous().permute(1, 2, 0) for it in tensors]
    assert_same(thumbnails(backend, tensors), thumbnails(CpuBackend(), arrays * 2))


@on_both
def test_kernels_that_disagree_with_the_cpu_are_refused(backend, monkeypatch):
    run = cuda.CudaBackend.run
    monkeypatch.setattr(cuda, "_tested", set())
    monkeypatch.setattr(
        cuda.CudaBackend, "run", lambda *it: run(*it) or it[2][0][1, 2, 3, 4].add_(1)
    )
    with pytest.raises(RuntimeError, match="different results on"):
        Preprocessor("internvl2", "cuda").images(noise(8, 8))


@pytest.mark.emulated
def test_what_is_asked_of_the_streams(backend):
    resident = torch.from_numpy(noise(20, 20))
    backend.log.clear()
    with torch.cuda.stream(Stream(backend.log, "side")):
        result = thumbnails(backend, [resident, noise(20, 20)])
    waits = [it for it in backend.log if isinstance(it, str)]
    recorded = dict(it for it in backend.log if not isinstance(it, str))
    assert waits == ["side waits for upload"]
    assert len(recorded) == 3
    assert recorded[resident.data_ptr()] == recorded[result.data_ptr()] == "side"


@pytest.mark.cuda
def test_a_side_stream_orders_the_work_and_the_host_never_waits(backend):
    array = noise(700, 500)
    expected = CPU.images([array] * 3).pixel_values
    preprocessor = Preprocessor("internvl2", "cuda", torch.bfloat16)
    source = torch.from_numpy(array).cuda()
    early, late, side = source.clone(), torch.zeros_like(source), torch.cuda.Stream()
    with torch.cuda.stream(side):
        preprocessor.images([early, late, array])  # fills torch's memory caches
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        late.copy_(source)
        result = preprocessor.images([early, late, array]).pixel_values
        assert not side.query()
        del early
    torch.full_like(source, 7)  # would get `early`'s memory, were its use not recorded
    side.synchronize()
    assert_same(result, expected)


@pytest.mark.cuda
def test_every_gpu(backend):
    array = noise(300, 200)
    for number in range(torch.cuda.device_count()):
        preprocessor = Preprocessor("internvl2", f"cuda:{number}", torch.bfloat16)
        result = preprocessor.images([torch.from_numpy(array).cuda(0), array]).pixel_values
        assert (result.device.index, torch.cuda.current_device()) == (number, 0)
        assert_same(result, CPU.images([array, array]).pixel_values)


def test_the_real_extension_imports_without_a_driver_and_reports_failures():
    if os.environ.get("PYVLPRE_CUDA") != "1" and not is_installed("pyvlpre._cuda"):
        pytest.skip("optional package missing: nvcc")
    extension = importlib.import_module("pyvlpre._cuda")
    pixels = open_image(noise(8, 8)).load()
    pixels = pixels._replace(planes=[it._replace(memory=(4096, 192)) for it in pixels.planes])
    program = extension.Program(
        plan.to_interleaved((8, 8), (4, 4), "bicubic", "pillow"), "torch.uint8"
    )
    job = extension.Job([(program, pixels, [0])], [(8192, 48)])
    description = torch.empty(job.description_bytes, dtype=torch.uint8)
    job.describe((description.data_ptr(), len(description)), (16384, job.workspace_bytes))
    with pytest.raises(RuntimeError, match="CUDA could not select the device"):
        job.run(9999, 0)
