"""How the decoding is divided, and which packets a decoder never sees."""

import numpy as np
import pytest

import pyvlpre
from pyvlpre import read_frames
from pyvlpre.media.video import seeking
from pyvlpre.media.video.bitstream import nal
from pyvlpre.media.video.pyav import av
from pyvlpre.media.video.reading import open_video
from pyvlpre.media.video.runs import runs_for, thread_counts
from tests.media.video.test_formats import with_data
from tests.support.clips import B_FRAMES, X265, decode_all, write_clip
from tests.support.helpers import assert_same

pytestmark = pytest.mark.needs("av")


@pytest.mark.parametrize(
    ("costs", "pool", "expected"),
    [
        ([5], 16, [16]),
        ([5] * 4, 2, [1] * 4),
        ([5] * 3, 2, [1, 1, 2]),
        ([30, 5, 5], 4, [3, 1, 1]),
        ([5] * 9, 16, [2] * 9),
        ([9, 1], 1, [1, 1]),
    ],
)
def test_a_run_that_would_end_late_gets_more_threads(costs, pool, expected):
    assert thread_counts(costs, pool) == expected


def test_the_last_run_gets_a_decoder_with_its_threads(tmp_path, monkeypatch):
    clip, wanted = write_clip(tmp_path / "clip.mp4", ticks=range(48)), [23, 35, 47]
    assert [it.threads for it in runs_for(open_video(clip).packets, wanted, 2)] == [1, 1, 2]
    seen, decode_run = {}, seeking._decode_run

    def watched(decoder, stored, packets, run, *more):
        seen[run] = decoder.thread_count
        return decode_run(decoder, stored, packets, run, *more)

    monkeypatch.setattr(seeking, "_decode_run", watched)
    pyvlpre.set_num_threads(2)
    assert_same(read_frames(clip, wanted), np.stack(decode_all(clip))[wanted])
    assert all(count >= run.threads for run, count in seen.items())
    assert max(it.threads for it in seen) == 2


@pytest.mark.parametrize(
    ("name", "codec", "settings"),
    [
        ("plain.mp4", "libx264", B_FRAMES),
        ("delimited.ts", "libx264", f"{B_FRAMES}:aud=1:slices=2"),
        ("timed.mkv", "libx264", f"{B_FRAMES}:pic-struct=1"),
        ("open.mp4", "libx265", X265),
        ("summed.mp4", "libx265", f"{X265}:hash=1:aud=1"),
    ],
)
def test_dispensable_packets_are_those_that_ffmpeg_would_skip(tmp_path, name, codec, settings):
    clip = write_clip(tmp_path / name, codec, encoder={f"{codec[3:]}-params": settings})
    with av.open(str(clip)) as container:
        container.streams.video[0].codec_context.skip_frame = "NONREF"
        kept = {it.pts for it in container.decode(video=0)}
    packets = open_video(clip).packets
    assert packets.dispensable.tolist() == [it not in kept for it in packets.ids[:, 0].tolist()]
    assert packets.dispensable.sum() > 10
    assert_same(read_frames(clip, range(1, 40, 3)), np.stack(decode_all(clip))[1::3])


def test_a_packet_that_carries_a_parameter_set_is_not_dispensable(tmp_path):
    def with_a_set(packets):
        units = nal.delimited(bytes(packets[0]))
        extra = b"\0\0\0\1" + bytes(next(it for it in units if it[0] & 31 == 8))
        packets[3] = with_data(packets[3], extra + bytes(packets[3]))
        return packets

    plain, edited = write_clip(tmp_path / "a.ts"), write_clip(tmp_path / "b.ts", edit=with_a_set)
    differ = open_video(plain).packets.dispensable != open_video(edited).packets.dispensable
    assert np.flatnonzero(differ).tolist() == [3]


@pytest.mark.parametrize(
    ("unit", "is_passing"),
    [
        (b"\1\2ab\x80", True),
        (b"\1\2ab\x80\0", True),
        (b"\1\3\0\0\3\1\x80", True),  # escaped
        (b"\x13\2ab\x80", False),  # film grain
        (b"\1\2ab\x13\2ab\x80", False),
        (b"\5\4x264\x80", False),
        (b"\1", False),
        (b"", False),
    ],
)
def test_messages_that_may_last(unit, is_passing):
    assert nal.is_passing(memoryview(unit)) == is_passing


def test_runs_that_would_decode_one_keyframe_twice_are_joined(tmp_path):
    clip = write_clip(tmp_path / "open.mp4", "libx265", encoder={"x265-params": X265})
    packets, wanted = open_video(clip).packets, [11, 23, 30]
    assert sorted(it.frames for it in runs_for(packets, wanted, 2)) == [(11, 23), (30,)]
    assert len(runs_for(packets, wanted, 3)) == len(runs_for(packets, [5, 17, 30], 1)) == 3
    assert_same(read_frames(clip, wanted), np.stack(decode_all(clip))[wanted])
