import base64
import io
import platform
import threading

import numpy as np
import pytest
import torch

import pyvlpre
from pyvlpre import MediaError, Preprocessor, probe, read_frames
from pyvlpre.media.pixels import UPRIGHT
from pyvlpre.media.video import frames, seeking
from pyvlpre.media.video.pyav import av
from tests.reference import internvl as recipe
from tests.support.clips import B_FRAMES, MATRICES, decode_all, rgb_of, write_clip
from tests.support.helpers import assert_same, noise, random_sizes
from tests.support.plans import resized

pytestmark = pytest.mark.needs("av")

SMALL = Preprocessor("internvl2", dtype=torch.uint8)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("video") / "clip.mp4", ticks=range(100))


def test_probe(clip):
    expected = {"width": 96, "height": 64, "num_frames": 100, "fps": 25, "duration": 4}
    assert probe(clip) == pyvlpre.VideoInfo(**expected, codec="h264")


def test_any_frames_in_any_order(clip, threads):
    expected = np.stack(decode_all(clip))
    random = np.random.default_rng(threads)
    for indices in [range(100), [99], [0], [5, 5, 4], [], *random.integers(0, 100, (10, 7))]:
        assert_same(read_frames(clip, indices), expected[list(indices)], indices)


def test_every_kind_of_source(clip):
    data, expected = clip.read_bytes(), read_frames(clip, [70, 3])
    uri = "data:video/mp4;base64," + base64.b64encode(data).decode()
    with clip.open("rb") as file:
        for source in (str(clip), data, io.BytesIO(data), file, uri):
            assert_same(read_frames(source, torch.tensor([70, 3])), expected)


def test_only_what_is_needed_is_decoded(clip, monkeypatch):
    class Counting:
        def __init__(self, decoder):
            self.__dict__["decoder"] = decoder

        def __getattr__(self, name):
            return getattr(self.decoder, name)

        def __setattr__(self, name, value):
            setattr(self.decoder, name, value)

        def decode(self, packet):
            decoded.extend(result := self.decoder.decode(packet))
            names.add(threading.current_thread().name)
            return result

    decoded, names, decode_run = [], set(), seeking._decode_run
    monkeypatch.setattr(seeking, "_decode_run", lambda it, *rest: decode_run(Counting(it), *rest))
    pyvlpre.set_num_threads(2)
    read_frames(clip, [21, 57])
    assert len(decoded) <= 14  # each is the tenth of its group, and half are not references
    assert all(name.startswith("pyvlpre-decode") for name in names)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", [None, *MATRICES])
def test_colours_equal_pyavs(backend, matrix, full_range):
    for width, height in [(2, 2), (14, 4), (16, 2), (1080, 6), *random_sizes(6, 12, 200)]:
        size = width + width % 2, height + height % 2
        planes = noise(size[0], size[1] * 3 // 2, channels=1)[..., 0]
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.colorspace, frame.color_range = MATRICES.get(matrix, 2), 1 + full_range
        pixels = frames.frame_pixels(frame, frames.Framing(size, UPRIGHT))
        in_kernel = matrix in (None, "ITU601", "ITU709") and platform.machine() == "x86_64"
        assert (pixels.matrix is not None) == (in_kernel and size[0] >= 16)
        result = resized(backend, pixels, size)
        assert_same(result, rgb_of(frame), size)


def test_timestamps_that_hide_b_frames_are_found_out(tmp_path, threads):
    def in_stored_order(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = number
        return packets

    path = write_clip(
        tmp_path / "clip.mp4", edit=in_stored_order, encoder={"x264-params": B_FRAMES}
    )
    for index, expected in enumerate(decode_all(path)):
        assert_same(read_frames(path, [index])[0], expected, index)
    assert SMALL.video(path, num_frames=2).decoder == "pyav-sequential"


@pytest.mark.parametrize("bound", [None, (0.5, 2.5), (0.02, 0.06), (1, 50), (3.9, 4)])
@pytest.mark.parametrize("count", [1, 7])
def test_num_frames_samples_as_the_card_does(clip, bound, count):
    start, end = bound or (None, None)
    batch = SMALL.video(clip, num_frames=count, start=start, end=end)
    assert batch.frame_indices == recipe.sample(100, 25, count, bound)


def test_other_ways_to_sample(clip):
    assert SMALL.video(clip).frame_indices == recipe.sample(100, 25, 32)
    assert SMALL.video(clip, fps=1).timestamps == [0, 1, 2, 3]
    assert SMALL.video(clip, fps=2, start=1, end=2.5).frame_indices == [25, 37, 50]
    assert SMALL.video(clip, fps=25, end=1).frame_indices == list(range(25))
    assert SMALL.video(clip, fps=0.01).frame_indices == [0]
    batch = SMALL.video(clip, indices=iter([9, 2, 9]))
    assert (batch.frame_indices, batch.num_tiles) == ([9, 2, 9], [1, 1, 1])
    expected = SMALL.images(read_frames(clip, [9, 2, 9]), max_tiles=1)
    assert_same(batch.pixel_values, expected.pixel_values)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_frames": 4, "fps": 1}, ValueError, "num_frames and fps contradict each other"),
        ({"indices": [1], "fps": 1}, ValueError, "fps and indices contradict"),
        ({"indices": [1], "start": 1}, ValueError, "cannot be combined with start or end"),
        ({"indices": []}, ValueError, "indices is empty"),
        ({"indices": [1.5]}, TypeError, "indices must be integers"),
        ({"indices": 3}, TypeError, "indices must be a sequence"),
        ({"indices": [100]}, IndexError, r"clip\.mp4: frame 100 is out of range; .* 0 to 99"),
        ({"indices": [-1]}, MediaError, "frame -1 is out of range"),
        ({"num_frames": 0}, ValueError, "num_frames must be at least 1"),
        ({"fps": 0}, ValueError, "fps must be positive"),
        ({"fps": float("nan")}, ValueError, "fps must be finite"),
        ({"start": -1}, ValueError, "start must not be negative"),
        ({"start": 2, "end": 1}, ValueError, "must be later than start"),
        ({"start": 4}, MediaError, r"is not before the video's end \(4 s\)"),
    ],
)
def test_bad_options(clip, options, error, message):
    with pytest.raises(error, match=message):
        SMALL.video(clip, **options)


def test_unreadable_videos(clip, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("plain text\n" * 50)
    (tmp_path / "half.mp4").write_bytes(clip.read_bytes()[:3000])
    causes = {
        "empty": "the file is empty",
        "text": "not a video",
        "half": "moov",
        "none": "no such",
    }
    for name, cause in causes.items():
        for call in (probe, SMALL.video, lambda path: read_frames(path, [0])):
            with pytest.raises(MediaError, match=rf"{name}\.mp4: .*{cause}"):
                call(tmp_path / f"{name}.mp4")


@pytest.mark.parametrize("max_bytes_ahead", [1, 1 << 30])
def test_videos_come_in_order(tmp_path, threads, max_bytes_ahead):
    paths = [write_clip(tmp_path / f"{n}.mp4", ticks=range(n)) for n in (60, 5, 30, 2, 17)]
    batches = SMALL.videos(iter(paths), num_frames=3, max_bytes_ahead=max_bytes_ahead)
    for path, batch in zip(paths, batches, strict=True):
        assert_same(batch.pixel_values, SMALL.video(path, num_frames=3).pixel_values)


@pytest.mark.parametrize("bad", ["missing.mp4", 5])
def test_videos_raises_in_turn(clip, threads, bad):
    batches = SMALL.videos([clip, clip, bad, clip], num_frames=1)
    assert [next(batches).num_tiles, next(batches).num_tiles] == [[1], [1]]
    with pytest.raises((MediaError, TypeError), match=r"missing\.mp4|video 2"):
        next(batches)
    with pytest.raises(TypeError, match="for one, call video"):
        SMALL.videos(clip)
