"""An environment for vLLM, which wants an earlier transformers. It borrows the rest from this one.

vLLM's GPU packages are left out. On a CPU its engine needs only the stand-ins in kernels.py.
"""

import functools
import importlib.metadata
import json
import os
import re
import subprocess

from tests.support.helpers import ROOT, side_environment
from tests.support.servers import serving

VERSIONS = ("0.35.0", "0.36.0")
FOR_GPUS = (
    "torch|numba|PyNvVideoCodec|flashinfer|apache-tvm|tilelang|nvidia|nvtx|fastsafetensors"
    "|instanttensor|quack|tokenspeed|humming|.*extra =="
)
VARIABLES = {
    # It must contact nothing: no usage reports, and no search for this machine's address.
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CACHE_ROOT": str(ROOT / "build" / "vllm-cache"),
    "HF_MODULES_CACHE": str(ROOT / "build" / "vllm-cache" / "modules"),
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONHASHSEED": "0",  # or the order of a request's fields would vary
}

ENGINE = {
    "dtype": "float32",
    "enforce_eager": True,
    "kv_cache_memory_bytes": 128 << 20,
    "compilation_config": {"custom_ops": ["none"]},
    "kernel_config": {"enable_jit_warmup": False},
    "max_model_len": 2048,
}


def run(*arguments, ours, version=VERSIONS[-1]):
    """Runs Python in that environment, and returns what it printed."""
    result = subprocess.run(
        [python(version), *arguments],
        cwd=ROOT,
        env=variables(ours),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout + result.stderr


def server(model, settings, *, ours, log, module="vllm.entrypoints.cli.main"):
    command = [python(), "-m", module, "serve", model, "--served-model-name=model"]
    for key, it in (ENGINE | settings).items():
        value = "" if it is True else f"={it if isinstance(it, str) else json.dumps(it)}"
        command.append(f"--{key.replace('_', '-')}{value}")
    return serving(
        lambda port: [*command, "--host=127.0.0.1", f"--port={port}"], variables(ours), log
    )


def variables(ours):
    """With None for `ours`, the plug-in's variable is not set."""
    chosen = "" if ours is None else str(int(ours))
    return {**os.environ, **VARIABLES, "PYTHONPATH": str(ROOT), "PYVLPRE_VLLM": chosen}


def python(version=VERSIONS[-1]):
    return side_environment(f"vllm-{version}", functools.partial(_install, version))


def _install(version, pip, site):
    subprocess.run([*pip, "--no-deps", f"vllm=={version}"], check=True)
    (vllm,) = importlib.metadata.distributions(name="vllm", path=[str(site)])
    needed = [it for it in vllm.requires if not re.match(FOR_GPUS, it)]
    subprocess.run([*pip, "--no-warn-conflicts", "uvloop", *needed], check=True)

    (plugin := site / "cpu_kernels-0.dist-info").mkdir(exist_ok=True)
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: cpu_kernels\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text(
        "[vllm.general_plugins]\ncpu_kernels = tests.integrations.vllm.kernels:register\n"
    )
