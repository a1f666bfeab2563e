"""Media never makes pyvlpre open another file or a connection."""

import socket

import pytest
from PIL import EpsImagePlugin

from pyvlpre import MediaError, probe, read_image
from pyvlpre.media.video.pyav import av
from tests.support.clips import write_clip
from tests.support.helpers import encoded, noise_image

HLS = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
PLAYLISTS = {
    "list.ffconcat": "ffconcat version 1.0\nfile {}\n",
    "list.m3u8": HLS,
    "list.mpd": '<?xml version="1.0"?><MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011">'
    '<Period><AdaptationSet mimeType="video/mp4"><Representation><BaseURL>{}</BaseURL>'
    "</Representation></AdaptationSet></Period></MPD>",
}


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", PLAYLISTS)
def test_playlists_are_refused(tmp_path, monkeypatch, listener, name):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "other.ts")
    for target in (f"http://{listener}/other.ts", "other.ts"):
        for path in (tmp_path / "posing.mp4", tmp_path / name):
            path.write_text(PLAYLISTS[name].format(target))
            for source in (path, path.read_bytes()):
                with pytest.raises(MediaError, match="this is a playlist"):
                    probe(source)
    if not name.endswith("mpd"):  # FFmpeg by itself follows the last one
        with av.open(name) as container:
            assert len(list(container.decode(video=0))) == 40


def test_a_path_is_never_a_protocol(tmp_path, monkeypatch, listener):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.ts")
    for path in (f"http://{listener}/a.ts", f"tcp://{listener}", "file:a.ts", "concat:a.ts|a.ts"):
        with pytest.raises(MediaError, match="no such file"):
            probe(path)
    for name in ("concat:a.ts|a.ts", "pipe:0", "data:a"):
        write_clip(tmp_path / "b.ts", ticks=range(7)).rename(tmp_path / name)
        assert probe(name).num_frames == 7


def test_postscript_starts_no_interpreter(monkeypatch):
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("it was started"))
    with pytest.raises(MediaError, match="not an image in a known format"):
        read_image(encoded(noise_image(9, 9), "EPS"))
