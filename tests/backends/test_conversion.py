"""JPEG files that reach the GPU as their planes, and the traffic of a call."""

import asyncio
import io
import itertools
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import pyvlpre
from pyvlpre import MediaError, Preprocessor, _cpu, read_image
from pyvlpre.backends import cuda
from pyvlpre.backends.base import Stack
from pyvlpre.media.image import native
from pyvlpre.media.image.loading import load_all
from pyvlpre.media.image.pictures import open_images
from pyvlpre.media.pixels import Coded
from pyvlpre.runtime import memory
from tests.emulation import streams
from tests.support.colours import P3, rgb_profile
from tests.support.helpers import assert_same, encoded, noise, noise_image
from tests.support.plans import resizing

pytestmark = [pytest.mark.emulated, pytest.mark.needs("pyvlpre._jpeg")]
SAMPLINGS = ["4:4:4", "4:2:2", "4:2:0"]


def jpeg(image, **options):
    return encoded(image, "JPEG", **options)


def through_the_gpu(backend, files):
    """Each file's pixels, and whether the GPU converted them."""
    loaded = dict(it for group in load_all(open_images(files), backend.device) for it in group)
    pictures = [loaded[n] for n in range(len(files))]
    ends = list(itertools.accumulate([3 * it.size[0] * it.size[1] for it in pictures], initial=0))
    flat = backend.empty((ends[-1],), torch.uint8)
    work = [Stack(resizing(it.size, it.size), it, [(ends[n],)]) for n, it in enumerate(pictures)]
    backend.run(work, [flat])
    values = flat.cpu()
    return [
        (values[ends[n] : ends[n + 1]].view(*it.size[::-1], 3), type(it.planes[0].memory) is Coded)
        for n, it in enumerate(pictures)
    ]


@pytest.mark.cuda
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_every_edge_is_pillows(backend, sampling):
    sizes = [*itertools.product([1, 4, 5, 6, 16, 17], [1, 2, 3, 15, 18]), (131, 35), (258, 66)]
    files = [jpeg(noise_image(*it), subsampling=sampling, quality=95) for it in sizes]
    results = through_the_gpu(backend, files)
    for file, size, (pixels, is_converted) in zip(files, sizes, results, strict=True):
        assert_same(pixels, np.array(Image.open(io.BytesIO(file))), size)
        assert is_converted == (size[0] > 4)


@pytest.mark.cuda
def test_turned_grey_and_wide_gamut_files(backend):
    image, files = noise_image(45, 27), []
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        files.append(jpeg(image, exif=exif))
    files += [jpeg(image, icc_profile=rgb_profile(P3))]
    files += [jpeg(image.convert("L")), jpeg(image, progressive=True), jpeg(image, keep_rgb=True)]
    results = through_the_gpu(backend, files)
    for file, (pixels, _) in zip(files, results, strict=True):
        assert_same(pixels, read_image(file))
    assert [it for _, it in results] == [True] * 9 + [False] * 3


def test_a_damaged_file_is_the_same_error(backend):
    with pytest.raises(MediaError, match="truncated"):
        Preprocessor("internvl2", "cuda").images(jpeg(noise_image(90, 70))[:-900])


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("restarts", [{}, {"restart_marker_rows": 1}], ids=str)
def test_planes_are_the_same_on_any_number_of_threads(backend, sampling, restarts):
    size = (643, 1301)
    file = jpeg(noise_image(*size), subsampling=sampling, quality=30, **restarts)

    def planes(threads):
        pyvlpre.set_num_threads(threads)
        (coded,) = native.decode_jpegs_for_a_gpu([file], [size], backend.device)
        own = [(size[0] + it) >> it for it in (0, *[coded.halves[0]] * 2)]
        rows = [(size[1] + it) >> it for it in (0, *[coded.halves[1]] * 2)]
        return [
            it.memory[it.offset :].as_strided((rows[n], own[n]), (it.y_stride, 1))
            for n, it in enumerate(coded.planes)
        ]

    for alone, shared in zip(planes(1), planes(3), strict=True):
        assert_same(shared, alone)


def test_a_jpeg_travels_as_half_the_bytes_without_a_copy(backend, monkeypatch):
    pre, file = Preprocessor("qwen2-vl", "cuda"), jpeg(noise_image(96, 64))
    expected = Preprocessor("qwen2-vl").images(file).pixel_values
    pre.images(file)
    monkeypatch.setattr(_cpu, "pack", None)
    streams.traffic.clear()
    assert_same(pre.images(file).pixel_values, expected)
    assert streams.traffic == {"uploaded": 96 * 64 * 3 // 2, "launches": 2}


def test_only_what_the_planes_need_is_pinned(backend, monkeypatch):
    asked, pinned = [], memory.pinned
    monkeypatch.setattr(memory, "pinned", lambda *it: asked.append(it) or pinned(*it))
    files = [jpeg(noise_image(96, 64), progressive=it) for it in (False, True)]
    list(load_all(open_images(files), backend.device))
    assert asked == [(96 * 64 * 3 // 2, backend.device)]


def test_a_call_that_can_be_cancelled_launches_no_more_often(backend):
    pyvlpre.set_num_threads(2)
    pre, arrays = Preprocessor("qwen2-vl", "cuda"), [noise(56, 56, it) for it in range(9)]
    streams.traffic.clear()
    batch = asyncio.run(pre.images_async(arrays))
    assert streams.traffic["launches"] == 1
    assert_same(batch.pixel_values, Preprocessor("qwen2-vl").images(arrays).pixel_values)


@pytest.mark.parametrize("is_awaited", [False, True])
def test_decoding_goes_on_while_earlier_groups_wait_for_the_gpu(backend, monkeypatch, is_awaited):
    """The last file is held back until a group has been queued, and nothing waits for the GPU."""
    pyvlpre.set_num_threads(2)
    files, queued = [jpeg(noise_image(56, 56, it)) for it in range(4)], threading.Event()
    decode, run = native.decode_jpegs_for_a_gpu, cuda.CudaBackend.run

    def decode_late(contents, *others):
        assert files[-1] not in contents or queued.wait(60)
        return decode(contents, *others)

    monkeypatch.setattr(native, "decode_jpegs_for_a_gpu", decode_late)
    monkeypatch.setattr(cuda.CudaBackend, "run", lambda *it: run(*it) or queued.set())
    monkeypatch.setattr(
        cuda.CudaBackend,
        "empty",
        lambda _, shape, dtype: torch.empty(shape, dtype=dtype, device="cuda"),
    )
    pre = Preprocessor("deepseek-vl-1.3b", "cuda")
    torch.cuda.synchronize()
    done = streams.DEFAULT.done
    batch = asyncio.run(pre.images_async(files)) if is_awaited else pre.images(files)
    assert streams.DEFAULT.done == done
    assert_same(batch.pixel_values, Preprocessor("deepseek-vl-1.3b").images(files).pixel_values)
