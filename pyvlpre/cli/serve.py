"""`pyvlpre serve`."""

import os
import sys

import click

from pyvlpre.integrations.lmdeploy import install


def serve(media_device: str, cache_mb: int, arguments: tuple[str, ...]) -> None:
    try:
        install(media_device, cache_mb << 20)  # to fail here, in one line
    except (ImportError, RuntimeError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    os.environ.update(PYVLPRE_SERVE_DEVICE=media_device, PYVLPRE_SERVE_CACHE_MB=str(cache_mb))
    launcher = [sys.executable, "-m", "pyvlpre.cli.launcher"]
    os.execv(sys.executable, [*launcher, "serve", "api_server", *arguments])
