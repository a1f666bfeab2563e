"""The downloader, and URLs in messages."""

import base64
import contextlib
import gzip
import http.server
import io
import logging
import os
import threading
import time
import traceback
import zlib
from pathlib import Path

import pytest

import pyvlpre
from pyvlpre.integrations.qwen_vl_utils import process_vision_info
from pyvlpre.media import download
from pyvlpre.media.urls import public_name
from tests.cli import invoke
from tests.support.processors import video_processor
from tests.support.servers import user

BODY = b"no video" * 50
LOGIN = f"Basic {base64.b64encode(b'me:SECRET').decode()}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        kind = self.path[1:].partition(".")[0]
        body = {"gzip": gzip.compress, "deflate": zlib.compress}.get(kind, bytes)(BODY)
        status = {"gone": 404, "moved": 302, "nearby": 302}.get(kind, 200)
        self.send_response(status if self.headers["Authorization"] == LOGIN else 403)
        elsewhere = "/whole.mp4" if kind == "nearby" else "nowhere://host/a?signature=SECRET"
        self.send_header("Location", elsewhere)
        self.send_header("Content-Encoding", kind if body != BODY else "identity")
        self.send_header("Content-Length", len(body) + (kind == "short"))
        self.end_headers()
        with contextlib.suppress(OSError):
            for byte in body:
                time.sleep({"silent": 1, "trickling": 0.02}.get(kind, 0))
                self.wfile.write(bytes([byte]))

    def log_message(self, *_):
        pass


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://me:SECRET@127.0.0.1:{server.server_port}/{{}}.mp4?signature=SECRET".format
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("https://me:pass@host:8/a b.mp4?key=1#part", "https://host:8/a b.mp4"),
        ("https://me@work:p@ss@host/a.mp4", "https://host/a.mp4"),
        ("http://me:pa/ss?@host/a.mp4", "http://host/a.mp4"),
        ("https://[::1]/@me/a.mp4?by=a@b", "https://[::1]/@me/a.mp4"),
        ("https://me:123/x@host/a.mp4", "https://host/a.mp4"),
        ("folder/what?.mp4", "folder/what?.mp4"),
    ],
)
def test_a_urls_public_name(text, name):
    assert public_name(text) == name


@pytest.mark.parametrize("kind", ["whole", "gzip", "deflate", "nearby"])
def test_a_download(url, kind):
    assert download.download(url(kind)).content == BODY


def test_a_login_from_netrc(url, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password SECRET")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert download.download(url("whole").replace("me:SECRET@", "")).content == BODY


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("gone", "404"),
        ("short", "did not come"),
        ("silent", "timed out"),
        ("trickling", "timed out"),
    ],
)
def test_a_download_that_fails(url, kind, cause, monkeypatch):
    monkeypatch.setattr(download, "_SECONDS", 0.3 if "timed" in cause else 60)
    with pytest.raises(pyvlpre.MediaError, match=rf"{kind}\.mp4: cannot download it: .*{cause}"):
        download.download(url(kind))


@pytest.mark.parametrize("kind", ["whole", "gone", "moved"])
def test_no_message_or_log_has_a_secret(url, kind, caplog):
    caplog.set_level(logging.DEBUG, "pyvlpre")
    file = io.BytesIO(BODY)
    file.name = address = url(kind)
    for call, given in [
        (pyvlpre.accelerate(video_processor("Qwen3VL")), address),
        (process_vision_info, user({"video": address})),
        (process_vision_info, user({"image": address})),
        (process_vision_info, user({"type": "image", "url": address})),
        (pyvlpre.probe, address),
        (pyvlpre.probe, Path(address)),
        (pyvlpre.probe, file),
        (pyvlpre.read_image, {"bytes": BODY, "path": address}),
    ]:
        with pytest.raises(ValueError) as caught:  # noqa: PT011
            call(given)
        assert "SECRET" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_no_command_prints_or_stores_a_secret(media, served):
    (media / "bad.mp4").write_bytes(BODY)
    for name, status in (("clip.mp4", 0), ("bad.mp4", 1), ("none.mp4", 1)):
        address = f"{served.url.replace('//', '//me:SECRET@')}/{name}?signature=SECRET&token=SECRET"
        for command in (["plan", "--json"], ["run", "-o", "out"], ["preview", "-o", "a.png"]):
            output = invoke(*command, address, "--frames=1", status=status).output
            assert not status or f"{served.url}/{name}" in output
            assert "SECRET" not in output
    assert not any(b"SECRET" in os.fsencode(it) + it.read_bytes() for it in Path("out").iterdir())
