"""Pipelines in this process, and servers on loopback."""

import base64
import contextlib
import os
import socket
import subprocess
import sys
import time
import urllib.request
from unittest import mock

from tests.integrations.lmdeploy import add_lmdeploy_to_path, engine, lmdeploy_folder
from tests.support.helpers import ROOT

# Python runs it at start-up in the server's process, and in those that the server starts.
SITE = """
from tests.integrations.lmdeploy import engine
engine.keep = False
engine.install()
"""


def data_url(data, kind="image/jpeg"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def part(kind, url, **options):
    return {"type": f"{kind}_url", f"{kind}_url": {"url": str(url), **options}}


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def pipeline(folder, ours, backend="pytorch", session_len=65536, **settings):
    add_lmdeploy_to_path()
    import lmdeploy
    from lmdeploy.vl.model.builder import VISION_MODELS

    from pyvlpre.integrations.lmdeploy import install

    engine.install()
    kind = lmdeploy.PytorchEngineConfig if backend == "pytorch" else lmdeploy.TurbomindEngineConfig
    stock = {
        name: next(it for it in cls.__mro__ if it.__module__.startswith("lmdeploy"))
        for name, cls in VISION_MODELS.module_dict.items()
    }
    if ours:
        install(**settings)
    with (
        mock.patch.dict(VISION_MODELS.module_dict, {} if ours else stock),
        mock.patch("lmdeploy.archs.autoget_backend", return_value=backend),
        mock.patch("torch.cuda.mem_get_info", return_value=(0, 0)),
    ):
        return lmdeploy.pipeline(str(folder), kind(dtype="float16", session_len=session_len))


def handed_over(pipe, messages, **options):
    """What the engine got: token ids and items."""
    engine.requests.clear()
    pipe(messages, **options)
    ((input_ids, items, _),) = engine.requests
    engine.requests.clear()
    return list(input_ids), [dict(it) for it in items]


@contextlib.contextmanager
def server(folder, *arguments, ours=True):
    """Yields its address and its process."""
    (site := folder / "site").mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(SITE)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["pyvlpre", "serve"] if ours else ["lmdeploy", "serve", "api_server"]
    command += [folder, "--backend", "pytorch", "--dtype", "float16", "--max-batch-size", "64"]
    command += ["--server-name", "127.0.0.1", "--server-port", str(port), "--model-name", "model"]
    path = os.pathsep.join(map(str, (site, ROOT, lmdeploy_folder())))
    address, log = f"http://127.0.0.1:{port}", folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *command, *arguments],
            env={**os.environ, "PYTHONPATH": path},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 180
        while not answers(f"{address}/v1/models"):
            assert process.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.2)
        yield address, process
    finally:
        process.kill()
        process.wait()


def answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60).close()
    except OSError:
        return False
    return True
