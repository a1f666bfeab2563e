"""Classes that pyvlpre has never seen."""

import concurrent.futures
import itertools
import sys
import threading

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from pyvlpre import FallbackWarning, accelerate, functions
from pyvlpre.media.image import pillow
from pyvlpre.processors import fetching
from tests.reference.hf import processor_class
from tests.support.helpers import noise_image
from tests.support.models import default_class
from tests.support.processors import assert_same_output, check, natively
from tests.support.registry import outcome

IMAGES = [noise_image(256, 130), noise_image(75, 128)]


def changed(change):
    """CLIP's class, with a further step after its resize."""

    class Custom(default_class("CLIP")):
        def resize(self, *args, **options):
            return change(super().resize(*args, **options))

    return Custom()


def test_a_subclass_is_native():
    assert check(changed(lambda x: x.flip(-1)[..., ::2, :].repeat(1, 1, 2, 1)), IMAGES)


@pytest.mark.parametrize(
    ("change", "operation"),
    [
        (lambda x: x // 2 if x.float().mean() > 100 else x, "mean()"),
        (lambda x: x.roll(3, -1), "roll()"),
        (lambda x: torch.from_numpy(x.numpy()[..., ::-1].copy()), "numpy()"),
    ],
)
def test_the_stock_code_goes_on_where_there_is_no_plan(change, operation):
    stock = changed(change)
    result, reasons = outcome(accelerate(stock), IMAGES, return_tensors="pt")
    assert_same_output(result, stock(IMAGES, return_tensors="pt"))
    assert reasons == [f"it has no plan for {operation}"]
    with pytest.raises(FallbackWarning, match=operation[:-2]):
        accelerate(stock, strict=True)(IMAGES)


def test_a_fallback_is_reported_when_the_result_is_arrays_too():
    stock = changed(lambda x: torch.from_numpy(x.numpy() // 2))
    reasons = outcome(accelerate(stock), IMAGES, return_tensors="np")[1]
    assert reasons == ["it has no plan for numpy()"]


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(FallbackWarning) as caught:
        accelerate(changed(lambda x: x.roll(1)))(IMAGES)
    assert [it.filename for it in caught if it.category is FallbackWarning] == [__file__]


def test_pixels_that_the_code_keeps_do_not_follow_the_input():
    kept, array = [], np.array(IMAGES[0])
    stock = changed(lambda x: kept.append(x) or x)
    stock(array), natively(accelerate(stock), array)
    array[:] = 0
    assert torch.equal(*kept)


def test_a_subclass_that_draws_random_numbers_draws_them_in_every_call():
    stock, results = changed(lambda x: x.flip(-1) if torch.rand(1) < 0.5 else x), []
    for processor in (stock, accelerate(stock)):
        torch.manual_seed(0)
        results.append([natively(processor, IMAGES[0], return_tensors="pt") for _ in range(8)])
    assert_same_output(results[1], results[0])
    assert len({it.pixel_values[0, 0, 0, 0].item() for it in results[0]}) == 2


def test_a_loop_over_hundreds_of_parts_is_not_traced():
    stock = default_class("LlavaNext")(crop_size={"height": 24, "width": 24})
    options = {"size": {"height": 24, "width": 24}, "return_tensors": "pt"}
    result, reasons = outcome(accelerate(stock), IMAGES[0], **options)
    assert_same_output(result, stock(IMAGES[0], **options))
    assert reasons == ["it has no plan for a loop over so many parts of a picture"]


def test_a_large_batch_after_a_fallback():
    stock, images = (
        changed(lambda x: x.roll(1, -1).float()),
        [noise_image(40, 40, n) for n in range(30)],
    )
    result, reasons = outcome(accelerate(stock), images, return_tensors="pt")
    assert_same_output(result, stock(images, return_tensors="pt"))
    assert reasons == ["it has no plan for roll()"]


def test_bad_options_are_refused_in_every_call():
    stock = default_class("Siglip")()
    ours, error = accelerate(stock), outcome(stock, IMAGES, do_resize=1)[0]
    assert isinstance(error, Exception)
    ours(IMAGES, do_resize=True)
    assert [type(outcome(ours, IMAGES, do_resize=1)[0]) for _ in range(2)] == [type(error)] * 2


def test_a_pillow_class_gets_our_resize(monkeypatch):
    stock, sizes, ours = processor_class("CLIPImageProcessor", "pil")(), [], functions.resize
    monkeypatch.setattr(
        functions, "resize", lambda *it, **kw: sizes.append(it[1]) or ours(*it, **kw)
    )
    expected = stock(IMAGES)
    assert not sizes
    result, reasons = outcome(accelerate(stock), IMAGES)
    assert_same_output(result, expected)
    assert sizes == [(441, 224), (224, 382)]
    assert reasons == ["it computes with numpy, so at most its resizing is native"]


def test_nothing_is_patched():
    def state():
        names = [it for it in sys.modules if it.startswith(("transformers.image", "torch.nn.func"))]
        owners = [*map(sys.modules.get, names), torch.Tensor, Image.Image, *type(stock).__mro__]
        return [dict(vars(it)) for it in owners]

    stock = changed(lambda x: seen.append(state()) or x)
    seen, ours = [], accelerate(stock)
    stock(IMAGES[0]), ours(IMAGES[0]), ours(IMAGES[0])
    assert all(a[key] is b[key] for a, b in zip(seen[0], seen[2], strict=False) for key in a)


def test_threads_share_one_processor_and_leave_each_other_alone():
    stock = default_class("LlavaNext")()
    ours, images = (
        accelerate(stock, strict=True),
        [noise_image(90 + n % 5, 70, n) for n in range(12)],
    )

    def one(image):
        result = ours(image, return_tensors="pt")
        assert type(torch.zeros(3, 99, 99)) is torch.Tensor
        return result, stock(image, return_tensors="pt")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for result, expected in pool.map(one, images):
            assert_same_output(result, expected)


def test_lazily_opened_images_are_decoded_on_the_pool(tmp_path, monkeypatch):
    paths, threads, load = [tmp_path / f"{n}.jpg" for n in range(4)], set(), pillow.pillow_pixels
    for seed, path in enumerate(paths):
        noise_image(300, 200, seed).save(path)
    stock = default_class("Siglip")()
    expected = stock([Image.open(it) for it in paths])
    monkeypatch.setattr(
        pillow, "pillow_pixels", lambda it: threads.add(threading.current_thread().name) or load(it)
    )
    assert_same_output(natively(accelerate(stock), [Image.open(it) for it in paths]), expected)
    assert {it.partition("_")[0] for it in threads} == {"pyvlpre-decode"}


@pytest.mark.needs("pyvlpre._jpeg", "pyvlpre._png")
def test_files_that_no_loader_would_turn_are_decoded_by_our_codecs(tmp_path, monkeypatch):
    paths, taken, plain_rgb = [], set(), fetching.plain_rgb
    for suffix, tag, mode in itertools.product(["jpg", "png"], [0, 1, 6], ["RGB", "L"]):
        (exif := Image.Exif())[0x0112] = tag
        paths.append(str(tmp_path / f"{mode}{tag}.{suffix}"))
        IMAGES[0].convert(mode).save(paths[-1], **{"exif": exif} if tag else {})

    def watched(source):
        if (rgb := plain_rgb(source)) is not None:
            taken.add(source.content)
        return rgb

    monkeypatch.setattr(fetching, "plain_rgb", watched)
    assert check(default_class("Siglip")(), paths)
    assert [it for it in paths if it in taken] == [
        it for it in paths if it[-8:-4] in ("RGB0", "RGB1")
    ]


def test_qwen3s_cap_on_a_frames_pixels_is_native():
    clip = np.stack([np.asarray(noise_image(320, 200, n)) for n in range(4)])
    stock = transformers.Qwen3VLVideoProcessor(cap_pixels_per_frame=True)
    assert check(stock, [clip], do_sample_frames=False)
