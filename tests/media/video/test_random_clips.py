"""Frame i is the i-th frame of a decode from the start, whatever the encoder and muxer did.

PYVLPRE_CLIP_ROUNDS makes the run longer.
"""

import collections
import itertools
import os
import random

import numpy as np
import pytest
import torch

import pyvlpre
from pyvlpre.media.video.pyav import av
from tests.support.clips import X265, decode_all, write_clip
from tests.support.helpers import assert_same

TILES = pyvlpre.Preprocessor("internvl2", dtype=torch.uint8)
CONTAINERS = {
    "libx264": "mp4 mov mkv ts flv avi h264 nut",
    "libx265": "mp4 mkv ts hevc",
    "libvpx": "webm ivf avi",
    "libvpx-vp9": "webm mp4 ivf",
    "libsvtav1": "mp4 mkv",
    "mpeg4": "mp4 avi mkv ts",
    "mpeg2video": "mpg ts mkv",
}


def encoder_options(choose, codec, group):
    def pick(*values):
        return choose.choice(values)

    if codec == "libx264":
        refresh = pick(0, 0, 0, 1)
        params = (
            f"bframes={pick(0, 1, 3, 7)}:b-pyramid={pick('none', 'strict', 'normal')}:b-adapt=0"
            f":open-gop={pick(0, 1)}:intra-refresh={refresh}:ref={1 if refresh else pick(1, 4)}"
            f":slices={pick(1, 3)}:cqm={pick('flat', 'jvt')}:interlaced={pick(0, 0, 0, 0, 1)}"
            f":aud={pick(0, 1)}:scenecut={pick(0, 40)}"
        )
        return {"x264-params": params}
    if codec == "libx265":
        open_groups = pick(0, 1)
        params = (
            f"{X265}:bframes={pick(0, 2, 4)}:open-gop={open_groups}:b-pyramid={pick(0, 1)}"
            f":temporal-layers={pick(0, 0, 2)}:log2-max-poc-lsb={pick(6, 8)}"
            f":scaling-list={'default' if group == 30 else 'off'}"
        )
        return {"x265-params": params + (f":radl=2:min-keyint={group}" * pick(0, 1 - open_groups))}
    if codec.startswith("libvpx"):
        return {"auto-alt-ref": pick("0", "1"), "lag-in-frames": "16", "cpu-used": "4"}
    return {"bf": pick("0", "2")} if codec.startswith("mpeg") else {}


def mistreat(choose, packets):
    """What careless muxers and editors do."""
    harm = choose.choice(["none"] * 4 + ["start", "order", "swap", "repeat", "keys", "lose"])
    at = choose.randrange(len(packets))
    if harm == "start":
        del packets[: at // 3]
    elif harm == "order":
        for packet in packets:
            packet.pts = packet.dts
    elif harm in ("swap", "repeat") and at > 1:
        for packet in packets:
            packet.dts -= 3
        earlier, later = packets[at - 1], packets[at]
        earlier.pts, later.pts = later.pts, earlier.pts if harm == "swap" else later.pts
    elif harm == "keys":
        for packet in packets:
            packet.is_keyframe = True
    elif harm == "lose" and at and not packets[at].is_keyframe:
        following = itertools.takewhile(lambda it: not it.is_keyframe, packets[at:])
        del packets[at : at + len(list(following))]  # the rest of a group
    return harm


def random_clip(choose, folder):
    codec = choose.choice([*CONTAINERS, "libx264", "libx264", "libx265"])
    path = folder / f"clip.{choose.choice(CONTAINERS[codec].split())}"
    steps = choose.choices(choose.choice([[1], [1], [1, 1, 2, 5]]), k=choose.randint(0, 90))
    ticks = list(itertools.accumulate(steps, initial=choose.choice([0, 0, -5, 250])))
    group, harms = choose.choice([1, 5, 12, 30, 250]), []
    encoder = encoder_options(choose, codec, max(group, 5))
    flags = choose.choice(["0", "faststart", "frag_keyframe+empty_moov"])
    write_clip(
        path,
        codec,
        ticks=ticks,
        group=max(group, 5) if codec == "libx265" else group,
        encoder=encoder,
        muxer={"movflags": flags} if path.suffix == ".mp4" else {},
        edit=lambda packets: harms.append(mistreat(choose, packets)) or packets,
    )
    return path, harms[0]


@pytest.mark.slow
def test_random_frames_equal_a_decode_from_the_start(tmp_path, in_place):
    rounds, counts = int(os.environ.get("PYVLPRE_CLIP_ROUNDS", "100")), collections.Counter()
    for seed in range(rounds):
        choose = random.Random(seed)
        try:
            path, harm = random_clip(choose, tmp_path)
            expected = decode_all(path)
        except (av.FFmpegError, FileNotFoundError, IndexError):
            counts["not made"] += 1  # the muxer refused these timestamps
            continue
        pyvlpre.set_num_threads(choose.choice([1, 2, 5]))
        context = (seed, path.name, harm)
        if not expected:
            with pytest.raises(pyvlpre.MediaError):
                pyvlpre.probe(path)
            continue
        try:
            assert pyvlpre.probe(path).num_frames == len(expected), context
            for size in (1, 1, 1, 3, 12):
                indices = choose.choices(range(len(expected)), k=size)
                assert_same(
                    pyvlpre.read_frames(path, indices), np.stack(expected)[indices], context
                )
                counts["frames"] += size
                with path.open("rb") as file:
                    assert pyvlpre.probe(file) == pyvlpre.probe(path), context
                    frames = pyvlpre.read_frames(file, indices)
                assert_same(frames, np.stack(expected)[indices], context)
            counts[TILES.video(path, num_frames=3).decoder] += 1
        except pyvlpre.MediaError as error:
            # With false keyframe flags, an edit list makes FFmpeg leave the true keyframe out.
            if harm not in ("lose", "start", "keys") or "damaged" not in str(error):
                raise AssertionError(context) from error
            counts["damaged"] += 1
    print(dict(counts))
    assert counts["pyav"] > rounds / 4
    assert counts["pyav-sequential"] > rounds / 8
