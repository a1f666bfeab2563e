"""Pipelines in this process, and servers on loopback."""

import os
import sys
from unittest import mock

from tests.integrations.lmdeploy import add_lmdeploy_to_path, engine, lmdeploy_folder
from tests.support.helpers import ROOT
from tests.support.processors import assert_same_output
from tests.support.servers import serving

# Python runs it at start-up in the server's process, and in those that the server starts.
SITE = """
from tests.integrations.lmdeploy import engine
engine.keep = False
engine.install()
"""


def pipeline(folder, ours, backend="pytorch", session_len=65536, config=(), **settings):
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
        return lmdeploy.pipeline(
            str(folder), kind(dtype="float16", session_len=session_len, **dict(config))
        )


def handed_over(pipe, messages, **options):
    """What the engine got: token ids and items."""
    engine.requests.clear()
    pipe(messages, **options)
    ((input_ids, items, _),) = engine.requests
    engine.requests.clear()
    return list(input_ids), [dict(it) for it in items]


def assert_same_request(actual, expected):
    assert actual[0] == expected[0]
    for item, wanted in zip(actual[1], expected[1], strict=True):
        assert_same_output({key: item[key] for key in wanted}, wanted)
        assert item.keys() - wanted.keys() <= {"fingerprint"}
        for key in item.keys() & {"pixel_values", "pixel_values_videos"}:
            assert item[key].untyped_storage().nbytes() == item[key].nbytes


def server(folder, *arguments, ours=True):
    (site := folder / "site").mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(SITE)
    command = ["pyvlpre", "serve"] if ours else ["lmdeploy", "serve", "api_server"]
    command += [folder, "--backend", "pytorch", "--dtype", "float16", "--max-batch-size", "64"]
    command += ["--server-name", "127.0.0.1", "--model-name", "model", *arguments]
    path = os.pathsep.join(map(str, (site, ROOT, lmdeploy_folder())))
    return serving(
        lambda port: [sys.executable, "-m", *command, "--server-port", str(port)],
        {**os.environ, "PYTHONPATH": path},
        folder / "server.log",
    )
