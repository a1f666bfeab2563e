"""`pyvlpre serve` on loopback, driven by the real client."""

import http.server
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from pyvlpre import read_frames
from tests.integrations.lmdeploy import checkpoints, engine, hosts
from tests.reference import internvl
from tests.support.clips import write_clip
from tests.support.helpers import encoded, noise_image
from tests.support.samples import run_samples
from tests.support.servers import data_url, part, text, user

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("server"), "internvl2")


@pytest.fixture(scope="module")
def stock(folder):
    pipe = hosts.pipeline(folder, ours=False)
    yield lambda messages: pipe(messages).text
    pipe.close()


@pytest.fixture(scope="module")
def served(folder):
    import openai

    with hosts.server(folder, "--cache-mb", "16", "--session-len", "8192") as (address, process):
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="none", max_retries=0)

        def ask(messages, **options):
            try:
                reply = client.chat.completions.create(model="model", messages=messages, **options)
            except openai.BadRequestError as error:
                return f"400 {error.message}"
            return reply.choices[0].message.content

        ask.process, ask.address = process, address
        yield ask


def test_the_samples_in_the_docs(served, folder, tmp_path, monkeypatch):
    (tmp_path / "InternVL2-8B").symlink_to(folder)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{served.address}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    hosts.add_lmdeploy_to_path()
    engine.install()
    monkeypatch.setattr("lmdeploy.archs.autoget_backend", lambda *_, **__: "pytorch")
    names = run_samples("docs/lmdeploy.md", tmp_path, monkeypatch)
    names["pipe"].close()
    assert names["reply"].usage.prompt_tokens == 6452
    assert len(engine.requests.pop()[1]) == 24


def test_a_video_gives_what_stock_gives_for_its_frames(served, stock, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4")
    frames = read_frames(clip, internvl.sample(40, 25, 4)).numpy()
    parts = [
        part("image", data_url(encoded(Image.fromarray(it))), max_dynamic_patch=1) for it in frames
    ]
    lines = "".join(f"Frame{n + 1}: <IMAGE_TOKEN>\n" for n in range(4))
    expected = stock(user(text(lines + "What?"), *parts))
    url = data_url(clip.read_bytes(), "video/mp4")
    assert served(user(part("video", url, num_frames=4), text("What?"))) == expected
    shared = {"media_io_kwargs": {"video": {"num_frames": 4}}}
    assert served(user(part("video", url), text("What?")), extra_body=shared) == expected
    assert re.match(
        r"400 .*needs at least 8192 tokens.*--session-len", served(user(part("video", url)))
    )


BAD = [
    (part("image", data_url(b"not an image")), "image 1: not an image in a known format"),
    (part("video", data_url(b"not a video " * 9, "video/mp4")), "video 1: not a video"),
    (part("image", "file:///no/such/image.png"), "image 1: no such file"),
    (part("video", "ftp://127.0.0.1/clip.mp4"), "video 1: The URL must be"),
    (
        part("video", "data:video/mp4;base64,AAAA", num_frames="many"),
        "video 1: num_frames must be an integer",
    ),
]


def test_lmdeploys_checks_of_urls_stay_in_force(served):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            reached.append(self.path)
            self.send_error(404)

    reached = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as local:
        threading.Thread(target=local.serve_forever, daemon=True).start()
        for kind in ("image", "video"):
            said = served(user(part(kind, f"http://127.0.0.1:{local.server_port}/media")))
            assert re.match(r"400 .*non-global IP", said)
        local.shutdown()
    assert not reached


def test_a_thousand_requests_a_tenth_of_them_bad(served, stock):
    def ask(number):
        if number % 10 == 9:
            bad, cause = BAD[number // 10 % len(BAD)]
            said = served(user(bad, text("What?")))
            return said.startswith("400") and cause in said
        return served(good[number * 7 % len(good)]) == expected[number * 7 % len(good)]

    def megabytes():
        status = Path(f"/proc/{served.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024

    files = [encoded(noise_image(40 + n, 40 + n * (n % 2)), "JPEG") for n in range(41)]
    good = [user(part("image", data_url(it), max_dynamic_patch=2), text("What?")) for it in files]
    expected = [stock(it) for it in good]
    assert len(set(expected)) == len(good)
    with ThreadPoolExecutor(4) as clients:
        assert all(clients.map(ask, range(300)))
        warm = megabytes()
        assert all(clients.map(ask, range(300, 1000)))
    assert megabytes() < warm + 80  # keeping these results would take 1,400 MB
