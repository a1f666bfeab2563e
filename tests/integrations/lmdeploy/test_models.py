"""lmdeploy's own models give the same logits from our front end as from the stock one."""

import functools
from types import SimpleNamespace

import pytest
from PIL import Image

from pyvlpre import read_frames
from tests.integrations.lmdeploy import checkpoints, hosts, prefill
from tests.integrations.lmdeploy.hosts import handed_over
from tests.reference import internvl
from tests.support.clips import picture, write_clip
from tests.support.helpers import assert_same, encoded, noise_image
from tests.support.servers import data_url, part, text, user

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    pipes = []

    @functools.cache
    def get(name):
        folder = checkpoints.write(tmp_path_factory.mktemp("model"), name)
        stock, ours = hosts.pipeline(folder, False), hosts.pipeline(folder, True, cache_bytes=0)
        pipes.extend((stock, ours))
        forbid_the_stock_path(ours)
        model = prefill.build(folder, name)

        def logits(pipe, messages, mrope=name != "internvl2", **options):
            return prefill.logits(model, *handed_over(pipe, messages, **options), mrope)

        return SimpleNamespace(
            stock=functools.partial(logits, stock), ours=functools.partial(logits, ours)
        )

    yield get
    for pipe in pipes:
        pipe.close()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write = functools.partial(write_clip, ticks=range(20), size=(200, 120))
    later = write(folder / "later.mp4", draw=lambda number, *size: picture(number + 20, *size))
    return write(folder / "clip.mp4"), later


def forbid_the_stock_path(pipe):
    model = pipe.async_engine.vl_encoder.model
    pieces = model.pieces
    model.pieces = lambda it: pieces(it) or pytest.fail("not served")


def photo(width, height, seed=0, **options):
    return part("image", data_url(encoded(noise_image(width, height, seed), "JPEG")), **options)


def assert_equal_and_sensitive(actual, expected, *others):
    """`others` come from other pictures of the same size."""
    assert_same(actual, expected)
    assert actual.isfinite().all()
    for other in others:
        assert other.shape == actual.shape
        assert other.isfinite().all()
        assert not other[-1].equal(actual[-1])


@pytest.mark.parametrize("name", ["internvl2", "qwen2", "qwen2.5", "qwen3"])
def test_images(served, name):
    def messages(first=0, second=0):
        return user(photo(700, 300, first, max_dynamic_patch=2), text("and"), photo(90, 91, second))

    model = served(name)
    others = model.ours(messages(first=1)), model.ours(messages(second=1))
    assert_equal_and_sensitive(model.ours(messages()), model.stock(messages()), *others)


def test_an_internvl2_video_equals_stock_given_its_frames(served, clips):
    model = served("internvl2")
    actual, other = (model.ours(user(part("video", it, num_frames=3), text("?"))) for it in clips)
    frames = [
        {"type": "image_data", "image_data": {"data": Image.fromarray(it), "max_dynamic_patch": 1}}
        for it in read_frames(clips[0], internvl.sample(20, 25, 3)).numpy()
    ]
    lines = "".join(f"Frame{n}: <IMAGE_TOKEN>\n" for n in (1, 2, 3))
    assert_equal_and_sensitive(actual, model.stock(user(text(lines + "?"), *frames)), other)


def test_a_qwen3_video(served, clips, monkeypatch):
    def messages(clip):
        return user(part("video", clip), photo(90, 91), text("What?"))

    monkeypatch.setenv("LMDEPLOY_VIDEO_BACKEND", "decord")
    model, options = served("qwen3"), {"media_io_kwargs": {"video": {"num_frames": 5}}}
    actual, other = (model.ours(messages(it), **options) for it in clips)
    assert_equal_and_sensitive(actual, model.stock(messages(clips[0]), **options), other)
    assert not model.ours(messages(clips[0]), mrope=False, **options).equal(actual)
