"""An environment for LLaMA-Factory and ms-swift, with the earlier libraries that they want.

Their web interfaces, trackers and hub clients are not installed, or are switched off.
"""

import os
import subprocess

from tests.support.helpers import ROOT, side_environment

PACKAGES = """
llamafactory==0.9.5 ms-swift==4.6.0 transformers==5.6.0 av==16.0.0 datasets==4.0.0 trl==0.24.0
peft==0.18.1 accelerate==1.11.0 tokenizers==0.22.2 huggingface_hub<2 httpx httpcore h11 torchaudio
omegaconf antlr4-python3-runtime==4.9.* tyro<0.9 einops modelscope dacite addict json-repair
binpacking modelscope-hub cryptography cffi pycparser kernels==0.11.*
"""
VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "WANDB_MODE": "disabled",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "USE_HF": "1",  # and not ModelScope's hub
    "MODELSCOPE_HOME": str(ROOT / "build" / "modelscope"),  # where it finds no credentials
    "MODELSCOPE_CACHE": str(ROOT / "build" / "modelscope"),
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONPATH": str(ROOT),
}


def python():
    def install(pip, _):
        subprocess.run([*pip, "--no-deps", *PACKAGES.split()], check=True)

    return side_environment("frameworks", install)


def run(*arguments, **variables):
    """Runs Python in that environment, and returns what it printed."""
    environment = os.environ | VARIABLES | {key: str(it) for key, it in variables.items()}
    command = [python(), *map(str, arguments)]
    result = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout + result.stderr
