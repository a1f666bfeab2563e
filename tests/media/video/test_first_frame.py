"""The index learns a video's format from a first frame that has been cut down to its headers."""

import numpy as np
import pytest

from pyvlpre.media.source import as_source
from pyvlpre.media.video import index, packets
from pyvlpre.media.video.bitstream import nal
from pyvlpre.media.video.pyav import av
from tests.support.clips import write_clip

pytestmark = pytest.mark.needs("av")


@pytest.fixture
def logs():
    level = av.logging.get_level()
    av.logging.set_level(av.logging.WARNING)
    with av.logging.Capture() as captured:
        yield captured
    av.logging.set_level(level)


@pytest.mark.parametrize("is_too_short", [False, True])
@pytest.mark.parametrize("suffix", ["mp4", "ts"])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_it_has_the_whole_frames_tags(codec, suffix, is_too_short, tmp_path, monkeypatch, logs):
    clip = write_clip(
        tmp_path / f"clip.{suffix}",
        codec,
        ticks=range(3),
        size=(250, 190),
        matrix="ITU709",
        full_range=True,
        turn=90 * (suffix == "mp4"),
        draw=lambda n, w, h: np.random.default_rng(n).integers(0, 256, (h, w, 3), np.uint8),
    )
    request, frames, first_frame = index.Request(as_source(clip, "clip")), [], packets.format_of
    monkeypatch.setattr(
        packets, "format_of", lambda *it: frames.append(first_frame(*it)) or frames[0]
    )
    if is_too_short:
        monkeypatch.setattr(nal, "_SLICE_HEADER", 2)
    logs.clear()
    predicted = index.predict_index(request)
    assert is_too_short or not [it for it in logs if it[1] == predicted.codec]
    scanned = index.scan_index(request)
    assert (predicted.first, predicted.geometry) == (scanned.first, scanned.geometry)
    with av.open(str(clip)) as container:
        whole = next(container.decode(video=0))
    assert np.array_equal(frames[0].to_ndarray(), whole.to_ndarray()) == is_too_short
