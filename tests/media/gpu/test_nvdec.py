from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch

from pyvlpre import MediaError, Preprocessor, probe, read_frames
from pyvlpre.media.gpu import nvdec, reuse
from pyvlpre.media.video.pyav import av
from tests.support.clips import B_FRAMES, X265, decode_all, write_clip
from tests.support.helpers import assert_same, noise

pytestmark = [pytest.mark.emulated, pytest.mark.cuda, pytest.mark.needs("av"), pytest.mark.nvdec]
SIZE = (320, 192)  # NVDEC has a least size


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("plain.mp4", "libx264", {}),
        ("full.mp4", "libx264", {"matrix": "ITU709", "full_range": True}),
        ("turned.mp4", "libx265", {"prepare": lambda _, it: it.set_display_rotation(90)}),
        ("vp9.webm", "libvpx-vp9", {"matrix": "ITU709"}),
        ("no_times.avi", "libx264", {}),
    ],
)
def test_nv12_gives_the_cpus_bits(hardware, tmp_path, name, codec, options):
    path = write_clip(tmp_path / name, codec, size=(322, 182), **options)
    indices = [37, 0, 13, 14, 37]
    assert_same(read_frames(path, indices, "cuda", "nvdec"), read_frames(path, indices))
    batch = Preprocessor("internvl2", "cuda").video(path, num_frames=2, decoder="nvdec")
    assert batch.decoder == ("nvdec-sequential" if name.endswith("avi") else "nvdec")
    assert_same(
        batch.pixel_values, Preprocessor("internvl2").video(path, num_frames=2).pixel_values
    )


HLG = "colorprim=bt2020:transfer=arib-std-b67"


@pytest.mark.parametrize("color", ["shown", "stored"])
@pytest.mark.parametrize(
    ("tags", "options"),
    [
        ("chromaloc=0", {"matrix": "ITU709"}),
        ("chromaloc=1", {"matrix": "ITU601", "full_range": True}),
        (f"chromaloc=2:{HLG}", {"matrix": "BT2020"}),
        (HLG, {"prepare": lambda _, it: it.set_display_rotation(90)}),
        ("colorprim=bt2020:transfer=smpte2084", {"matrix": "BT2020", "full_range": True}),
    ],
)
def test_p010_gives_the_cpus_bits(hardware, tmp_path, tags, options, color):
    path = write_clip(
        tmp_path / "phone.mp4",
        "libx265",
        ticks=range(6),
        size=(162, 146),
        draw=lambda n, *size: noise(*size, n),
        pix_fmt="yuv420p10le",
        encoder={"x265-params": f"{X265}:{tags}"},
        **options,
    )
    assert probe(path).is_hdr == ("transfer" in tags)
    expected = read_frames(path, [2, 0], color=color)
    assert_same(read_frames(path, [2, 0], "cuda", "nvdec", color=color), expected)


@pytest.mark.parametrize(
    "options",
    [{}, {"codec": "libx265", "encoder": {"x265-params": f"{X265}:{HLG}:colormatrix=gbr"}}],
)
def test_other_ten_bit_videos_are_refused(hardware, tmp_path, options):
    path = write_clip(tmp_path / "clip.mp4", ticks=range(6), pix_fmt="yuv420p10le", **options)
    with pytest.raises(MediaError, match="10-bit HEVC, or 8 bits"):
        read_frames(path, [0], "cuda", "nvdec")


@pytest.mark.parametrize(
    ("name", "codec", "options", "flushes"),
    [
        ("closed.mp4", "libx264", {}, False),
        ("closed.ts", "libx264", {}, False),
        ("edited.mp4", "libx264", {"ticks": range(-7, 40)}, False),
        (
            "open.mp4",
            "libx264",
            {"encoder": {"x264-params": f"{B_FRAMES}:open-gop=1"}, "group": 10},
            True,
        ),
        ("hevc.mkv", "libx265", {}, True),
        ("vp9.webm", "libvpx-vp9", {}, True),
    ],
)
def test_one_decoder_serves_every_seek_and_every_like_video(
    hardware, tmp_path, monkeypatch, name, codec, options, flushes
):
    """And H.264's is not flushed, since that would set up the hardware again."""

    class Watched:
        def __init__(self, context):
            vars(self)["context"] = context
            made.append(context)

        def __getattr__(self, name):
            used.add(name)
            return getattr(self.context, name)

        def __setattr__(self, name, value):
            setattr(self.context, name, value)

    made, used, plain = [], set(), reuse.ReusableDecoder
    monkeypatch.setattr(reuse, "ReusableDecoder", lambda it: plain(Watched(it)))
    monkeypatch.setattr(nvdec, "_FOR_A_VIDEO", 1)
    paths = [
        write_clip(tmp_path / f"{n}{name}", codec, size=SIZE, draw=drawn, **options)
        for n, drawn in enumerate(
            [lambda n, *size: noise(*size, n) // 4, lambda n, *size: noise(*size, n + 99) // 4]
        )
    ]
    frames, random = [np.stack(decode_all(it)) for it in paths], np.random.default_rng(0)
    for turn in range(12):
        indices = random.integers(0, 40, 1 + turn % 4)
        batch = Preprocessor("qwen2-vl", "cuda", decoder="nvdec").video(
            paths[turn % 2], indices=indices
        )
        assert batch.decoder == "nvdec"
        assert_same(
            read_frames(paths[turn % 2], indices, "cuda", "nvdec"), frames[turn % 2][indices]
        )
    assert (len(made), "flush_buffers" in used) == (1, flushes)
    other_size = write_clip(tmp_path / f"small{name}", codec, size=(310, 182), **options)
    assert_same(read_frames(other_size, [20], "cuda", "nvdec")[0], decode_all(other_size)[20])
    assert len(made) == 2


def test_nvdec_runs_only_when_asked_and_only_where_it_is_exact(hardware, tmp_path):
    plain = write_clip(tmp_path / "plain.mp4", size=SIZE)
    assert Preprocessor("internvl2", "cuda").video(plain, num_frames=1).decoder == "pyav"
    path = write_clip(tmp_path / "clip.mp4", pix_fmt="yuv444p")
    assert_same(read_frames(path, [3, 20], "cuda"), np.stack(decode_all(path))[[3, 20]])
    with pytest.raises(MediaError, match="decoder='nvdec' cannot be used: it needs progressive"):
        read_frames(path, [0], "cuda", "nvdec")


@pytest.mark.parametrize("name", ["clip.mp4", "clip.avi"])
def test_a_failure_tells_ffmpegs_reason(emulated, tmp_path, monkeypatch, name):
    """Without a GPU FFmpeg itself fails. With one, it is pointed at a GPU that does not exist."""
    reuse.forget_decoders()
    if not emulated:
        missing = av.codec.hwaccel.HWAccel("cuda", "9999", allow_software_fallback=False)
        monkeypatch.setattr(nvdec.Nvdec, "settings", lambda self: missing)
    reason = "libcuda" if emulated else "CUDA_ERROR_INVALID_DEVICE"
    with pytest.raises(MediaError, match=f"{name}: the hardware decoder failed: .*{reason}"):
        read_frames(write_clip(tmp_path / name, size=SIZE), [0], "cuda", "nvdec")
    assert av.logging.get_level() is None


def test_a_decoder_that_has_failed_is_not_used_again(hardware, tmp_path, monkeypatch):
    def fail(self, packet):
        raise av.FFmpegError(38, "Function not implemented")

    path = write_clip(tmp_path / "clip.mp4", size=SIZE)
    read_frames(path, [3], "cuda", "nvdec")
    with monkeypatch.context() as patch:
        patch.setattr(reuse.ReusableDecoder, "decode", fail)
        with pytest.raises(MediaError, match="the hardware decoder failed: Function not impl"):
            read_frames(path, [3], "cuda", "nvdec")
    assert not reuse._idle
    assert_same(read_frames(path, [3], "cuda", "nvdec")[0], decode_all(path)[3])


def test_a_video_waits_for_free_decoders(hardware, tmp_path):
    path = write_clip(tmp_path / "clip.mp4", size=(320, 192))
    with ThreadPoolExecutor(1) as pool:
        with nvdec.reserved(100), nvdec.reserved(7):
            read_frames(path, [0], "cuda", "nvdec")  # one run, for the one decoder that is left
            two_runs = pool.submit(read_frames, path, [0, 30], "cuda", "nvdec")
            assert not wait([two_runs], timeout=0.5).done
        assert_same(two_runs.result(60), read_frames(path, [0, 30]))


def test_videos_hands_batches_to_the_callers_stream(hardware, tmp_path):
    paths = [write_clip(tmp_path / f"{n}.mp4", ticks=range(n), size=(320, 192)) for n in (30, 9)]
    batches = Preprocessor("internvl2", "cuda", decoder="nvdec").videos(paths, num_frames=1)
    for path, batch in zip(paths, batches, strict=True):
        expected = Preprocessor("internvl2").video(path, num_frames=1)
        assert_same(batch.pixel_values, expected.pixel_values)


def test_every_call_of_videos_works_ahead_on_the_same_stream(backend, tmp_path, monkeypatch):
    used, run = [], type(backend).run
    monkeypatch.setattr(
        type(backend), "run", lambda *it: used.append(torch.cuda.current_stream()) or run(*it)
    )
    for _ in range(2):
        list(Preprocessor("qwen2-vl", "cuda").videos([write_clip(tmp_path / "a.mp4")], indices=[0]))
    assert used[0] == used[1] != torch.cuda.current_stream()
