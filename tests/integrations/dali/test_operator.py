"""`dali.preprocess` inside real pipelines."""

import numpy as np
import pytest
import torch

from pyvlpre import Preprocessor
from pyvlpre.integrations import dali
from pyvlpre.integrations.dali import _operator
from pyvlpre.media.gpu.dali.pipelines import library
from tests.emulation import streams, tensors
from tests.support.clips import write_clip
from tests.support.helpers import FAMILIES, assert_same, encoded, noise, noise_image

pytestmark = pytest.mark.needs("nvidia.dali")

JPEGS = [encoded(noise_image(*it), "JPEG") for it in [(500, 230), (64, 300), (460, 470)]]


def run(graph, samples, device_id=None, **settings):
    """Each output's samples, for the second of two iterations."""
    nvidia = library()

    def whole():
        arrays = [np.frombuffer(it, np.uint8) if isinstance(it, bytes) else it for it in samples]
        return graph(nvidia.fn.external_source(lambda: arrays), nvidia.fn)

    pipeline = nvidia.pipeline_def(whole, **settings)(
        batch_size=len(samples), num_threads=2, device_id=device_id
    )
    pipeline.run()
    return [[torch.tensor(np.array(it)) for it in output.as_cpu()] for output in pipeline.run()]


def check_images(model, backend, device_id, pre_device="cpu"):
    pre = Preprocessor(model, pre_device, torch.float16)
    options = {"max_tokens": 1500}
    names = list(Preprocessor(model).images(JPEGS[0]).model_inputs)

    def graph(files, fn):
        images = fn.decoders.image(files, device=backend)
        tiles = dali.preprocess(images, pre, **options)
        assert tiles.device == ("cpu" if device_id is None else "gpu")
        return images, tiles, *dali.preprocess(images, pre, outputs=names, **options)

    for image, tiles, *named in zip(*run(graph, JPEGS, device_id), strict=True):
        expected = Preprocessor(model, dtype=torch.float16).images(image, **options)
        assert_same(tiles, expected.pixel_values)
        for actual, wanted in zip(named, expected.model_inputs.values(), strict=True):
            assert_same(actual, wanted)


@pytest.mark.parametrize("model", FAMILIES)
def test_ragged_images_equal_the_preprocessor(model):
    check_images(model, "cpu", None)


@pytest.mark.cuda
@pytest.mark.parametrize("model", FAMILIES)
def test_ragged_images_on_the_gpu(model):
    check_images(model, "mixed", 0)


@pytest.mark.cuda
def test_a_preprocessor_on_the_gpu_takes_the_data_there():
    check_images("internvl2", "cpu", 0, "cuda")


def check_videos(folder, backend, device_id):
    pre = Preprocessor("internvl2")
    sizes = [(320, 192), (192, 320)]
    clips = [write_clip(folder / f"{it[0]}.webm", "libvpx-vp9", size=it) for it in sizes]

    def graph(files, fn):
        frames = fn.decoders.video(files, frames=[3, 9, 30], device=backend)
        return frames, dali.preprocess(frames, pre, max_tiles=2)

    for frames, tiles in zip(
        *run(graph, [it.read_bytes() for it in clips], device_id), strict=True
    ):
        assert_same(tiles, pre.images(frames, max_tiles=2).pixel_values)
        assert len(tiles) == 9


def test_videos(tmp_path):
    check_videos(tmp_path, "cpu", None)


@pytest.mark.cuda
@pytest.mark.nvdec
@pytest.mark.needs("av")
def test_videos_on_the_gpu(tmp_path):
    check_videos(tmp_path, "mixed", 0)


def test_channels_first_in_a_branch_of_the_graph(capfd, caplog):
    pre, arrays = Preprocessor("internvl2"), [noise(3, 40), noise(900, 4)]

    def graph(images, fn):
        planes = fn.transpose(images, perm=[2, 0, 1])
        if images.shape()[0] > 10:
            tiles = dali.preprocess(planes, pre, layout="CHW", max_tiles=1)
        else:
            tiles = dali.preprocess(planes, pre, layout="CHW", max_tiles=2)
        return tiles

    (results,) = run(graph, arrays, enable_conditionals=True)
    for tiles, array, most in zip(results, arrays, (1, 2), strict=True):
        assert_same(tiles, pre.images(array, max_tiles=most).pixel_values)
    assert "AutoGraph" not in "".join(capfd.readouterr()) + caplog.text


@pytest.mark.emulated
def test_on_a_gpu_all_is_queued_on_dalis_stream(backend, monkeypatch):
    """DALI's part is played here: it writes the samples on its stream, and reads the results."""
    stream, pre = streams.Stream(), Preprocessor("internvl2")
    given = library().types.CUDAStream(stream.cuda_stream)
    monkeypatch.setattr(library().ops.PythonFunction, "current_stream", lambda: given)
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda it, _: streams.by_handle[it])
    for name in ("from_dlpack", "to_dlpack"):
        monkeypatch.setattr(torch.utils.dlpack, name, lambda it: it)
    arrays = [noise(90, 40), np.stack([noise(30, 50, seed) for seed in range(2)])]
    with streams.using(stream):
        samples = [tensors.upload(torch.from_numpy(it), late=True, foreign=True) for it in arrays]
    with monkeypatch.context() as patch:
        patch.setattr(tensors.Tensor, "cpu", None)
        results = _operator._Function(pre, None, 1, None, "HWC").on_capsules(samples)
    with streams.using(stream):
        for result, array in zip(results, arrays, strict=True):
            assert result.is_cuda
            assert_same(result, pre.images(array, max_tiles=1).pixel_values)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (torch.bfloat16, {}, "DALI has no bfloat16"),
        (torch.float32, {"max_tiles": 0}, "max_tiles must be at least 1"),
        (torch.float32, {"layout": "FHWC"}, "layout must be one of"),
        (torch.float32, {"outputs": ["image_grid_thw"]}, "'pixel_values', 'num_patches_list'"),
    ],
)
def test_bad_options_are_refused_when_the_graph_is_defined(dtype, options, message):
    def graph(images, fn):
        with pytest.raises(ValueError, match=message):
            dali.preprocess(images, Preprocessor("internvl2", dtype=dtype), **options)
        return images

    assert run(graph, [noise(8, 8)])


def test_samples_that_are_not_bytes_are_an_error():
    with pytest.raises(Exception, match="pixels must be uint8"):
        run(
            lambda it, _: dali.preprocess(it, Preprocessor("internvl2")), [np.zeros((9, 9, 3), "f")]
        )
