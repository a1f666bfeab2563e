"""`dali.Loader`."""

import io
import itertools

import numpy as np
import pytest
import torch
from PIL import Image

from pyvlpre import MediaError, Preprocessor
from pyvlpre.integrations.dali import Loader
from pyvlpre.media.gpu.dali import pipelines
from pyvlpre.media.gpu.dali import video as dali_video
from pyvlpre.media.video import seeking
from tests.media.gpu.test_dali import smooth
from tests.support import colours
from tests.support.clips import write_clip
from tests.support.helpers import FAMILIES, assert_same, encoded, noise_image, run_python

pytestmark = pytest.mark.needs("nvidia.dali", "av")

PRE = Preprocessor("internvl2", dtype=torch.uint8)


def jpeg(seed, size=(40, 30), **options):
    return encoded(noise_image(*size, seed), "JPEG", **options)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, exif = tmp_path_factory.mktemp("files"), Image.Exif()
    exif[0x0112] = 6
    (folder / "turned.jpg").write_bytes(jpeg(0, (700, 300), exif=exif))
    noise_image(90, 200).save(folder / "plain.png")
    noise_image(64, 48).convert("CMYK").save(folder / "cmyk.jpg")
    write_clip(folder / "vp9.webm", "libvpx-vp9", size=(320, 192), draw=smooth)
    write_clip(folder / "no_times.avi", size=(96, 160))
    return [
        folder / it for it in ("turned.jpg", "vp9.webm", "plain.png", "no_times.avi", "cmyk.jpg")
    ]


def alone(pre, path, decoder, num_frames, **options):
    if path.suffix in (".webm", ".avi"):
        decoder = decoder if path.suffix == ".webm" else "pyav"
        return pre.video(path, num_frames=num_frames, decoder=decoder, **options)
    return pre.images(path, decoder=decoder, **options)


def pictures(batch):
    """Each image's or frame's own values, without fillers."""
    values = batch.pixel_values
    return batch.split(
        values.flatten(0, -4) if values.ndim > 2 else values.view(batch.num_tokens, -1)
    )


@pytest.mark.parametrize("model", FAMILIES)
def test_a_mixed_batch_holds_what_each_file_gives_alone(files, model):
    pre = Preprocessor(model, dtype=torch.bfloat16)
    (batch,) = Loader(files, pre, 8, num_frames=3, max_tokens=2000)
    singles = [alone(pre, it, "dali", 3, max_tokens=2000) for it in files]
    for actual, expected in zip(
        pictures(batch), itertools.chain(*map(pictures, singles)), strict=True
    ):
        assert_same(actual, expected)
    assert (batch.sources, batch.frames_per_source) == (files, [1, 3, 1, 3, 1])
    assert batch.num_tokens == sum(it.num_tokens for it in singles)
    assert batch.frame_indices == [n for it in singles for n in it.frame_indices or [0]]
    assert batch.timestamps == [n for it in singles for n in it.timestamps or [0]]
    assert batch.decoder == "dali+pillow+pyav-sequential"
    assert list(map(bool, map(batch.fallbacks.get, range(5)))) == [False, False, True, True, True]
    for name in {name for it in singles for name in it.model_inputs} if "qwen" in model else ():
        parts = [it.model_inputs[name] for it in singles if name in it.model_inputs]
        assert_same(batch.model_inputs[name], torch.cat(parts), name)


@pytest.mark.parametrize("model", FAMILIES)
def test_a_batch_of_images_equals_the_preprocessors(files, model):
    pre, images = Preprocessor(model), files[::2]
    (batch,), expected = Loader(images, pre, 3), pre.images(images)
    assert list(batch.model_inputs) == list(expected.model_inputs)
    for name, value in expected.model_inputs.items():
        assert_same(batch.model_inputs[name], value, name)
    assert (batch.num_bytes, batch.frame_indices) == (expected.num_bytes, None)


@pytest.mark.cuda
@pytest.mark.emulated
@pytest.mark.nvdec
@pytest.mark.parametrize("decoder", ["dali", "pyav"])
def test_on_a_gpu(backend, files, decoder):
    pre = Preprocessor("internvl2", "cuda", torch.bfloat16)
    expected = [alone(pre, it, decoder, 2, max_tiles=1).pixel_values.cpu() for it in files]
    loader = Loader(files, pre, 2, num_frames=2, max_tiles=1, decoder=decoder)
    with torch.cuda.stream(torch.cuda.Stream()):
        batches = list(loader)
        assert_same(torch.cat([it.pixel_values for it in batches]), torch.cat(expected))
    assert batches[0].backend == "cuda"
    assert batches[0].decoder == ("dali" if decoder == "dali" else "pillow+pyav")


@pytest.mark.parametrize(("count", "num_shards", "batch_size"), [(11, 3, 2), (2, 3, 4), (8, 1, 4)])
def test_the_shards_take_every_file_once_an_epoch(count, num_shards, batch_size):
    sources = [jpeg(seed) for seed in range(count)]

    def loaders(**options):
        options |= {"num_shards": num_shards, "max_tiles": 1}
        return [Loader(sources, PRE, batch_size, shard_id=n, **options) for n in range(num_shards)]

    def epoch(shards):
        order = []
        for loader in shards:
            batches = list(loader)
            assert len(batches) == len(loader) == len(shards[0])
            for batch in (it for it in batches if it.sources):
                assert_same(batch.pixel_values, PRE.images(batch.sources, max_tiles=1).pixel_values)
                order += map(sources.index, batch.sources)
        assert sorted(order) == list(range(count))
        return order

    assert epoch(loaders()) == sorted(range(count), key=lambda it: it % num_shards)
    shuffled = loaders(shuffle=True, seed=5)
    first, second = epoch(shuffled), epoch(shuffled)
    resumed = loaders(shuffle=True, seed=5, prefetch=1)
    assert epoch(resumed) == first
    for loader in resumed:
        loader.set_epoch(1)
    assert epoch(resumed) == second
    if count > 2:
        assert second != first != epoch(loaders(shuffle=True, seed=6))


@pytest.mark.parametrize(
    ("batch_size", "sizes"),
    [(4, [[4, 1], [2, 2]]), (3, [[3, 2], [3, 1]]), (1, [[1] * 5, [1, 1, 1, 1, 0]])],
)
def test_even_shards_have_as_many_batches(batch_size, sizes):
    sources, options = [jpeg(seed) for seed in range(9)], {"num_shards": 2}
    shards = [Loader(sources, PRE, batch_size, shard_id=n, **options) for n in range(2)]
    batches = [[batch.sources for batch in loader] for loader in shards]
    assert [list(map(len, it)) for it in batches] == sizes
    assert list(map(len, shards)) == list(map(len, sizes))
    uneven = Loader(sources, PRE, batch_size, shard_id=1, even_shards=False, **options)
    assert len(list(uneven)) == len(uneven) == -(-4 // batch_size)
    assert sorted(it for shard in batches for batch in shard for it in batch) == sorted(sources)


@pytest.mark.parametrize("model", FAMILIES)
def test_a_batch_without_a_good_file_has_the_usual_inputs(model):
    empty, whole = Loader([b"junk", jpeg(0)], Preprocessor(model), 1, on_error="report")
    assert {name: len(it) for name, it in empty.model_inputs.items()} == dict.fromkeys(
        whole.model_inputs, 0
    )
    for name, value in whole.model_inputs.items():  # but for a sample's number of tiles
        assert np.shape(empty.model_inputs[name])[2:] == np.shape(value)[2:]
    assert (empty.sources, list(empty.errors), empty.num_tokens) == ([], [0], 0)


def bad_files(folder):
    good, png = jpeg(0, (64, 64)), encoded(noise_image(64, 64))
    scan = good.index(b"\xff\xda")
    clip = write_clip(folder / "whole.webm", "libvpx-vp9").read_bytes()
    contents = {
        "text.jpg": b"not a picture",
        "empty.mp4": b"",
        "short.jpg": good[:-200],
        "scan.jpg": good[: scan + 4] + b"\7" + good[scan + 5 :],
        "short.png": png[:-200],
        "short.webm": clip[: len(clip) // 2],
    }
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in (*contents, "missing.jpg")]


def test_a_bad_file_is_an_error_in_its_turn(tmp_path):
    for path in bad_files(tmp_path):
        batches = iter(Loader([jpeg(0), jpeg(1), jpeg(2), path], PRE, 2))
        assert len(next(batches).sources) == 2
        with pytest.raises(MediaError, match=path.name):
            next(batches)


@pytest.mark.parametrize("batch_size", [1, 4, 20])
def test_bad_files_are_reported_and_left_out(tmp_path, batch_size):
    bad = bad_files(tmp_path)
    good = [encoded(noise_image(50, 20, n), "JPEG" if n % 2 else "PNG") for n in range(len(bad))]
    sources = [it for pair in zip(bad, good, strict=True) for it in pair]
    batches = list(loader := Loader(sources, PRE, batch_size, on_error="report"))
    assert len(batches) == len(loader)
    errors = {at: str(it) for batch in batches for at, it in batch.errors.items()}
    assert sorted(errors) == list(range(0, len(sources), 2))
    assert all(sources[at].name in message for at, message in errors.items())
    assert [it for batch in batches for it in batch.sources] == good
    assert sorted(at for it in batches for at in it.fallbacks) == [1, 5, 9, 13]
    assert_same(torch.cat([it.pixel_values for it in batches]), PRE.images(good).pixel_values)


def test_a_file_over_the_budget_is_named(files):
    with pytest.raises(MediaError, match=r"vp9\.webm: max_tokens=300 is too few"):
        list(Loader(files, PRE, 2, num_frames=2, max_tokens=300))


def test_what_dali_fails_on_is_decoded_by_us_and_spares_the_others(monkeypatch):
    def choosy(self, samples, run=pipelines.Decoder.run):
        if any(it.data == sources[3] for it in samples):
            raise pipelines.DaliError("no luck")
        return run(self, samples)

    sources = [jpeg(seed) for seed in range(5)]
    monkeypatch.setattr(pipelines.Decoder, "run", choosy)
    (batch,) = Loader(sources, PRE, 5)
    assert (batch.decoder, batch.fallbacks) == ("dali+pillow", {3: "it failed: no luck"})
    assert_same(batch.pixel_values, PRE.images(sources).pixel_values)


def test_many_frames_stream_through_our_decoder(files, monkeypatch):
    monkeypatch.setattr(dali_video, "_BATCH_BYTES", 3 * 320 * 192 * 3)
    (batch,) = Loader(files[1:2], PRE, 1, indices=[30, 2, 2, 14, 5])
    assert batch.fallbacks == {0: "it would hold too many frames at once"}
    assert_same(batch.pixel_values, PRE.video(files[1], indices=[30, 2, 2, 14, 5]).pixel_values)


def test_a_video_whose_timestamps_prove_wrong_is_counted_again(tmp_path, monkeypatch):
    def mispredict(*_):
        raise seeking.Misprediction

    sources = [write_clip(tmp_path / "clip.mp4"), jpeg(0)]
    (expected,) = Loader(sources, PRE, 2, num_frames=3)
    assert expected.fallbacks == {0: "on cpu it decodes mjpeg, vp8, vp9, not h264"}
    monkeypatch.setattr(seeking, "_decode_run", mispredict)
    (batch,) = Loader(sources, PRE, 2, num_frames=3)
    assert (batch.decoder, batch.sources) == ("dali+pyav-sequential", sources)
    assert_same(batch.pixel_values, expected.pixel_values)


def test_one_pipeline_serves_every_epoch_even_after_a_break(files, monkeypatch):
    built, define = [], pipelines.define
    monkeypatch.setattr(pipelines, "define", lambda *it: built.append(it) or define(*it))
    loader = Loader([*files[:2], io.BytesIO(jpeg(0))] * 3, PRE, 2, num_frames=1, max_tiles=1)
    next(iter(loader))
    for _ in range(2):
        assert [it.decoder for it in loader] == ["dali"] * 5
    assert len(built) == 1


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"sources": "folder"}, TypeError, "an iterable of files"),
        ({"sources": []}, ValueError, "no sources"),
        ({"sources": [np.zeros((9, 9, 3))]}, TypeError, "source 0 must be a path"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"shard_id": 2, "num_shards": 2}, ValueError, "shard_id must be under num_shards"),
        ({"shard_id": -1}, ValueError, "shard_id must be at least 0"),
        ({"frames": 3}, TypeError, "no option 'frames'"),
        ({"select": "changes"}, TypeError, "no option 'select'"),
        ({"fps": 1, "num_frames": 2}, ValueError, "contradict"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, kind, message):
    with pytest.raises(kind, match=message):
        Loader(**{"sources": ["a.jpg"], "pre": PRE, "batch_size": 1, **arguments})


def check_example(*arguments):
    first, *epochs = run_python("-m", "examples.train_with_dali", *arguments).splitlines()
    losses = [float(line.split()[3].rstrip(",")) for line in epochs]
    assert losses[-1] < losses[0] / 2
    assert epochs[-1].endswith("100% right, decoded by dali")
    return first


@pytest.mark.slow
def test_the_example_learns():
    assert check_example("--device=cpu").endswith("on cpu")


@pytest.mark.cuda
@pytest.mark.nvdec
def test_the_example_learns_on_the_gpu():
    assert check_example().endswith("on cuda")


def test_colours_that_dali_would_get_wrong_go_to_our_decoders(tmp_path):
    clip = write_clip(tmp_path / "hd.webm", "libvpx-vp9", matrix="ITU709")
    photo = jpeg(0, icc_profile=colours.rgb_profile(colours.P3))
    (batch,) = Loader([clip, photo], PRE, 2, num_frames=2)
    expected = PRE.video(clip, num_frames=2), PRE.images(photo)
    assert_same(batch.pixel_values, torch.cat([it.pixel_values for it in expected]))


def test_a_corrupt_jpeg_is_no_picture():
    good = encoded(noise_image(90, 90), "JPEG")
    bad = good[:2000] + b"\xff\xd8" * 20 + good[2040:]
    (batch,) = Loader([good, bad], PRE, 2, on_error="report")
    assert (batch.sources, list(batch.errors), batch.decoder) == ([good], [1], "dali")
