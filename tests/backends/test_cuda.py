"""The CUDA back end's own duties. Its parity is tested wherever the `backend` fixture is used."""

import asyncio
import importlib
import os
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pyvlpre import Preprocessor, _cpu
from pyvlpre.backends import cuda, streams
from pyvlpre.backends.base import Stack
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.image.pictures import open_image
from tests.emulation import tensors
from tests.support.helpers import assert_same, is_installed, noise, random_sizes, run_python
from tests.support.plans import resizing

CPU = Preprocessor("internvl2", dtype=torch.bfloat16)


def on_both(test):
    return pytest.mark.emulated(pytest.mark.cuda(test))


def thumbnails(backend, images):
    """Resizes them all to 16 x 16 in one call."""
    result = backend.empty((len(images), 16, 16, 3), torch.uint8)
    pictures = [open_image(image, "HWC") for image in images]
    plans = [resizing(it.size, (16, 16)) for it in pictures]
    pairs = enumerate(zip(plans, pictures, strict=True))
    backend.run([Stack(it, picture.load(), [(768 * n,)]) for n, (it, picture) in pairs], [result])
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


@pytest.mark.slow
def test_work_on_the_cpu_loads_neither_cuda_nor_ffmpeg():
    code = """
import sys, numpy, torch, pyvlpre
pyvlpre.Preprocessor("internvl2").images(numpy.zeros((9, 9, 3), "uint8"))
unwanted = {"pyvlpre._cuda", "av", "nvidia.dali", "torch._dynamo"}
print(torch.cuda.is_initialized(), unwanted & set(sys.modules))
"""
    assert run_python("-c", code) == "False set()\n"


def test_packing_for_an_upload(threads):
    sources = [noise(1000, 900).ravel(), noise(1, 1).ravel(), noise(1024, 1024, channels=1).ravel()]
    offsets, target = [0, 2_700_100, 2_800_000], np.zeros(2_800_000 + (1 << 20), np.uint8)
    expected = target.copy()
    for source, offset in zip(sources, offsets, strict=True):
        expected[offset : offset + len(source)] = source
    _cpu.pack(list(zip(sources, offsets, strict=True)), target, threads)
    assert_same(target, expected)
    with pytest.raises(ValueError, match="outside the target"):
        _cpu.pack([(sources[2], offsets[2] + 1)], target, threads)


@on_both
def test_many_sizes_share_launches(backend):
    images = [noise(*size) for size in random_sizes(0, 60, 60)]
    assert_same(thumbnails(backend, images), thumbnails(CpuBackend(), images))
    assert backend.launches == 6


@on_both
@pytest.mark.parametrize("model", ["internvl2", "qwen2-vl", "deepseek-vl-1.3b", "phi-4-multimodal"])
def test_a_resident_batch_is_one_stack(backend, monkeypatch, model):
    stacks, run = [], cuda.CudaBackend.run
    monkeypatch.setattr(cuda.CudaBackend, "run", lambda *it: stacks.append(len(it[1])) or run(*it))
    monkeypatch.setattr(cuda, "_CHUNK_BYTES", 1_500_000)  # two of Phi's canvases
    rgba = torch.from_numpy(np.stack([noise(61, 47, seed, channels=4) for seed in range(6)]))
    views = [
        lambda it: it[::2, 3:, :, :3],
        lambda it: it[:3].permute(0, 3, 1, 2),
        lambda it: [frame.clone()[3:, :, :3] for frame in it[:3]],
    ]
    for view in views:
        batch = Preprocessor(model, "cuda").images(view(rgba.cuda()))
        assert_same(batch.pixel_values, Preprocessor(model).images(view(rgba)).pixel_values)
    assert stacks == [1, 1, 1]


@on_both
def test_a_list_of_like_tensors_serves_wherever_a_list_does(backend):
    rgba = [torch.from_numpy(noise(61, 47, seed, channels=4)) for seed in range(3)]
    pre = Preprocessor("qwen2-vl", "cuda")
    for frames in (rgba, [it[..., :3].clone() for it in rgba], [it[..., 0] for it in rgba]):
        resident, on_cpu = [it.cuda() for it in frames], Preprocessor("qwen2-vl")
        expected = on_cpu.images(frames).pixel_values
        assert_same(pre.images(resident).pixel_values, expected)
        assert_same(pre.images(resident, draft=True).pixel_values, expected)
        assert_same(on_cpu.images(resident).pixel_values, expected)
        assert_same(
            pre.video(resident, indices=[2, 0]).pixel_values,
            on_cpu.video(frames, indices=[2, 0]).pixel_values,
        )
    out = torch.zeros(2, 3, 448, 448, dtype=torch.uint8, device="cuda")
    with pytest.raises(ValueError, match="out overlaps the memory"):
        Preprocessor("internvl2", "cuda", torch.uint8).images([out[0].clone(), out[1]], out=out)


@on_both
@pytest.mark.parametrize("model", ["internvl2", "qwen2.5-vl", "phi-4-multimodal"])
def test_a_repeated_call_in_a_graph(backend, model):
    def drawn(first):
        return torch.from_numpy(np.stack([noise(37, 41, first + n) for n in range(2)]))

    pre, frames = Preprocessor(model, "cuda"), drawn(0).cuda()
    out = pre.images(frames).pixel_values
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        batch = pre.images(frames, out=out)
    cuda._copies_of.cache_clear()  # as after calls on many other sizes
    for first in (2, 4):
        frames.copy_(drawn(first))
        graph.replay()
        for name, expected in Preprocessor(model).images(drawn(first)).model_inputs.items():
            assert_same(torch.as_tensor(batch[name]), torch.as_tensor(expected), name)


@pytest.mark.emulated
def test_what_a_graph_cannot_take(backend):
    pre, array = Preprocessor("internvl2", "cuda"), noise(43, 29)
    resident = torch.from_numpy(array).cuda()
    with (
        pytest.raises(RuntimeError, match="make the same call outside it"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        pre.images(resident, max_tiles=1)
    pre.images(resident, max_tiles=1)
    with (
        pytest.raises(RuntimeError, match="only pixels that are on cuda:0"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        pre.images(array, max_tiles=1)


@on_both
def test_a_repeated_call_sends_nothing_but_one_launch(backend, monkeypatch):
    frames = torch.from_numpy(np.stack([noise(40, 30, seed) for seed in range(30)])).cuda()
    expected = thumbnails(backend, frames)
    monkeypatch.setattr(cuda.memory, "pinned", None)
    monkeypatch.setattr(cuda.staging, "stage", None)
    before = backend.launches
    assert_same(thumbnails(backend, frames), expected)
    assert backend.launches == before + 1


@on_both
def test_a_large_batch_goes_in_chunks(backend, monkeypatch):
    images = [noise(100, 100, seed) for seed in range(12)]
    expected = thumbnails(backend, images)
    before = backend.launches
    monkeypatch.setattr(cuda, "_CHUNK_BYTES", 170_000)
    monkeypatch.setattr(cuda, "_BYTES_IN_FLIGHT", 100_000)
    assert_same(thumbnails(backend, images), expected)
    assert backend.launches == before + 4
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


def is_right_on_a_side_stream(backend, make_source):
    """The source is dropped before the kernel has run."""
    array = noise(50, 40)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        thumbnails(backend, [array])  # uploads the constants
    source = make_source(array)
    with torch.cuda.stream(side):
        result = thumbnails(backend, [source])
        del source
        return torch.equal(result.cpu(), thumbnails(CpuBackend(), [array]))


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("source", "owner", "safeguard"),
    [
        ("host", lambda: torch.cuda.Stream, "wait_stream"),
        ("torch's", lambda: tensors.Tensor, "record_stream"),
        ("foreign", lambda: streams._keeper, "submit"),
    ],
)
def test_the_emulator_notices_a_missing_safeguard(backend, monkeypatch, source, owner, safeguard):
    def make(array):
        if source == "host":
            return array
        return tensors.upload(torch.from_numpy(array), foreign=source == "foreign")

    assert is_right_on_a_side_stream(backend, make)
    monkeypatch.setattr(owner(), safeguard, lambda *_: None)
    assert not is_right_on_a_side_stream(backend, make)


@pytest.mark.emulated
def test_the_emulator_notices_a_host_address(backend, monkeypatch):
    monkeypatch.setattr(cuda.staging, "in_place", lambda it, _: cuda.staging.Staged(it, []))
    with pytest.raises(RuntimeError, match="an address is the host's"):
        thumbnails(backend, [torch.from_numpy(noise(20, 20))]).cpu()


@pytest.mark.cuda
def test_foreign_memory_is_held_until_the_kernel_has_run(backend):
    array, released = noise(700, 500), threading.Event()
    owner = torch.from_numpy(array).cuda()
    expected = thumbnails(backend, [owner])

    class Lender:
        __cuda_array_interface__ = owner.__cuda_array_interface__

    weakref.finalize(lender := Lender(), released.set)
    torch.cuda._sleep(1_000_000_000)
    result = thumbnails(backend, [torch.as_tensor(lender, device="cuda")])
    del lender
    assert not released.is_set()
    assert released.wait(30)
    assert_same(result, expected)
    assert not torch.from_dlpack(owner).untyped_storage().resizable()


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


@on_both
def test_an_awaited_call_works_on_its_callers_stream(backend):
    array, pre = noise(70, 50), Preprocessor("internvl2", "cuda", torch.bfloat16)
    with torch.cuda.stream(torch.cuda.Stream()):
        result = asyncio.run(pre.images_async(array, max_tiles=1)).pixel_values.cpu()
    assert_same(result, CPU.images(array, max_tiles=1).pixel_values)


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
    resize = resizing((8, 8), (4, 4))
    program = extension.Program(resize, "torch.uint8", 48 << 10)
    somewhere = SimpleNamespace(data_ptr=lambda: 4096, nbytes=1 << 20)
    program.write_constants(torch.empty(program.constant_bytes, dtype=torch.uint8), somewhere)
    pixels = open_image(array := noise(8, 8)).load().moved({id(array): somewhere})
    with pytest.raises(RuntimeError, match="CUDA could not select the device"):
        extension.launch(extension.Job([], [(program, pixels, [[0]])], [somewhere], None), 9999, 0)
