import itertools
import os
import pickle
import threading

import numpy as np
import pytest
from PIL import Image

from pyvlpre import read_frames
from pyvlpre.integrations.lmdeploy import install
from pyvlpre.media.image import pictures
from tests.integrations.lmdeploy import (
    add_lmdeploy_to_path,
    checkpoints,
    engine,
    hosts,
    lmdeploy_folder,
)
from tests.integrations.lmdeploy.hosts import assert_same_request, handed_over
from tests.reference import internvl
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image
from tests.support.processors import natively
from tests.support.servers import data_url, part, text, user

PHOTO = data_url(encoded(noise_image(700, 300), "JPEG"))
ALPHA = Image.fromarray(noise(90, 200, channels=4))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(
        tmp_path_factory.mktemp("serving") / "clip.mp4", ticks=range(60), size=(640, 320)
    )


def forbid_the_stock_path(pipe, monkeypatch):
    model = pipe.async_engine.vl_encoder.model
    pieces = model.pieces
    monkeypatch.setattr(model, "by_stock", None)
    monkeypatch.setattr(model, "pieces", lambda it: pieces(it) or pytest.fail("not served"))


@pytest.mark.parametrize(
    ("name", "front_end"),
    [(it, "pytorch") for it in ("internvl2", "internvl", "qwen2", "qwen2.5", "qwen3")]
    + [(it, "turbomind") for it in ("internvl2", "internvl", "qwen2.5")],
)
def test_images_equal_stock(pipelines, monkeypatch, tmp_path, name, front_end):
    stock, ours = (pipelines(name, it, backend=front_end) for it in (False, True))
    ALPHA.save(path := tmp_path / "alpha.png")
    odd = user({"type": "image_data", "image_data": {"data": ALPHA}}, text("And this?"))
    assert_same_request(handed_over(ours, odd), handed_over(stock, odd))

    forbid_the_stock_path(ours, monkeypatch)
    options = {"max_dynamic_patch": 2, "min_pixels": 784, "max_pixels": 9000}
    messages = [
        *user(part("image", PHOTO), text("Compare"), part("image", path, detail="low")),
        {"role": "assistant", "content": "They differ."},
        *user(part("image", PHOTO, **options), {"type": "image", "image": noise_image(60, 61)}),
    ]
    extra = {"mm_processor_kwargs": {"image": {"max_pixels": 20000}}} if name == "qwen3" else {}
    result = handed_over(ours, messages, **extra)
    assert_same_request(result, handed_over(stock, messages, **extra))
    if front_end == "turbomind":
        for a, b in itertools.combinations(result[1], 2):
            is_same = a["pixel_values"].equal(b["pixel_values"])
            assert (a["fingerprint"] == b["fingerprint"]) == is_same
        assert {len(it["fingerprint"]) for it in result[1]} == {32}


def test_a_batch_of_conversations(pipelines):
    prompts = [(f"Question {n}", noise_image(100 + 200 * n, 150)) for n in range(5)]
    answers = [[it.text for it in pipelines("internvl2", ours)(prompts)] for ours in (False, True)]
    assert answers[0] == answers[1]
    assert len(set(answers[0])) == 5


def test_deepseek_is_refused_since_no_engine_knows_it(pipelines):
    with pytest.raises(ValueError, match=r"DeepSeek-VL, which lmdeploy 0\.18 cannot serve"):
        pipelines("deepseek")
    for table in ("pytorch/models/module_map.py", "turbomind/supported_models.py"):
        known = (lmdeploy_folder() / "lmdeploy" / table).read_text()
        assert "InternVLChatModel" in known
        assert "MultiModalityCausalLM" not in known


@pytest.mark.parametrize("name", ["gemma3", "qwen3.5"])
def test_other_models_processors_are_accelerated(pipelines, caplog, name):
    stock, ours = (pipelines(name, it) for it in (False, True))
    messages = user(part("image", PHOTO), text("What?"))
    caplog.set_level("DEBUG", "pyvlpre")
    expected = handed_over(stock, messages)
    assert not caplog.messages
    assert_same_request(natively(handed_over, ours, messages), expected)
    assert " kernels" in caplog.text


def as_frames(clip, indices, **options):
    pictures = (Image.fromarray(it) for it in read_frames(clip, indices).numpy())
    parts = [{"type": "image_data", "image_data": {"data": it, **options}} for it in pictures]
    return "".join(f"Frame{n + 1}: <IMAGE_TOKEN>\n" for n in range(len(parts))), parts


@pytest.mark.parametrize("front_end", ["pytorch", "turbomind"])
@pytest.mark.parametrize(
    ("options", "indices", "tiles"),
    [
        ({}, internvl.sample(60, 25, 32), 1),
        (
            {"num_frames": 3, "max_tiles": 4, "start": 1, "end": 2},
            internvl.sample(60, 25, 3, (1, 2)),
            4,
        ),
        ({"fps": 1, "max_dynamic_patch": 2}, [0, 25, 50], 2),
        ({"fps": 1, "num_frames": 5}, [0, 25, 50], 1),
        ({"fps": 10, "num_frames": 5}, internvl.sample(60, 25, 5), 1),
        ({"fps": 1, "num_frames": -1}, [0, 25, 50], 1),
        ({"fps": -1, "num_frames": -1, "start": 2.2}, list(range(55, 60)), 1),
        ({"max_tokens": 1100}, internvl.sample(60, 25, 4), 1),
    ],
)
def test_a_video_equals_stock_given_its_frames(pipelines, clip, front_end, options, indices, tiles):
    lines, frames = as_frames(clip, indices, max_dynamic_patch=tiles)
    expected = handed_over(
        pipelines("internvl2", False, backend=front_end), user(text(lines + "What?"), *frames)
    )
    ours = pipelines("internvl2", backend=front_end)
    assert_same_request(
        handed_over(ours, user(part("video", clip, **options), text("What?"))), expected
    )
    shared = {"media_io_kwargs": {"video": options}}
    inline = part("video", data_url(clip.read_bytes(), "video/mp4"))
    assert_same_request(handed_over(ours, user(inline, text("What?")), **shared), expected)


def test_videos_and_images_mix_in_transformers_format(pipelines, clip):
    (first, frames), (second, more) = (as_frames(clip, it) for it in ([3, 9], [40]))
    prompt = "A: {}B: <IMAGE_TOKEN>C: {}"
    expected = handed_over(
        pipelines("internvl", False),
        user(text(prompt.format(first, second)), *frames, part("image", PHOTO), *more),
    )
    videos = [part("video", clip, indices=it, max_tiles=12) for it in ([3, 9], [40])]
    media = [videos[0], part("image", PHOTO), videos[1]]
    ours = pipelines("internvl")
    assert_same_request(
        handed_over(ours, user(text(prompt.format(*["<IMAGE_TOKEN>"] * 2)), *media)), expected
    )
    assert "one for each image and video" in refusal(ours, user(text("<IMAGE_TOKEN>"), *media))


@pytest.mark.parametrize("options", [{}, {"num_frames": 5}, {"fps": 2}])
def test_qwen3_video_equals_stock(pipelines, monkeypatch, clip, options):
    jpegs = ",".join(
        data_url(encoded(noise_image(64, 64, n), "JPEG")).partition(",")[2] for n in range(3)
    )
    messages = user(part("image", PHOTO), part("video", clip), text("What?"))
    if not options:
        messages += user(part("video", f"data:video/jpeg;base64,{jpegs}"))
    forbid_the_stock_path(pipelines("qwen3"), monkeypatch)
    shared = {"media_io_kwargs": {"video": options}}
    expected = handed_over(pipelines("qwen3", False), messages, **shared)
    assert_same_request(handed_over(pipelines("qwen3"), messages, **shared), expected)


def refusal(pipe, messages):
    engine.requests.clear()
    try:
        response = pipe(messages)
        said = f"{response.text} {getattr(response, 'error_message', '')}"
    except Exception as error:
        said = str(error)
    assert not engine.requests
    return said


def test_a_request_that_cannot_fit_is_told_before_any_decoding(pipelines, clip, monkeypatch):
    pipe = pipelines("internvl2", session_len=4096)
    assert "needs at least 4" in refusal(
        pipe, user(part("video", clip, num_frames=15), text("?" * 200))
    )
    monkeypatch.setattr("pyvlpre.integrations.lmdeploy._hooks._compute", None)
    said = refusal(pipe, user(part("video", clip, num_frames=24, max_tiles=12)))
    assert "needs at least 18432 tokens" in said
    assert "setting num_frames, max_tiles or max_tokens" in said


def test_a_requests_images_decode_in_parallel_and_on_our_threads(pipelines, monkeypatch):
    both, names, load = threading.Barrier(2, timeout=30), set(), pictures._load

    def meet(*arguments):
        names.add(threading.current_thread().name.rpartition("_")[0])
        both.wait()
        return load(*arguments)

    monkeypatch.setenv("PYVLPRE_NUM_THREADS", "2")
    monkeypatch.setattr(pictures, "_load", meet)
    handed_over(pipelines("internvl2"), user(part("image", PHOTO), part("image", PHOTO), text("?")))
    assert names == {"pyvlpre-decode"}


def test_pixels_are_computed_below_the_event_loops_priority(pipelines, monkeypatch):
    pipe = pipelines("internvl2")
    from pyvlpre.integrations.lmdeploy import _hooks

    seen, compute, before = [], _hooks.compute, os.nice(0)
    monkeypatch.setattr(_hooks, "compute", lambda *it: seen.append(os.nice(0)) or compute(*it))
    handed_over(pipe, user(part("image", PHOTO), text("?")))
    assert (seen, os.nice(0)) == ([min(before + 10, 19)], before)


def test_the_cache(pipelines, clip, tmp_path):
    from pyvlpre.integrations.lmdeploy import _hooks

    def first(medium):
        return handed_over(pipe, user(medium, text("?")))[1][0]

    pipe, tile = pipelines("internvl2"), 3 * 448 * 448 * 2
    install(cache_bytes=7 * tile)
    kept = first(part("video", clip, num_frames=2))
    assert len(pickle.dumps(kept)) < 1.1 * tile
    inline = data_url(clip.read_bytes(), "video/mp4")
    assert first(part("video", inline, num_frames=2))["pixel_values"] is kept["pixel_values"]
    for options in (
        {"num_frames": 3},
        {"num_frames": 2, "start": 1},
        {"num_frames": 2, "max_tiles": 2},
    ):
        assert first(part("video", clip, **options))["fingerprint"] != kept["fingerprint"]
        assert 0 < _hooks.cache.entries.currsize <= 7 * tile
    assert first(part("video", clip, num_frames=2))["pixel_values"] is not kept["pixel_values"]

    results = []
    for seed in (0, 1):  # the content counts, not the name or the object
        noise_image(50, 50, seed).save(path := tmp_path / "image.png")
        results += [
            first(part("image", path)),
            first({"type": "image", "image": noise_image(50, 50, seed)}),
        ]
    pixels = np.stack([it["pixel_values"] for it in results])
    assert (pixels[::2] == pixels[1::2]).all()
    assert (pixels[0] != pixels[2]).any()


@pytest.mark.needs("mmengine", "pybase64")
def test_a_cuda_device(backend, device, tmp_path):
    folder = checkpoints.write(tmp_path, "internvl2")
    pipe = hosts.pipeline(folder, True, device=device, cache_bytes=0)
    image = noise_image(200, 200)
    pixels = handed_over(pipe, ("What?", image), max_new_tokens=1)[1][0]["pixel_values"]
    pipe.close()
    install()
    assert pixels.device == backend.device
    assert_same(pixels, internvl.tiles(image).half())


@pytest.mark.parametrize(
    ("settings", "is_kept"),
    [
        ({}, True),
        ({"distributed_executor_backend": "uni"}, True),
        ({"distributed_executor_backend": "mp"}, False),
        ({"enable_mp_engine": True}, False),
        ({"tp": 2}, False),
    ],
)
def test_pixels_leave_the_device_for_another_process(tmp_path, monkeypatch, settings, is_kept):
    pipe = hosts.pipeline(checkpoints.write(tmp_path, "internvl2"), True, config=settings)
    from pyvlpre.integrations.lmdeploy import _hooks

    seen, compute = [], _hooks.compute
    monkeypatch.setattr(_hooks, "compute", lambda *it: seen.append(it[2]) or compute(*it))
    pipe(("What?", noise_image(50, 50)))
    pipe.close()
    assert seen == [is_kept]


def test_a_version_that_does_not_fit_is_refused(monkeypatch):
    add_lmdeploy_to_path()
    monkeypatch.delattr("lmdeploy.vl.media.connection.load_from_url")
    with pytest.raises(
        RuntimeError, match=r"fit lmdeploy 0\.18, but not .*: it has no .*load_from_url"
    ):
        install()
